"""Searches for edges, finds causes and tries remedies."""
