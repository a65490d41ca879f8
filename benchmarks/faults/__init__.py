"""Faulty programs."""
