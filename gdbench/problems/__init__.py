"""What is minimized: a model on data, a user's function, or a PyTorch module."""
