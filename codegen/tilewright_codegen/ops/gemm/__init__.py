"""The matrix product, as the kernel families see it."""
