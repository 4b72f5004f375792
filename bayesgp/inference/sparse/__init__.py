"""Sampling many kernels under a prior that leaves most of them next to no variance."""
