"""The description of one layer of experts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

from ...checks import one_of, whole_number
from ...dtypes import IEEE, ITEMSIZE, dtype_name, type_pair
from ...epilogue import GATINGS, FormulaOperand
from ...errors import ArgumentError, ArgumentTypeError
from ...operand import FULL_ALIGNMENT, Operand, dense_strides
from ..buffers import Buffer, weight_buffers
from ..grouped_gemm.problem import INVARIANT_MEAN, MOST_GROUPS, MOST_ROWS, grouped_type, limited
from ..problem import BIAS_F32, BIAS_NONE, BIAS_OUTPUT_TYPE, DERIVED, Fields, Probes, Problem, problem_record
from ..weight_call import weight_operands

#: A letter for `gate_up` and one for `down`. A stack of `torch.nn.Linear` weights, transposed, is `c`.
EXPERT_LAYOUTS = ("cc", "rr", "cr", "rc")
SWIGLU = "silu(gate) * up"
#: With `gating="pairs"`. That model's limit is 7, and its alpha 1.702.
GPT_OSS_GATE = "(clamp(up, -limit, limit) + 1) * (minimum(gate, limit) * sigmoid(alpha * minimum(gate, limit)))"
#: The arrays that have any strides, and those of them whose address may matter to a kernel.
STRIDED = ("x", "ids", "weights", "gate_up", "down", "out")
ALIGNED = ("x", "gate_up", "down", "out")
MATRICES = ("gate_up", "down")
ID_TYPES = ("i32", "i64")

_BUFFERS = (
    Buffer("x", "dtype", ("m", "k")),
    Buffer("ids", "ids_dtype", ("m", "top")),
    Buffer("weights", "weights_dtype", ("m", "top")),
    Buffer("gate_up", "dtype", ("batch", "k", "n")),
    Buffer("down", "dtype", ("batch", "k", "n")),
    Buffer("out", "out_dtype", ("m", "n"), "output"),
    Buffer("bias", "bias_dtype", ("batch", "n"), "vector", optional=True),
    Buffer("down_bias", "down_bias_dtype", ("batch", "n"), "vector", optional=True),
)


@problem_record
class ExpertsProblem(Problem):
    """`out[t]` is the sum over j of `weights[t, j] * (f(x[t] @ gate_up[e] + bias[e]) @ down[e] + down_bias[e])`.

    There `e = ids[t, j]`, and f is the `epilogue`. With a gate, `gate_up` has twice `intermediate` columns.
    """

    op: ClassVar[str] = "experts"
    direction: ClassVar[str] = "forward"  # type: ignore[misc]
    buffers: ClassVar[tuple[Buffer, ...]] = _BUFFERS + weight_buffers(MATRICES, ordered=MATRICES)
    operand_axes: ClassVar[Mapping[str, tuple[int, ...]]] = {"scalar": (), "column": (0,)}
    inputs: ClassVar[tuple[str, ...]] = ("x", "ids", "weights", "gate_up", "down")
    alpha: ClassVar[float] = 1.0  # type: ignore[misc]
    beta: ClassVar[float] = 0.0  # type: ignore[misc]
    activation: ClassVar[str] = "none"  # type: ignore[misc]

    tokens: int
    experts: int
    top: int
    hidden: int
    intermediate: int
    dtype: str = "f32"
    out_dtype: str = DERIVED
    precision: str = IEEE
    layout: str = EXPERT_LAYOUTS[0]
    weight: str = ""
    group: int = 0
    zeros: bool = False
    act_order: bool = False
    ids_dtype: str = ID_TYPES[0]
    weights_dtype: str = "f32"
    x_strides: tuple[int, ...] = ()
    ids_strides: tuple[int, ...] = ()
    weights_strides: tuple[int, ...] = ()
    gate_up_strides: tuple[int, ...] = ()
    down_strides: tuple[int, ...] = ()
    out_strides: tuple[int, ...] = ()
    align: int = FULL_ALIGNMENT
    align_x: int = DERIVED
    align_gate_up: int = DERIVED
    align_down: int = DERIVED
    align_out: int = DERIVED
    bias: bool = False
    bias_dtype: str = DERIVED
    down_bias: bool = False
    down_bias_dtype: str = DERIVED
    epilogue: str = SWIGLU
    formula_operands: tuple[FormulaOperand, ...] = ()
    gating: str = GATINGS[0]

    def __post_init__(self) -> None:
        values = vars(self)
        for size in ("tokens", "top", "hidden", "intermediate"):
            values[size] = whole_number(size, values[size], 0)
        values["experts"] = limited("experts", self.experts, MOST_GROUPS)
        limited("tokens times top", self.tokens * max(self.top, 1), MOST_ROWS)
        values["dtype"], values["out_dtype"] = type_pair(grouped_type(self.op, self.dtype), self.out_dtype)
        values["layout"] = one_of("layout", self.layout, EXPERT_LAYOUTS)
        values["ids_dtype"] = dtype_name(self.ids_dtype)
        if self.ids_dtype not in ID_TYPES:
            raise ArgumentTypeError(f"ids must be {' or '.join(ID_TYPES)}, not {self.ids_dtype}")
        values["weights_dtype"] = self._checked_type("weights", self.weights_dtype)
        values["down_bias"] = bool(self.down_bias)
        values["down_bias_dtype"] = self._checked_type("down_bias", self.down_bias_dtype if self.down_bias else None)
        self._settle_precision()
        self._settle_epilogue(takes_activation=False)
        values["gating"] = one_of("gating", self.gating, GATINGS)
        if self.gating != GATINGS[0] and not self.is_gated:
            raise ArgumentError(f"gating={self.gating} needs an epilogue that uses gate and up")
        for each in self.formula_operands:
            if each.kind not in self.operand_axes:
                raise ArgumentError(f"{each.name} is {each.kind}; experts takes scalar and column operands")
        if self.weight or self.group or self.zeros or self.act_order:
            self._settle_weights()
        self._settle_strides(self._dense_arrays(), ALIGNED)
        if self.weight and (self.gate_up_strides or self.down_strides):
            raise ArgumentError("a quantised weight has no strides to give")
        self._settle_operands()
        if self.operands["out"].overlaps_itself():
            raise ArgumentError(f"out shares bytes with itself: its strides are {self.out_strides}")

    def _settle_weights(self) -> None:
        self._settle_storage(max(self.hidden, self.intermediate))
        vars(self).update(layout="rr", align_gate_up=FULL_ALIGNMENT, align_down=FULL_ALIGNMENT)

    @property
    def is_gated(self) -> bool:
        return bool(self.formula and self.formula.is_gated)

    @property
    def gate_up_columns(self) -> int:
        return self.intermediate * (2 if self.is_gated else 1)

    @property
    def gemm_sizes(self) -> tuple[int, int, int, int]:
        """Of the first product, with the mean number of rows for an expert."""
        return self.experts, -(-self.tokens * self.top // max(self.experts, 1)), self.gate_up_columns, self.hidden

    @property
    def flops(self) -> int:
        return 2 * self.tokens * self.top * self.hidden * (self.gate_up_columns + self.intermediate)

    @property
    def sum_length(self) -> int:
        return self.intermediate

    def without_formula(self) -> Self:
        """The formula decides the shapes, so there is no such problem."""
        return self

    def invariance_probes(self) -> Iterator[Probes]:
        """They depend on the weights and the formula alone, since every instance takes any other arrays."""
        usual: dict[str, Any] = {f"{name}_strides": () for name in ("x", "ids", "weights", "out")}
        usual |= {"align_x": FULL_ALIGNMENT, "align_out": FULL_ALIGNMENT}
        counts = INVARIANT_MEAN * self.experts // max(self.top, 1) + 1, 1, min(100_003, MOST_ROWS // max(self.top, 1))
        anchor, *others = (self.replace(tokens=tokens, **usual) for tokens in counts)
        yield Probes(anchor, others, general=True)

    def _dense_arrays(self) -> dict[str, Operand]:
        def array(shape: tuple[int, ...], dtype: str, order: str = "r") -> Operand:
            return Operand(shape, dense_strides(shape, (0, 2, 1) if order == "c" else None), dtype, ITEMSIZE[dtype])

        return {
            "x": array((self.tokens, self.hidden), self.dtype),
            "ids": array((self.tokens, self.top), self.ids_dtype),
            "weights": array((self.tokens, self.top), self.weights_dtype),
            "gate_up": array((self.experts, self.hidden, self.gate_up_columns), self.dtype, self.layout[0]),
            "down": array((self.experts, self.intermediate, self.hidden), self.dtype, self.layout[1]),
            "out": array((self.tokens, self.hidden), self.out_dtype),
        }

    def _own_operands(self) -> dict[str, Operand]:
        values, found = vars(self), self._as_given(self._dense_arrays())
        if self.weight:
            shapes = {name: (found[name].shape[1], found[name].shape[2]) for name in MATRICES}
            stored = weight_operands(self.storage, self.experts, shapes)
            found = {**{name: found[name] for name in ("x", "ids", "weights")}, **stored, "out": found["out"]}
        for name, columns in (("bias", self.gate_up_columns), ("down_bias", self.hidden)):
            if values[name]:
                dtype = values[f"{name}_dtype"]
                found[name] = Operand((self.experts, columns), (columns, 1), dtype, ITEMSIZE[dtype])
        return found

    def _own_fields(self) -> Fields:
        found: Fields = {size: getattr(self, size) for size in ("tokens", "experts", "top", "hidden", "intermediate")}
        found["id_bytes"], found["weights_are_f32"] = ITEMSIZE[self.ids_dtype], int(self.weights_dtype == "f32")
        kind = BIAS_F32 if self.down_bias_dtype == "f32" else BIAS_OUTPUT_TYPE
        found["down_bias_kind"] = kind if self.down_bias else BIAS_NONE
        for name, _, axes, *_ in _BUFFERS[: len(STRIDED)]:
            strides = (self._dense_arrays() if self.weight and name in MATRICES else self.operands)[name].used_strides()
            found |= {f"{name}_stride_{axis}": stride for axis, stride in zip(axes, strides, strict=True)}
        return found | {f"{name}_align": self.operands[name].align for name in ALIGNED}

    def _formula_result(self, own: Mapping[str, Operand]) -> Operand:
        """One row, since no operand varies from row to row."""
        return Operand((self.intermediate,), (1,), self.dtype)

    def _stride_fields(self, name: str, strides: Sequence[int]) -> Fields:
        return {f"{name}_stride_n": strides[0]}

    def _dense_operand(self, kind: str) -> tuple[int, ...]:
        return (1,)

    def _checked_type(self, name: str, dtype: object) -> str:
        """Both products give x's type, whatever the output's is."""
        found = dtype_name(dtype) if dtype else self.dtype
        if found not in ("f32", self.dtype):
            raise ArgumentTypeError(f"{name} must be f32 or of x's type, {self.dtype}, not {found}")
        return found

    def _type_of(self, dtype: str | None) -> str:
        return "number" if not dtype else "f32" if dtype == "f32" else "output"

    def _defaults(self) -> dict[str, Any]:
        aligns = {f"align_{name}": max(self.align, ITEMSIZE[self.operands[name].dtype]) for name in ALIGNED}
        aligns |= {f"align_{name}": FULL_ALIGNMENT for name in MATRICES if self.weight}
        return aligns | {"down_bias_dtype": self.dtype}
