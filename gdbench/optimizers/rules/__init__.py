"""The built-in rules, one to a file. The file's name is the optimizer's."""
