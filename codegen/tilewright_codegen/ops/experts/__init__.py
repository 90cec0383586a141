"""The lowering of a mixture of experts: a sort, two grouped products and a sum."""
