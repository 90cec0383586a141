"""What the family's designs share: how many threads a problem is worth, and a launch of one template."""

from collections.abc import Iterable
from typing import Any

from ...contract import Request
from ...epilogue import Epilogue
from ...recipe import UNITS, Argument, Kernel, Launch, Signature, Value, floor, maximum, minimum
from ...source import render
from .vectors import WORD_BYTES, VectorUnit

#: Products are added in chains of this length, and then the chains are. Equal chains give equal bits.
CHAIN = 256
_THREAD_CYCLES = 8000  # less work than this does not repay handing it to another thread
_CALL_US = 1.0


def depth_for(request: Request, wanted: int = CHAIN) -> int:
    """How much of k is packed at a time: as given, or the most whole steps that are no more than `wanted`."""
    step = request.tile["k"]
    return int(request.tile.get("depth", step * max(1, wanted // step)))


def useful_threads(cycles: Value) -> Any:
    return maximum(1, minimum(UNITS, floor(cycles / _THREAD_CYCLES)))


def sizes(**values: Value) -> list[Argument]:
    return [Argument(name, "i64", value) for name, value in values.items()]


def launch(
    request: Request,
    template: str,
    traits: Iterable[object],
    arguments: Iterable[Argument],
    *,
    blocks: Value,
    scratch_words: Value,
    cycles: Value,
    **context: object,
) -> Launch:
    """`traits` set the source apart, beside its template and types; `cycles` is the slowest thread's time."""
    unit, epilogue = VectorUnit(request.target, request.dtype), Epilogue(request.dtype, request.out_dtype)
    symbol = "_".join(map(str, (request.op, template, request.dtype, request.out_dtype, *traits)))

    def source(signature: Signature) -> str:
        names = {"symbol": symbol, "signature": signature, "unit": unit, "epilogue": epilogue}
        return render(f"cpu_packed/templates/{template}.cpp.j2", request.target.name, **names, **context)

    return Launch(
        Kernel(symbol, source),
        tuple(arguments),
        grid=(blocks, 1, 1),
        cost=_CALL_US + cycles * unit.cycle_us,
        shared_bytes=scratch_words * WORD_BYTES,
    )
