"""What a model is: kernels, terms, priors, the likelihood and its PyMC form."""
