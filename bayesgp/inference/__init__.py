"""Solvers and their results: REML, the samplers, line values, `Fit`."""
