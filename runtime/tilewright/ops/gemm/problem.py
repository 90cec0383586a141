"""The description of one GEMM."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

from ...checks import finite_number, one_of, whole_number
from ...dtypes import DTYPES, IEEE, ITEMSIZE, type_pair
from ...epilogue import GATINGS, FormulaOperand
from ...errors import ArgumentError
from ...operand import FULL_ALIGNMENT, MOST_ELEMENTS, Operand, dense_strides
from ...weights import Storage
from ..block_scales import SCALE_NAMES, block_fields, block_operand, block_shape, settled_strides
from ..buffers import Buffer, weight_buffers
from ..problem import DERIVED, Fields, Probes, Problem, alignment, problem_record
from ..weight_call import weight_operands

GEMM_LAYOUTS = ("rrr", "rrc", "rcr", "rcc", "crr", "crc", "ccr", "ccc")
SCALES = ("none", "scalar", "vector", "block")
#: The buffers of the matrices that are joined along n to make B.
PARTS = ("b", "b1", "b2")

_BUFFERS = (
    Buffer("a", "dtype", ("batch", "m", "k")),
    *(Buffer(name, "dtype", ("batch", "k", "n"), optional=name != "b") for name in PARTS),
    Buffer("out", "out_dtype", ("batch", "m", "n"), "output"),
    Buffer("bias", "bias_dtype", ("n",), "vector", optional=True),
    Buffer("scale_a", "f32", ("m",), "scale", optional=True),
    Buffer("scale_b", "f32", ("n",), "scale", optional=True),
)
_STRIDE_FIELDS = {
    each.name: [f"{each.name}_stride_{axis}" for axis in each.axes] for each in _BUFFERS if len(each.axes) == 3
}
LATER_PART_FIELDS = {field: 0 for name in PARTS[1:] for field in (*_STRIDE_FIELDS[name], f"{name}_columns")}
_MATRICES = (("a", "a"), ("b", "b"), ("c", "out"))  # the letter in keys, and the buffer
#: Under `batch_invariant`, the choice is made for the first number of rows, among instances that take them all.
_INVARIANT_ROWS = (67, 1, 100_003)


@problem_record
class GemmProblem(Problem):
    """`out = activation(alpha * scale_a * scale_b * (a @ b) + beta * out + bias)`, with every operand's strides.

    In a row-major matrix, element (i, j) is at `i * ld + j * inc`; in a column-major one, at `i * inc + j * ld`.
    An `epilogue` takes the activation's place. `parts` are the widths of several matrices that together are B.
    With a `weight`, B is quantised, and lies as `import_weight` packs it. A `block` scale changes along k.
    """

    op: ClassVar[str] = "gemm"
    direction: ClassVar[str] = "forward"  # type: ignore[misc]
    buffers: ClassVar[tuple[Buffer, ...]] = _BUFFERS + weight_buffers(PARTS, ordered=PARTS[:1])
    scalars: ClassVar[tuple[str, ...]] = ("alpha", "beta")
    operand_axes: ClassVar[Mapping[str, tuple[int, ...]]] = {"scalar": (), "column": (0, 2), "row": (0, 1)}
    inputs: ClassVar[tuple[str, str]] = ("a", "b")

    m: int
    n: int
    k: int
    batch: int = 1
    dtype: str = "f32"
    out_dtype: str = DERIVED
    precision: str = IEEE
    layout: str = "rrr"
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
    stride_a: int = DERIVED
    stride_b: int = DERIVED
    stride_c: int = DERIVED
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
    parts: tuple[int, ...] = ()
    b1_strides: tuple[int, ...] = ()
    b2_strides: tuple[int, ...] = ()
    epilogue: str = ""
    formula_operands: tuple[FormulaOperand, ...] = ()
    gating: str = GATINGS[0]

    def __post_init__(self) -> None:
        values = vars(self)
        for size in ("m", "n", "k", "batch"):
            values[size] = whole_number(size, values[size], 0)
        values["dtype"], values["out_dtype"] = type_pair(self.dtype, self.out_dtype)
        values["layout"] = one_of("layout", self.layout, GEMM_LAYOUTS)
        values["alpha"], values["beta"] = finite_number("alpha", self.alpha), finite_number("beta", self.beta)
        self._settle_precision()
        self._settle_epilogue()
        self._settle_gate()
        if self.parts or self.b1_strides or self.b2_strides:
            self._settle_parts()
        if self.weight or self.group or self.zeros or self.act_order:
            self._settle_weight()
        for (letter, _), shape, order in zip(_MATRICES, self._shapes(), self.layout, strict=True):
            self._settle_matrix(letter, *(shape if order == "r" else shape[::-1]))
        values["align"] = min(self.align_a, self.align_b, self.align_c)
        for name in SCALE_NAMES:
            self._settle_scale(name)
        self._settle_operands()
        if self.operands["out"].overlaps_itself():
            raise ArgumentError(
                f"out shares bytes with itself: {self.m}x{self.out_n} with ldc={self.ldc} and stride_c={self.stride_c}"
            )

    def _settle_gate(self) -> None:
        vars(self)["gating"] = one_of("gating", self.gating, GATINGS)
        if not self.is_gated:
            if self.gating != GATINGS[0]:
                raise ArgumentError(f"gating={self.gating} needs an epilogue that uses gate and up")
        elif self.n % 2:
            raise ArgumentError(f"a gate splits the columns in two, so n must be even, not {self.n}")
        elif self.beta:
            raise ArgumentError(
                f"with a gate, beta must be 0, not {self.beta:g}; pass out as an operand of the formula"
            )

    def _settle_scale(self, name: str) -> None:
        values, key = vars(self), f"{name}_strides"
        kind = values[name] = one_of(name, values[name], SCALES)
        if kind != "none" and not DTYPES[self.dtype].has_scales:
            raise ArgumentError(f"{name} is for 8-bit inputs, not {self.dtype}; use alpha")
        if kind == "block" and not DTYPES[self.dtype].is_fp8:
            raise ArgumentError(f"{name}=block is for fp8 inputs, not {self.dtype}")
        if kind == "block" and name == "scale_b" and self.weight:
            raise ArgumentError("an imported weight holds its own block scales; leave scale_b out")
        values[key] = settled_strides(name, kind, values[key], self._block_shape(name)) if values[key] else ()

    def _block_shape(self, name: str) -> tuple[int, ...]:
        return self.batch, *block_shape(name, self.m, self.n, self.k)

    def _settle_parts(self) -> None:
        values = vars(self)
        parts = tuple(whole_number("parts", each, 0) for each in self.parts)
        if parts and (len(parts) > len(PARTS) or sum(parts) != self.n):
            raise ArgumentError(f"parts are up to {len(PARTS)} widths that add up to n = {self.n}, not {parts}")
        values["parts"] = parts if len(parts) > 1 else ()
        for index, name in enumerate(PARTS[1:], 1):
            key = f"{name}_strides"
            given, values[key] = values[key] or (), ()
            if given and (index >= len(parts) or len(given) != 3):
                raise ArgumentError(f"{key} needs {index + 1} parts, and has 3 values: for the batch, k and n")
            if given:
                dense = self._later_part(index, FULL_ALIGNMENT)
                strides = dense._replace(strides=tuple(whole_number(key, each) for each in given)).used_strides()
                values[key] = () if strides == dense.used_strides() else strides

    def _settle_weight(self) -> None:
        values, (k, n) = vars(self), self._shapes()[1]
        self._settle_storage(k)
        is_dense = self.ldb in (None, n) and self.incb == 1 and self.stride_b in (None, 0, k * n)
        if not is_dense or self.b1_strides or self.b2_strides:
            raise ArgumentError("a quantised weight has no strides to give, except stride_b=0 if a batch shares it")
        values["layout"], values["align_b"] = f"{self.layout[0]}r{self.layout[2]}", FULL_ALIGNMENT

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

    @property
    def is_gated(self) -> bool:
        return bool(self.formula and self.formula.is_gated)

    @property
    def out_n(self) -> int:
        """The output's columns."""
        return self.n // 2 if self.epilogue and self.is_gated else self.n

    @property
    def gemm_sizes(self) -> tuple[int, int, int, int]:
        return self.batch, self.m, self.n, self.k

    @property
    def sum_length(self) -> int:
        return self.k

    def without_formula(self) -> Self:
        if not self.is_gated:
            return super().without_formula()
        # A gate's two halves run alike whether they are one matrix or two.
        whole = dict.fromkeys(("ldb", "stride_b"), None) | dict.fromkeys(("parts", "b1_strides", "b2_strides"), ())
        changes = {"epilogue": "", "operands": (), "gating": GATINGS[0], "ldc": None, "stride_c": None}
        return self.replace(**changes, **(whole if self.parts else {}))

    def with_weight(self, storage: Storage) -> Self:
        return self.replace(**storage._asdict(), b1_strides=(), b2_strides=())

    def invariance_probes(self) -> Iterator[Probes]:
        """They depend on B and the formula alone. An instance that takes any A and any output comes first."""
        keys = ("n", "k", "dtype", "out_dtype", "ldb", "incb", "align_b", "parts", "b1_strides", "b2_strides")
        kept = {key: getattr(self, key) for key in (*keys, *Storage._fields, "precision", "epilogue", "gating")}
        kept |= dict.fromkeys(self.block_scales, "block")
        kept["operands"] = [each._replace(strides=None, align=FULL_ALIGNMENT) for each in self.formula_operands]

        def probe(m: int, a: str, c: str, **lie: Any) -> Problem:
            return GemmProblem(m=min(m, most_rows), layout=a + self.layout[1] + c, **kept, **lie)

        spread = {"inca": 3, "lda": 6 * self.k + 3, "incc": 3, "ldc": 6 * self.n + 3}  # odd even if k or n is 1
        most_rows = max(MOST_ELEMENTS // max(spread["lda"], spread["ldc"]), 1)
        awkward = probe(_INVARIANT_ROWS[0], "r", "r", **spread, align_a=1, align_c=1)
        for a, c, extra in (("r", "r", [awkward]), *((a, c, []) for c in "rc" for a in "rc")):
            anchor, *others = (*(probe(m, a, c) for m in _INVARIANT_ROWS), *extra)
            yield Probes(anchor, others, general=bool(extra))

    def _shapes(self) -> tuple[tuple[int, int], ...]:
        """Of A, B or its first part, and C."""
        return (self.m, self.k), (self.k, self.parts[0] if self.parts else self.n), (self.m, self.out_n)

    def _later_part(self, index: int, align: int) -> Operand:
        shape = self.batch, self.k, self.parts[index]
        strides = getattr(self, f"{PARTS[index]}_strides") or _dense(shape, self.layout[1])
        return Operand(shape, strides, self.dtype, align)

    def _matrices(self) -> dict[str, Operand]:
        """They have the axes (batch, rows, columns). A quantised weight is here the matrix that it stands for."""
        values = vars(self)
        found = {}
        for (letter, name), shape, order in zip(_MATRICES, self._shapes(), self.layout, strict=True):
            steps = values[f"ld{letter}"], values[f"inc{letter}"]
            found[name] = Operand(
                (self.batch, *shape),
                (values[f"stride_{letter}"], *(steps if order == "r" else steps[::-1])),
                self.out_dtype if name == "out" else self.dtype,
                values[f"align_{letter}"],
            )
        for index in range(1, len(self.parts)):
            found[PARTS[index]] = self._later_part(index, self.align_b)
        return found

    def _own_operands(self) -> dict[str, Operand]:
        values, found = vars(self), self._matrices()
        if self.weight:
            matrices = self.batch if self.stride_b else min(self.batch, 1)
            shapes = {name: (self.k, n) for name, n in zip(PARTS, self.parts or (self.n,), strict=False)}
            held = weight_operands(self.storage, matrices, shapes)
            found = {"a": found["a"], **held, "out": found["out"]}
        if self.bias:
            found["bias"] = Operand((self.n,), (1,), self.bias_dtype, ITEMSIZE[self.bias_dtype])
        for name, length in (("scale_a", self.m), ("scale_b", self.n)):
            if values[name] == "block":
                found[name] = block_operand(self._block_shape(name), values[f"{name}_strides"])
            elif values[name] != "none":
                found[name] = Operand((length if values[name] == "vector" else 1,), (1,), "f32", ITEMSIZE["f32"])
        return found

    def _own_fields(self) -> Fields:
        operands = self._matrices() if self.weight else self.operands
        found: Fields = {
            "m": self.m,
            "n": self.n,
            "k": self.k,
            "batch": self.batch,
            "alpha": self.alpha,
            "beta": self.beta,
            "scale_a_kind": SCALES.index(self.scale_a),
            "scale_b_kind": SCALES.index(self.scale_b),
            "parts": len(self.parts) or 1,
            "b_columns": operands["b"].shape[2],
            **LATER_PART_FIELDS,
            **block_fields(self.operands),
        }
        for _, name in _MATRICES:
            found.update(zip(_STRIDE_FIELDS[name], operands[name].used_strides(), strict=True))
            found[f"{name}_align"] = operands[name].align
        for name, columns in zip(PARTS[1:], self.parts[1:], strict=False):
            found.update(zip(_STRIDE_FIELDS[name], operands[name].used_strides(), strict=True))
            found[f"{name}_columns"] = columns
        return found

    def _stride_fields(self, name: str, strides: Sequence[int]) -> Fields:
        return {f"{name}_stride_{axis}": stride for axis, stride in zip(("batch", "m", "n"), strides, strict=True)}

    def _dense_operand(self, kind: str) -> tuple[int, ...]:
        vectors = {"column": (0, 0, 1), "row": (0, 1, 0)}
        return vectors.get(kind) or _dense((self.batch, self.m, self.out_n), self.layout[2])

    def _defaults(self) -> dict[str, Any]:
        values, defaults, matrices = vars(self), {}, self._matrices() if self.weight else self.operands
        for (letter, name), order in zip(_MATRICES, self.layout, strict=True):
            operand = matrices[name]
            lines, length = operand.shape[1:] if order == "r" else operand.shape[:0:-1]
            defaults[f"ld{letter}"] = length * abs(values[f"inc{letter}"])
            defaults[f"stride_{letter}"] = lines * abs(values[f"ld{letter}"])
            defaults[f"align_{letter}"] = max(self.align, ITEMSIZE[operand.dtype])
        return defaults | {"align_b": FULL_ALIGNMENT} if self.weight else defaults


def _dense(shape: Sequence[int], order: str) -> tuple[int, ...]:
    return dense_strides(shape, (0, 1, 2) if order == "r" else (0, 2, 1))
