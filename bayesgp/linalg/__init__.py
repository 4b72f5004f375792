"""Linear algebra that knows no genetics."""
