"""The keys and fields of the grouped product's C side. It starts with GEMM's, whose C it calls."""

from dataclasses import replace

from ..gemm import native as gemm

NATIVE = replace(gemm.NATIVE, keys=(*gemm.NATIVE.keys, "groups", "form", "group_stride"))
