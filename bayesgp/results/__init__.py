"""Fits, their predictions, and their files."""
