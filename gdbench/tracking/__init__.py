"""Records sweeps in MLflow, and reads them back."""
