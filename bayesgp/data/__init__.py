"""Genotypes and phenotypes as one data set: matching, screening, filters and imputation."""
