"""A file for each model: its loss and gradient, for many trials at once."""
