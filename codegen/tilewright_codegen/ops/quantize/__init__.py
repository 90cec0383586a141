"""The lowering of the quantisation of activations."""
