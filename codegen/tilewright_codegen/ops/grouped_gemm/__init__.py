"""The lowering of the grouped GEMM. Its products are also those of `experts`."""
