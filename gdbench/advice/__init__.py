"""Searches for edges, names causes, and tries remedies."""
