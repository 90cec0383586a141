"""Refuses a PyTorch that lacks what this package is built on."""

import re

import torch

from ..errors import Error

OLDEST = (2, 8)  # the first that tells whether a checkpoint is running
OLDEST_FOR_KERNELS = (2, 9)  # the first with `torch.library.get_kernel`

_INSTALLED = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
#: Whether kernels of ours can stand in PyTorch's dispatcher, and call the ones that they replace.
CAN_REPLACE_KERNELS = _INSTALLED >= OLDEST_FOR_KERNELS


class VersionError(Error, ImportError):
    """The installed PyTorch is too old."""


def too_old(what: str, oldest: tuple[int, int], instead: str) -> VersionError:
    return VersionError(
        f"{what} needs PyTorch {oldest[0]}.{oldest[1]} or later, and this is {torch.__version__}; "
        f"upgrade it, or {instead}"
    )


if _INSTALLED < OLDEST:
    raise too_old("tilewright.torch", OLDEST, "pass tensors to the library's own calls")
