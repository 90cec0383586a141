"""Reads PyTorch's flags for TF32. `enable` follows them at each call; `accelerate` and `Routing` do not."""

import os
from collections.abc import Callable
from functools import partial
from typing import cast

import torch
from torch import Tensor

from ..dtypes import IEEE, TF32
from ..library import Library


def _older_flag(_backend: str, operation: str) -> str:
    """PyTorch 2.8 has only `allow_tf32`. Later ones may refuse to read that, once a newer flag has been set."""
    allows = torch._C._get_cublas_allow_tf32 if operation == "matmul" else torch._C._get_cudnn_allow_tf32
    return TF32 if allows() else IEEE


_flag = getattr(torch._C, "_get_fp32_precision_getter", _older_flag)


def for_products() -> str:
    """The `precision` that PyTorch now allows an f32 matrix product on a GPU, whichever of its flags was set."""
    return TF32 if _flag("cuda", "matmul") == TF32 else IEEE


def for_convolutions() -> str:
    """The same for a convolution. Without cuDNN, PyTorch makes matrix products of it."""
    if not torch._C._get_cudnn_enabled():
        return for_products()
    return TF32 if _flag("cuda", "conv") == TF32 else IEEE


def may_matter(library: Library, tensor: Tensor) -> bool:
    """Whether the flags need to be read for a call on this tensor."""
    return tensor.dtype is torch.float32 and (tensor.is_cuda or getattr(library.sites, "stand_in", None) is not None)


def with_precision(library: Library, precision: str) -> Library:
    """The library, or a view of it whose operations all get this `precision`."""
    is_forbidden = os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"  # cuBLAS and cuDNN then ignore the flags
    # Without such instances the problem stays as it is, and keeps its tuning records. A packed wheel may be older.
    if is_forbidden or precision == IEEE or not _has_instances(library, precision):
        return library
    return cast(Library, _Operations(library, precision))


def _has_instances(library: Library, precision: str) -> bool:
    return any(getattr(each, "precision", IEEE) == precision for each in library.manifest.instances)


class _Operations:
    def __init__(self, library: Library, precision: str) -> None:
        self._library, self._precision = library, precision

    def __getattr__(self, name: str) -> object:
        found: Callable[..., object] = getattr(self._library, name)
        is_operation = name in ("gemm", "grouped_gemm", "experts") or name.startswith("conv")
        return partial(found, precision=self._precision) if is_operation else found
