"""The compiled engine: trials of a built-in model side by side in vector lanes."""
