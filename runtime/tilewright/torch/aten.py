"""The table of PyTorch's operators that multiply matrices, and what a library makes of each."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

from . import convolutions, precision, products
from .tensors import Runner


class Replacement(NamedTuple):
    """`prepare(library, *arguments)` gives a runner, or raises `Declined`. Calls are counted under `name`."""

    name: str
    prepare: Callable[..., Runner]
    #: These read all that a runner depends on, beside the arguments and the variables that steer selection.
    settings: tuple[Callable[[], Hashable], ...] = ()
    is_gradient: bool = False
    #: Reads PyTorch's flag for TF32, if its own kernel follows one.
    precision: Callable[[], str] | None = None


def _replacements() -> dict[str, Replacement]:
    table = {}
    for name, ranks in {"mm": (2, 2), "bmm": (3, 3), "mv": (2, 1), "dot": (1, 1)}.items():
        table[name] = table[f"{name}.out"] = Replacement(name, partial(products.multiply, ranks))
    for name, ranks in {"addmm": (2, 2), "baddbmm": (3, 3), "addmv": (2, 1)}.items():
        table[name] = table[f"{name}.out"] = Replacement(name, partial(products.multiply_add, ranks))
        table[f"{name}_"] = Replacement(f"{name}_", partial(products.multiply_add_in_place, ranks))
    table["_int_mm"] = table["_int_mm.out"] = Replacement("_int_mm", products.multiply_int8)
    table["_scaled_mm"] = Replacement("_scaled_mm", products.multiply_scaled)
    table["_grouped_mm"] = Replacement("_grouped_mm", products.multiply_groups)
    table["_addmm_activation"] = Replacement("_addmm_activation", products.multiply_add_activate)
    table["_convolution"] = Replacement("convolution", convolutions.convolve, convolutions.BACKEND_SETTINGS)
    table["convolution_backward"] = Replacement(
        "convolution_backward", convolutions.differentiate, convolutions.BACKEND_SETTINGS, is_gradient=True
    )
    flags = dict.fromkeys(("mm", "bmm", "addmm", "baddbmm", "addmm_", "baddbmm_"), precision.for_products)
    flags |= dict.fromkeys(("_grouped_mm", "_addmm_activation"), precision.for_products)
    flags |= dict.fromkeys(("convolution", "convolution_backward"), precision.for_convolutions)
    return {operator: each._replace(precision=flags.get(each.name)) for operator, each in table.items()}


#: By the operator's name in `torch.ops.aten`, with its overload.
REPLACEMENTS = _replacements()

_ATTENTION = "fused attention multiplies inside one kernel; `sdpa_kernel(SDPBackend.MATH)` separates its products"
_RECURRENT = "a recurrent layer multiplies inside one kernel"
_UNKNOWN = "the library has no operation of this form"

#: These always stay with PyTorch, for these reasons. They are counted, so that the counts show all that was left.
OUT_OF_REACH = {
    **dict.fromkeys((f"_scaled_dot_product_{kind}_attention" for kind in ("flash", "efficient", "cudnn")), _ATTENTION),
    "_scaled_dot_product_flash_attention_for_cpu": _ATTENTION,
    **dict.fromkeys(("mkldnn_rnn_layer", "_cudnn_rnn", "miopen_rnn"), _RECURRENT),
    **dict.fromkeys(("_scaled_grouped_mm", "_scaled_mm_v2", "_scaled_mm.out"), _UNKNOWN),
    **dict.fromkeys(("mm.dtype", "bmm.dtype", "addmm.dtype", "baddbmm.dtype"), _UNKNOWN),
    **dict.fromkeys(("_weight_int8pack_mm", "_weight_int4pack_mm", "_weight_int4pack_mm_for_cpu"), _UNKNOWN),
}
