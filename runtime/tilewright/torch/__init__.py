"""tilewright in PyTorch: `enable` for a whole process, `accelerate` for one model, and differentiable operators."""

from . import version  # noqa: F401  (first, so that a PyTorch that is too old is named as the cause)
from .experts import experts_forward
from .functional import conv, conv_transpose, linear, matmul
from .fusion import Backend, Decision, Report
from .libraries import set_library
from .pretrained import from_pretrained
from .process import ProcessRouting, enable
from .quantised_layers import QuantisedLinear
from .routing import Routing, accelerate

__all__ = [
    "Backend",
    "Decision",
    "ProcessRouting",
    "QuantisedLinear",
    "Report",
    "Routing",
    "accelerate",
    "conv",
    "conv_transpose",
    "enable",
    "experts_forward",
    "from_pretrained",
    "linear",
    "matmul",
    "set_library",
]
