"""From files to a `Dataset`: readers, names, quality filters, imputation, simulation."""
