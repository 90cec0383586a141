"""The description of one quantisation of activations."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

from ...checks import whole_number
from ...dtypes import DTYPES, IEEE, ITEMSIZE, dtype_name
from ...epilogue import FormulaOperand
from ...errors import ArgumentError, ArgumentTypeError
from ...operand import FULL_ALIGNMENT, Operand, dense_strides
from ...weights import WIDENED_TYPES
from ..block_scales import blocks_in
from ..buffers import Buffer
from ..problem import DERIVED, Fields, Probes, Problem, problem_record

#: A block's largest magnitude counts as no less, so that a block of zeros has a scale too.
LEAST_MAGNITUDE = 1e-4
#: The code that a block's largest magnitude becomes.
LARGEST_CODES = {"f8e4m3": 448.0, "f8e4m3fnuz": 240.0}
ALIGNED = ("x", "out")


@problem_record
class QuantizeProblem(Problem):
    """`out = x / scale` in fp8. Each 128 of a row have the scale that takes their largest magnitude to the type's."""

    op: ClassVar[str] = "quantize"
    buffers: ClassVar[tuple[Buffer, ...]] = (
        Buffer("x", "dtype", ("m", "k")),
        Buffer("scales", "f32", ("m", "k"), "output"),
        Buffer("out", "out_dtype", ("m", "k"), "output"),
    )
    inputs: ClassVar[tuple[str, ...]] = ("x",)
    further_outputs: ClassVar[tuple[str, ...]] = ("scales",)
    direction: ClassVar[str] = "forward"  # type: ignore[misc]
    layout: ClassVar[str] = ""  # type: ignore[misc]
    precision: ClassVar[str] = IEEE  # type: ignore[misc]
    alpha: ClassVar[float] = 1.0  # type: ignore[misc]
    beta: ClassVar[float] = 0.0  # type: ignore[misc]
    bias: ClassVar[bool] = False  # type: ignore[misc]
    activation: ClassVar[str] = "none"  # type: ignore[misc]
    epilogue: ClassVar[str] = ""  # type: ignore[misc]
    formula_operands: ClassVar[tuple[FormulaOperand, ...]] = ()  # type: ignore[misc]

    m: int
    k: int
    dtype: str = "f32"
    out_dtype: str = DERIVED
    x_strides: tuple[int, ...] = ()
    scales_strides: tuple[int, ...] = ()
    out_strides: tuple[int, ...] = ()
    align: int = FULL_ALIGNMENT
    align_x: int = DERIVED
    align_out: int = DERIVED

    def __post_init__(self) -> None:
        values = vars(self)
        values["m"], values["k"] = whole_number("m", self.m, 0), whole_number("k", self.k, 0)
        values["dtype"], values["out_dtype"] = quantize_types(self.dtype, self.out_dtype)
        values["bias_dtype"] = self.out_dtype
        self._settle_strides(self._dense_arrays(), ALIGNED)
        self._settle_operands()
        for name in ("out", "scales"):
            if self.operands[name].overlaps_itself():
                raise ArgumentError(f"{name} shares bytes with itself: its strides are {self.operands[name].strides}")

    @property
    def gemm_sizes(self) -> tuple[int, int, int, int]:
        return 1, self.m, 1, self.k

    @property
    def sum_length(self) -> int:
        return 1

    def replace(self, **changes: Any) -> Self:
        """The keys of an epilogue, which code for all operations passes, mean nothing here."""
        return super().replace(**{key: each for key, each in changes.items() if key not in ("operands", "bias_dtype")})

    def invariance_probes(self) -> Iterator[Probes]:
        """Every instance gives the same bits."""
        yield Probes(self, [], general=True)

    def _dense_arrays(self) -> dict[str, Operand]:
        shapes = {"x": (self.m, self.k), "scales": (self.m, blocks_in(self.k)), "out": (self.m, self.k)}
        types = zip(shapes.items(), (self.dtype, "f32", self.out_dtype), strict=True)
        return {name: Operand(shape, dense_strides(shape), dtype, ITEMSIZE[dtype]) for (name, shape), dtype in types}

    def _own_operands(self) -> dict[str, Operand]:
        return self._as_given(self._dense_arrays())

    def _own_fields(self) -> Fields:
        found: Fields = {"m": self.m, "k": self.k}
        for name, operand in self.operands.items():
            found[f"{name}_stride_m"], found[f"{name}_stride_k"] = operand.used_strides()
        return found | {f"{name}_align": self.operands[name].align for name in ALIGNED}

    def _defaults(self) -> dict[str, Any]:
        return {f"align_{name}": max(self.align, ITEMSIZE[self.operands[name].dtype]) for name in ALIGNED}


def quantize_types(dtype: object, out_dtype: object) -> tuple[str, str]:
    name, out_name = dtype_name(dtype), dtype_name("f8e4m3" if out_dtype in (None, "") else out_dtype)
    if name not in WIDENED_TYPES:
        raise ArgumentTypeError(f"quantize takes {', '.join(WIDENED_TYPES)}, not {name}")
    if not DTYPES[out_name].is_fp8:
        formats = " or ".join(each.name for each in DTYPES.values() if each.is_fp8)
        raise ArgumentTypeError(f"quantize gives {formats}, not {out_name}")
    return name, out_name
