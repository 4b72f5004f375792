"""Solving the model of several traits."""
