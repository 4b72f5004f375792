"""The designs, variances and checks of trials, behind `blues`."""
