"""The records in which a family says when an instance applies and how it is launched."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from .terms import Condition, Term, Value, maximum, multiplier_and_shift, where

ArgumentType = Literal["i32", "u32", "i64", "f32", "pointer", "tensor_map"]

_C_TYPES = {"i32": "int", "u32": "unsigned", "i64": "long long", "f32": "float"}
_SIZES = {"i32": 4, "u32": 4, "f32": 4, "i64": 8, "pointer": 8, "tensor_map": 128}
# A tensor map is aligned in the constant bank, where the parameters of an sm_90 kernel start at 0x210.
_TENSOR_MAP_ALIGNMENT, _PARAMETER_BASE = 64, 0x210


class Rule:
    """A condition that a problem must meet, and what to say when it does not.

    `Rule(k % 8 == 0, "k = {k} is not a multiple of {vector}", k=k, vector=8)`. Pass numbers and names as values, not
    inside the sentence, so that instances can share the rule.
    """

    def __init__(self, holds: Condition, sentence: str, **values: Value | str) -> None:
        self.holds = holds
        self.sentence = sentence
        self.values = values

    def unless(self, excused: Condition) -> Rule:
        return Rule(where(excused, True, self.holds), self.sentence, **self.values)


@dataclass(frozen=True, eq=False)
class Pointer:
    """An address: a, b, x, w, dy, out, bias, scale_a, scale_b, workspace, or "" for null; absent buffers are null."""

    buffer: Term | str
    byte_offset: Value = 0

    def plus(self, byte_count: Value) -> Pointer:
        return Pointer(self.buffer, self.byte_offset + byte_count)


@dataclass(frozen=True, eq=False)
class TensorMap:
    """The inputs of `cuTensorMapEncodeTiled`, or with `im2col`, of `cuTensorMapEncodeIm2col`. Axes run innermost first.

    `inputs` holds `data_type`, `swizzle`, `l2_promotion`, `interleave` and `oob_fill` as the driver's enumerators (the
    last four default to 0), `dims`, `strides` (in bytes, one fewer than `dims`) and `element_strides` (default 1). A
    tiled map adds `box`; an im2col map adds `lower_corner`, `upper_corner`, `channels_per_pixel` and
    `pixels_per_column`. A map whose pointer is null is not encoded: the kernel gets zeros, and must not use it.
    """

    pointer: Pointer
    inputs: Mapping[str, Value | tuple[Value, ...]]
    im2col: bool = False


@dataclass(frozen=True, eq=False)
class Argument:
    """One kernel parameter. A pointer or tensor map names its `c_type`, such as `const half* __restrict__`.

    The runtime turns an instance down for a problem where a value does not fit its type, or a grid its device.
    """

    name: str
    type: ArgumentType
    value: Value | Pointer | TensorMap
    c_type: str = ""

    @property
    def declaration(self) -> str:
        return f"{self.c_type or _C_TYPES[self.type]} {self.name}"

    @property
    def number(self) -> Value:
        assert not isinstance(self.value, Pointer | TensorMap), f"{self.name} is an address"
        return self.value

    @property
    def size(self) -> int:
        return _SIZES[self.type]


@dataclass(frozen=True, eq=False)
class Signature:
    """A kernel's arguments as C++. For a static shape, some are `constants` and not passed at all."""

    arguments: tuple[Argument, ...]
    constants: tuple[Argument, ...] = ()

    @property
    def parameters(self) -> list[str]:
        """The declarations between a GPU kernel's parentheses."""
        return [argument.declaration for argument in self.arguments]

    @property
    def definitions(self) -> list[str]:
        """The statements that open a GPU kernel's body."""
        return [f"constexpr {constant.declaration} = {constant.value};" for constant in self.constants]

    @property
    def members(self) -> list[str]:
        """The body of the struct that a CPU kernel receives."""
        return [f"{parameter};" for parameter in self.parameters] + [f"static {line}" for line in self.definitions]

    @property
    def offsets(self) -> list[int]:
        found, end = [], 0
        for argument in self.arguments:
            end += -(_PARAMETER_BASE + end) % min(argument.size, _TENSOR_MAP_ALIGNMENT)
            found.append(end)
            end += argument.size
        return found


@dataclass(frozen=True, eq=False)
class Kernel:
    """One self-contained source file with one entry point.

    The symbol says all that sets the source apart on its target: two kernels of one target with one symbol are the same
    kernel, and only one of them is rendered.
    """

    symbol: str
    render: Callable[[Signature], str]


@dataclass(frozen=True, eq=False)
class Launch:
    """One kernel launch, made only `when` the condition holds and the grid is not empty. `cost` is in microseconds.

    The one attribute so far is `dependent_launch`, CUDA's programmatic stream serialization.
    """

    kernel: Kernel
    arguments: tuple[Argument, ...]
    grid: tuple[Value, Value, Value]
    cost: Value
    block: tuple[int, int, int] = (1, 1, 1)
    cluster: tuple[Value, Value, Value] = (1, 1, 1)
    shared_bytes: Value = 0
    attributes: Mapping[str, Value] = field(default_factory=dict)
    when: Condition = True
    constants: tuple[Argument, ...] = ()

    @property
    def signature(self) -> Signature:
        return Signature(self.arguments, self.constants)

    def source(self) -> str:
        return self.kernel.render(self.signature)


@dataclass(frozen=True, eq=False)
class Parameter:
    """A number chosen at launch. The model takes `default`, the tuner tries `choices`, and rules may refuse either.

    Read it as `parameter.term`. A default may read the parameters before it, and should pass the rules if any does.
    """

    name: str
    default: Value
    choices: tuple[int, ...]

    @property
    def term(self) -> Term:
        return Term("name", f"%{self.name}")


@dataclass(frozen=True, eq=False)
class Solution:
    """All that the runtime needs of an instance. `main` indexes the launch whose kernel the instance is named for.

    Whatever the costs, the cost model puts it after each instance of its family that accepts the problem with a higher
    `preference`, which may not read launch parameters.
    """

    rules: tuple[Rule, ...]
    launches: tuple[Launch, ...]
    workspace_bytes: Value = 0
    parameters: tuple[Parameter, ...] = ()
    main: int = 0
    preference: Value = 0

    @property
    def cost(self) -> Value:
        costs = [where(launch.when, launch.cost, 0) for launch in self.launches]
        return sum(costs[1:], costs[0])


def divisor_arguments(name: str, value: Value) -> list[Argument]:
    """The fields of a C++ `Divisor`."""
    multiplier, shift = multiplier_and_shift(maximum(value, 1))
    fields = {name: value, f"{name}_multiplier": multiplier, f"{name}_shift": shift}
    return [Argument(field, "u32", each) for field, each in fields.items()]
