"""Refuses, on import, a PyTorch that lacks what this package is built on."""

import re

import torch

from ..errors import Error

OLDEST = (2, 9)  # the first with `torch.library.get_kernel`


class VersionError(Error, ImportError):
    """The installed PyTorch is too old."""


if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < OLDEST:
    raise VersionError(
        f"tilewright.torch needs PyTorch {OLDEST[0]}.{OLDEST[1]} or later, and this is {torch.__version__}; "
        "upgrade it, or pass tensors to the library's own calls"
    )
