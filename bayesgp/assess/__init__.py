"""How far to trust a fit: cross-validation, comparison, calibration, studies."""
