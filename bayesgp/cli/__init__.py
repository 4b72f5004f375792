"""Thin commands. Modules here import the numerical stack only inside a command."""
