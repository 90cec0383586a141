"""Convolution, as the kernel families see it."""
