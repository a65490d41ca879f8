"""Runs trials into traces. Three engines do it: compiled lanes, PyTorch and plain Python."""
