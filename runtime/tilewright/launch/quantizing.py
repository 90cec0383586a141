"""A call of `quantize` has two results. The scales are made first, and then passed as if they were an input."""

from collections.abc import Callable, Hashable
from typing import Any

from ..arrays import framework_of, is_foreign, stream_handle
from ..arrays.base import Allocator
from ..caching import remember
from ..operand import Operand
from ..ops.quantize.call import QuantizeOptions, dense_scales
from .plans import Plan

_allocators: dict[Hashable, Allocator] = {}


def quantized(
    dispatch: Callable[..., Any],
    options: QuantizeOptions,
    arrays: tuple[Any, Any, Any],
    stream: Any,
    settings: Hashable,
    lying: Operand | None = None,
) -> tuple[Any, Any]:
    """`arrays` are x, out and the scales, of which the last two may be None. New scales are `lying` so, or dense."""
    x, out, scales = arrays
    passed = scales
    if scales is None:
        scales, passed = _new_scales(x, stream, lying)
    elif not is_foreign("scales", scales) and (written := framework_of(scales).written):
        written(scales)
    return dispatch(options, (x, passed), out, stream, settings), scales


def _new_scales(x: Any, stream: Any, lying: Operand | None) -> tuple[Any, Any]:
    """The array, and what stands for it in the call."""
    key: tuple[object, ...] = type(x), getattr(x, "shape", None), lying
    if stream is None and (allocate := _allocators.get(key)):
        scales = allocate(x)[0]
        return scales, scales
    if is_foreign("x", x):
        from ..arrays.dlpack_arrays import FRAMEWORK, Borrowed

        borrowed = Borrowed(x)
        scales = FRAMEWORK.empty(borrowed, dense_scales(borrowed.description.operand.shape))
        return scales, Borrowed(scales, new=True) if is_foreign("scales", scales) else scales
    framework = framework_of(x)
    operand, place, *_ = framework.describe("x", x)
    dense = dense_scales(operand.shape)
    allocate = remember(_allocators, key, framework.allocator(lying if lying and lying.shape == dense.shape else dense))
    if stream is None:
        return _new_scales(x, None, lying)
    with framework.using(stream_handle(stream), place):
        scales = allocate(x)[0]
    return scales, scales


class QuantizePlan(Plan):
    def __call__(self, x: Any, out: Any = None, scales: Any = None, *, stream: Any = None) -> tuple[Any, Any]:  # type: ignore[override]
        """Gives `out` and the scales. Scales that it allocates have the plan's strides, if those leave no gaps."""
        planned = self.problem.operands["scales"]
        is_by_columns = planned.used_strides() == planned._replace(strides=(1, planned.shape[0])).used_strides()
        options = QuantizeOptions(self.problem.out_dtype)
        return quantized(self._dispatch, options, (x, out, scales), stream, None, planned if is_by_columns else None)
