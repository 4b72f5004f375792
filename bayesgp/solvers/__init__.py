"""Restricted likelihoods: one solver for each structure of covariance."""
