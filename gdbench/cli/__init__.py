"""The `gdbench` command."""
