"""Breeding decisions: trial analysis, training sets, selection, crosses."""
