"""The description of one GEMM."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from ...checks import finite_number, one_of, whole_number
from ...dtypes import ITEMSIZE, type_pair
from ...errors import ArgumentError
from ...operand import FULL_ALIGNMENT, Operand
from ..problem import ACTIVATIONS, SCALES, Fields, alignment, bias_kind, bias_type, check_sizes, problem_line

GEMM_LAYOUTS = ("rrr", "rrc", "rcr", "rcc", "crr", "crc", "ccr", "ccc")
_MATRICES = (("a", "a", "m", "k"), ("b", "b", "k", "n"), ("c", "out", "m", "n"))
_DENSE: Any = None  # Stands for a default that follows from the other values; always replaced on construction.


@dataclass(frozen=True, kw_only=True)
class GemmProblem:
    """`out = activation(alpha * scale_a * scale_b * (a @ b) + beta * out + bias)`, with every operand's strides.

    In a row-major matrix, element (i, j) is at `i * ld + j * inc`; in a column-major one, at `i * inc + j * ld`.
    Construction fills in the defaults, so two descriptions of one problem are equal.
    """

    op: ClassVar[str] = "gemm"
    direction: ClassVar[str] = "forward"
    inputs: ClassVar[tuple[str, str]] = ("a", "b")

    m: int
    n: int
    k: int
    batch: int = 1
    dtype: str = "f32"
    out_dtype: str = _DENSE
    layout: str = "rrr"
    lda: int = _DENSE
    ldb: int = _DENSE
    ldc: int = _DENSE
    inca: int = 1
    incb: int = 1
    incc: int = 1
    stride_a: int = _DENSE
    stride_b: int = _DENSE
    stride_c: int = _DENSE
    align: int = FULL_ALIGNMENT
    align_a: int = _DENSE
    align_b: int = _DENSE
    align_c: int = _DENSE
    alpha: float = 1.0
    beta: float = 0.0
    bias: bool = False
    bias_dtype: str = _DENSE
    activation: str = "none"
    scale_a: str = "none"
    scale_b: str = "none"

    def __post_init__(self) -> None:
        values = vars(self)
        for size in ("m", "n", "k", "batch"):
            values[size] = whole_number(size, values[size], 0)
        values["dtype"], values["out_dtype"] = type_pair(self.dtype, self.out_dtype)
        values["layout"] = one_of("layout", self.layout, GEMM_LAYOUTS)
        for (letter, _, rows, columns), order in zip(_MATRICES, self.layout, strict=True):
            lines, length = (values[rows], values[columns]) if order == "r" else (values[columns], values[rows])
            self._settle_matrix(letter, lines, length)
        values["align"] = min(self.align_a, self.align_b, self.align_c)
        values["alpha"], values["beta"] = finite_number("alpha", self.alpha), finite_number("beta", self.beta)
        values["bias"] = bool(self.bias)
        values["bias_dtype"] = bias_type(self.bias, self.bias_dtype, self.out_dtype)
        values["activation"] = one_of("activation", self.activation, ACTIVATIONS)
        for scale in ("scale_a", "scale_b"):
            values[scale] = one_of(scale, values[scale], SCALES)
            if values[scale] != "none" and ITEMSIZE[self.dtype] != 1:
                raise ArgumentError(f"{scale} is for 8-bit inputs, not {self.dtype}; use alpha")
        check_sizes(self.operands)
        if self.operands["out"].overlaps_itself():
            raise ArgumentError(
                f"out shares bytes with itself: {self.m}x{self.n} with ldc={self.ldc} and stride_c={self.stride_c}"
            )

    def _settle_matrix(self, letter: str, lines: int, length: int) -> None:
        values = vars(self)
        inc, ld, stride, align = f"inc{letter}", f"ld{letter}", f"stride_{letter}", f"align_{letter}"
        step = whole_number(inc, values[inc])
        values[inc] = step if length > 1 else 1
        leading = None if values[ld] is None else whole_number(ld, values[ld])
        values[ld] = length * abs(values[inc]) if leading is None or lines <= 1 else leading
        between = None if values[stride] is None else whole_number(stride, values[stride])
        values[stride] = lines * abs(values[ld]) if between is None or self.batch <= 1 else between
        given = "align" if values[align] is None else align
        values[align] = alignment(given, values[given], self.out_dtype if letter == "c" else self.dtype)

    @cached_property
    def operands(self) -> dict[str, Operand]:
        """Each buffer that the problem uses, by name. Matrices have the axes (batch, rows, columns)."""
        values = vars(self)
        found = {}
        for (letter, name, rows, columns), order in zip(_MATRICES, self.layout, strict=True):
            steps = values[f"ld{letter}"], values[f"inc{letter}"]
            found[name] = Operand(
                (self.batch, values[rows], values[columns]),
                (values[f"stride_{letter}"], *(steps if order == "r" else steps[::-1])),
                self.out_dtype if name == "out" else self.dtype,
                values[f"align_{letter}"],
            )
        if self.bias:
            found["bias"] = Operand((self.n,), (1,), self.bias_dtype, ITEMSIZE[self.bias_dtype])
        for name, length in (("scale_a", self.m), ("scale_b", self.n)):
            if values[name] != "none":
                found[name] = Operand((length if values[name] == "vector" else 1,), (1,), "f32", ITEMSIZE["f32"])
        return found

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def gemm_sizes(self) -> tuple[int, int, int, int]:
        """Batch, m, n and k."""
        return self.batch, self.m, self.n, self.k

    def fields(self) -> Fields:
        """The numbers that recipes read. A stride along an axis of one element, or in an empty operand, is 0."""
        found: Fields = {
            "m": self.m,
            "n": self.n,
            "k": self.k,
            "batch": self.batch,
            "alpha": self.alpha,
            "beta": self.beta,
            "activation": ACTIVATIONS.index(self.activation),
            "bias_kind": bias_kind(self.bias, self.bias_dtype),
            "scale_a_kind": SCALES.index(self.scale_a),
            "scale_b_kind": SCALES.index(self.scale_b),
        }
        for _, name, rows, columns in _MATRICES:
            operand = self.operands[name]
            batch_stride, row_stride, column_stride = operand.used_strides()
            found[f"{name}_stride_batch"] = batch_stride
            found[f"{name}_stride_{rows}"] = row_stride
            found[f"{name}_stride_{columns}"] = column_stride
            found[f"{name}_align"] = operand.align
        return found

    def given(self) -> dict[str, Any]:
        """The sizes, type and layout, and each other value that differs from its default."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        defaults = {field.name: field.default for field in dataclasses.fields(self)[3:]}
        defaults |= {"out_dtype": type_pair(self.dtype)[1], "bias_dtype": self.out_dtype, "dtype": "", "layout": ""}
        for (letter, name, _, _), order in zip(_MATRICES, self.layout, strict=True):
            operand = self.operands[name]
            lines, length = operand.shape[1:] if order == "r" else operand.shape[:0:-1]
            defaults[f"ld{letter}"] = length * abs(values[f"inc{letter}"])
            defaults[f"stride_{letter}"] = lines * abs(values[f"ld{letter}"])
            defaults[f"align_{letter}"] = max(self.align, ITEMSIZE[operand.dtype])
        return {key: value for key, value in values.items() if value != defaults.get(key)}

    def replace(self, **changes: Any) -> "GemmProblem":
        """A changed copy. Unlike `dataclasses.replace`, values that stood at their defaults follow the change."""
        return GemmProblem(**(self.given() | changes))

    def __str__(self) -> str:
        return problem_line(self.op, self.given())
