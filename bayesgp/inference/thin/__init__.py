"""The sampler for one additive term on many lines, which works among the markers."""
