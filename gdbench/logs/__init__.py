"""Judges runs that were made elsewhere, from the losses that they logged."""
