"""Watchers of PyTorch code. They import torch, so they are loaded only for code that uses it."""
