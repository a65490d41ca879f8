"""Curvature, and the learning rates that it allows."""
