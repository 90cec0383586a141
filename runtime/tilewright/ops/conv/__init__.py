"""Convolution, in its three directions."""
