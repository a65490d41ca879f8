"""Keeps trials and sweeps in MLflow."""
