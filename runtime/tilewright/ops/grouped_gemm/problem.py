"""The description of one grouped GEMM."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

from ...checks import one_of, whole_number
from ...dtypes import DTYPES, IEEE, ITEMSIZE, dtype_name
from ...epilogue import GATINGS, FormulaOperand
from ...errors import ArgumentError, ArgumentTypeError
from ...operand import FULL_ALIGNMENT, Operand
from ...weights import Storage
from ..block_scales import SCALE_NAMES, block_fields, block_operand, block_shape, settled_strides
from ..buffers import Buffer, weight_buffers
from ..gemm.problem import GemmProblem
from ..problem import DERIVED, Fields, Probes, Problem, problem_record
from ..weight_call import weight_operands

FORMS = ("rows", "weights")
MOST_GROUPS = 2**16
#: Kernels count rows in 32 bits, with room for a tile past the end.
MOST_ROWS = 2**30
#: Under `batch_invariant`, the choice is made for groups of this size.
INVARIANT_MEAN = 32
#: A gradient is `x.T @ dy`, so its first matrix is column-major.
_USUAL_LAYOUTS = {"rows": "rrr", "weights": "crr"}
_OWN_ATTRIBUTES = ("groups", "direction", "group_stride", "scale_b_strides")


@problem_record
class GroupedGemmProblem(Problem):
    """A GEMM whose rows (`form=rows`) or whose sum (`form=weights`) `offsets` cuts into groups.

    By rows, each group has its own B. By weights, each has its own output. `group_stride` is the step between those.
    The other keys are those of `product`, the GEMM over all groups' rows together.
    """

    op: ClassVar[str] = "grouped_gemm"
    buffers: ClassVar[tuple[Buffer, ...]] = (
        Buffer("a", "dtype", ("batch", "m", "k")),
        Buffer("b", "dtype", ("batch", "k", "n")),
        Buffer("offsets", "i32", ("batch",), "vector"),
        Buffer("out", "out_dtype", ("batch", "m", "n"), "output"),
        Buffer("bias", "bias_dtype", ("batch", "n"), "vector", optional=True),
        Buffer("scale_a", "f32", ("m",), "scale", optional=True),
        Buffer("scale_b", "f32", ("n",), "scale", optional=True),
        *weight_buffers(["b"], ordered=["b"]),
    )
    scalars: ClassVar[tuple[str, ...]] = GemmProblem.scalars
    operand_axes: ClassVar[Mapping[str, tuple[int, ...]]] = GemmProblem.operand_axes
    inputs: ClassVar[tuple[str, ...]] = ("a", "b", "offsets")
    attributes: ClassVar[Mapping[str, str]] = {**Problem.attributes, "form": "direction"}

    m: int
    n: int
    k: int
    groups: int
    dtype: str = "f32"
    out_dtype: str = DERIVED
    precision: str = IEEE
    direction: str = FORMS[0]
    layout: str = DERIVED
    weight: str = ""
    group: int = 0
    zeros: bool = False
    act_order: bool = False
    lda: int = DERIVED
    ldb: int = DERIVED
    ldc: int = DERIVED
    inca: int = 1
    incb: int = 1
    incc: int = 1
    group_stride: int = DERIVED
    align: int = FULL_ALIGNMENT
    align_a: int = DERIVED
    align_b: int = DERIVED
    align_c: int = DERIVED
    alpha: float = 1.0
    beta: float = 0.0
    bias: bool = False
    bias_dtype: str = DERIVED
    activation: str = "none"
    scale_a: str = "none"
    scale_b: str = "none"
    scale_a_strides: tuple[int, ...] = ()
    scale_b_strides: tuple[int, ...] = ()
    epilogue: str = ""
    formula_operands: tuple[FormulaOperand, ...] = ()
    gating: str = GATINGS[0]

    def __post_init__(self) -> None:
        values = vars(self)
        values["dtype"] = grouped_type(self.op, self.dtype, takes_fp8=True)
        values["direction"] = one_of("form", self.direction, FORMS)
        values["groups"] = limited("groups", self.groups, MOST_GROUPS)
        values["layout"] = self.layout or _USUAL_LAYOUTS[self.direction]
        stride = None if self.group_stride is None else whole_number("group_stride", self.group_stride)
        stacked: dict[str, Any] = {"batch": self.groups, "stride_a": 0, "stride_b": 0, "stride_c": stride}
        product = values["_product"] = GemmProblem(**self.shared_keys(self), **({} if self.by_rows else stacked))
        values.update(self.shared_keys(product))
        values["group_stride"] = self._dense_group_stride if stride is None or self.groups <= 1 else stride
        limited("m" if self.by_rows else "k", self.rows, MOST_ROWS)
        if self.weight and not self.by_rows:
            raise ArgumentError(f"a quantised b is (G, K, N), with a matrix for each group, not ({self.k}, {self.n})")
        if self.weight and self.group_stride != self._dense_group_stride:
            raise ArgumentError("a quantised weight has no strides to give")
        if product.is_gated and not self.by_rows:
            raise ArgumentError("a gate is for the form rows, (T, K) x (G, K, N)")
        self._settle_scales()
        self._settle_operands()

    def _settle_scales(self) -> None:
        if DTYPES[self.dtype].is_fp8 and not self.by_rows:
            raise ArgumentTypeError(f"{self.dtype} is for the form rows, (T, K) x (G, K, N)")
        if self.scale_b == "vector":
            raise ArgumentError(f"scale_b is one number for all groups, or {self._scale_b_shape} for their blocks")
        strides = settled_strides("scale_b", self.scale_b, self.scale_b_strides, self._scale_b_shape)
        vars(self)["scale_b_strides"] = strides

    @property
    def _scale_b_shape(self) -> tuple[int, ...]:
        return self.groups, *block_shape("scale_b", self.m, self.n, self.k)

    @classmethod
    def shared_keys(cls, problem: Problem) -> dict[str, Any]:
        """The values that a grouped problem and its `product` have in common, from either."""
        names = (each.name for each in dataclasses.fields(cls) if each.name not in _OWN_ATTRIBUTES)
        return {name: getattr(problem, name) for name in names}

    @property
    def product(self) -> GemmProblem:
        product: GemmProblem = vars(self)["_product"]
        return product

    @property
    def by_rows(self) -> bool:
        return self.direction == "rows"

    @property
    def rows(self) -> int:
        """What the groups divide."""
        return self.m if self.by_rows else self.k

    @property
    def keeps_out(self) -> bool:
        return self.by_rows

    @property
    def gemm_sizes(self) -> tuple[int, int, int, int]:
        """With the groups' mean size."""
        mean = -(-self.rows // max(self.groups, 1))
        return (self.groups, mean, self.n, self.k) if self.by_rows else (self.groups, self.m, self.n, mean)

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    @property
    def sum_length(self) -> int:
        return self.k

    def without_formula(self) -> Self:
        if not self.product.is_gated:
            return super().without_formula()
        return self.replace(epilogue="", operands=(), gating=GATINGS[0], ldc=None)

    def invariance_probes(self) -> Iterator[Probes]:
        """They depend on the formula, and by rows on B. An instance that takes any other arrays comes first."""
        keys = ("m", "n", "k", "groups", "dtype", "out_dtype", "direction", "epilogue", "gating", *Storage._fields)
        kept = {key: getattr(self, key) for key in (*keys, "precision", *self.block_scales)}
        kept["operands"] = [each._replace(strides=None, align=FULL_ALIGNMENT) for each in self.formula_operands]
        awkward = {"inca": 3, "incc": 3, "align_a": 1, "align_c": 1}
        if self.by_rows:
            kept |= {key: getattr(self, key) for key in ("ldb", "incb", "align_b", "group_stride")}
            kept["layout"] = f"r{self.layout[1]}r"
        else:
            awkward |= {"incb": 3, "align_b": 1}
        like = GroupedGemmProblem(**kept)
        counts = INVARIANT_MEAN * self.groups + 3, 1, 100_003
        anchor, *others = (like.replace(**{"m" if self.by_rows else "k": rows}) for rows in counts)
        yield Probes(anchor, [*others, anchor.replace(**awkward)], general=True)
        yield Probes(anchor, others, general=False)

    @property
    def _dense_group_stride(self) -> int:
        if self.by_rows:
            return (self.k if self.layout[1] == "r" else self.n) * abs(self.ldb)
        return (self.m if self.layout[2] == "r" else self.n) * abs(self.ldc)

    def _own_operands(self) -> dict[str, Operand]:
        """Matrices have the axes (groups, rows, columns), the first of length 1 where all groups share one."""
        whole = self.product._own_operands()
        whole |= self.product._matrices() if self.weight else {}
        found = {"a": whole["a"], "b": whole["b"], "offsets": Operand((self.groups,), (1,), "i32", ITEMSIZE["i32"])}
        for name in ("a", "b", "out"):
            is_stacked = name == ("b" if self.by_rows else "out")
            count, stride = (self.groups, self.group_stride) if is_stacked else (1, 0)
            matrix = whole[name]
            found[name] = matrix._replace(shape=(count, *matrix.shape[1:]), strides=(stride, *matrix.strides[1:]))
        if self.bias:
            found["bias"] = whole["bias"]._replace(shape=(self.groups, self.n), strides=(self.n, 1))
        found |= {name: whole[name] for name in SCALE_NAMES if name in whole}
        if self.scale_b == "block":
            found["scale_b"] = block_operand(self._scale_b_shape, self.scale_b_strides)
        if self.weight:
            stored = weight_operands(self.storage, self.groups, {"b": (self.k, self.n)})
            return {"a": found["a"], **stored, **found} | stored
        return found

    def _own_fields(self) -> Fields:
        stride = self.operands["b"].used_strides()[0]
        return (
            self.product._own_fields() | {"batch": self.groups, "b_stride_batch": stride} | block_fields(self.operands)
        )

    def _stride_fields(self, name: str, strides: Sequence[int]) -> Fields:
        return self.product._stride_fields(name, strides)

    def _dense_operand(self, kind: str) -> tuple[int, ...]:
        return self.product._dense_operand(kind)

    def _defaults(self) -> dict[str, Any]:
        shared = {key: value for key, value in self.product._defaults().items() if key in vars(self)}
        return shared | {"form": "", "group_stride": self._dense_group_stride}


def grouped_type(op: str, dtype: object, *, takes_fp8: bool = False) -> str:
    name = dtype_name(dtype)
    allowed = [each.name for each in DTYPES.values() if each.outputs and not each.has_scales and each.bits <= 32]
    allowed += [each.name for each in DTYPES.values() if each.is_fp8 and takes_fp8]
    if name not in allowed:
        raise ArgumentTypeError(f"{op} takes {', '.join(allowed)}, not {name}")
    return name


def limited(name: str, value: object, most: int) -> int:
    number = whole_number(name, value, 0)
    if number > most:
        raise ArgumentError(f"{name} is {number:,}, past the limit of {most:,}")
    return number
