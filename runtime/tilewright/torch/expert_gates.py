"""Recognises what a layer of transformers' experts does between its two products, by trying it on numbers."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..epilogue import GATINGS
from ..ops.experts.problem import GPT_OSS_GATE

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
}
#: For each number of a formula, the attributes in which models keep it.
_ATTRIBUTES = {"limit": ("limit", "swiglu_limit"), "alpha": ("alpha", "swiglu_alpha")}


class Gate(NamedTuple):
    """The keywords of `Library.experts`, with the names and the values of the operands apart."""

    epilogue: str
    gating: str = GATINGS[0]
    names: tuple[str, ...] = ()
    values: tuple[float, ...] = ()


def numbers_of(layer: Any) -> dict[str, float]:
    found = ((name, vars(layer).get(each)) for name, attributes in _ATTRIBUTES.items() for each in attributes)
    return {name: float(value) for name, value in found if isinstance(value, int | float)}


def gate_of(layer: Any, columns: int) -> Gate | None:
    """`columns` are those of the first product. None means that no known formula gives what the layer does."""
    generator = torch.Generator().manual_seed(0)
    normal = torch.randn(
        max(4096 // max(columns, 1), 2), columns, generator=generator, device="cpu", dtype=torch.float32
    )
    acc = torch.cat([normal, normal * 10, normal * 1e4])  # far enough to meet any clamp
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            wanted = layer._apply_gate(acc.clone()) if layer.has_gate else layer.act_fn(acc.clone())
    except RuntimeError:  # it has parameters, which are elsewhere or of another type
        return None
    known = _gates(acc, numbers_of(layer)) if layer.has_gate else _activations(acc)
    alike = (gate for gate, found in known if found.shape == wanted.shape and _are_close(found, wanted, acc))
    return next(alike, None)


def _are_close(found: Tensor, wanted: Tensor, acc: Tensor) -> bool:
    """Two ways to write an activation differ by a rounding of its argument, even where its value is tiny."""
    slack = 1e-5 * (found.abs() + acc.abs().amax(1, keepdim=True).clamp(min=1))
    return bool(((found - wanted).abs() <= slack).all())


def _activations(acc: Tensor) -> Iterator[tuple[Gate, Tensor]]:
    for name, activation in _ACTIVATIONS.items():
        yield Gate(f"{name}(acc)"), activation(acc)
    yield Gate("relu(acc) * relu(acc)"), acc.relu().square()


def _gates(acc: Tensor, numbers: dict[str, float]) -> Iterator[tuple[Gate, Tensor]]:
    limit, alpha = numbers.get("limit"), numbers.get("alpha")
    for gating, (gate, up) in zip(GATINGS, (acc.chunk(2, 1), (acc[:, 0::2], acc[:, 1::2])), strict=True):
        for name, activation in _ACTIVATIONS.items():
            yield Gate(f"{name}(gate) * up", gating), activation(gate) * up
        if limit is None:
            continue
        low_gate, small_up = gate.clamp(max=limit), up.clamp(-limit, limit)
        limited = {
            "silu(minimum(gate, limit))": functional.silu(low_gate),
            "minimum(silu(gate), limit)": functional.silu(gate).clamp(max=limit),
        }
        for text, value in limited.items():
            yield Gate(f"{text} * clamp(up, -limit, limit)", gating, ("limit",), (limit,)), value * small_up
        if alpha is not None:
            value = (small_up + 1) * low_gate * torch.sigmoid(alpha * low_gate)
            yield Gate(GPT_OSS_GATE, gating, ("limit", "alpha"), (limit, alpha)), value
