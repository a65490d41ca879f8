"""A PyTorch module with its loss and data."""
