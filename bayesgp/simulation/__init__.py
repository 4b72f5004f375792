"""Simulated populations and trials, with the truth behind them."""
