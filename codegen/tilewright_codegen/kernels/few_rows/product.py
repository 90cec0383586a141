"""What a kernel needs of its operands, and the arguments through which it finds them."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

from tilewright.dtypes import ITEMSIZE
from tilewright.ops.gemm.problem import PARTS
from tilewright.problems import FULL_ALIGNMENT

from ...contract import Matrix, Need
from ...ops.gemm.terms import GemmTerms
from ...ops.grouped_gemm.terms import GroupedTerms
from ...recipe import Argument, Condition, Rule, Value, all_of, maximum, negation
from ...support.groups import Strips
from ...support.weights import WeightTerms
from .tiling import PIECE, Tiling

#: Past this, a tile that shares B through shared memory is faster than several of these.
MOST_DENSE_ROWS = 64


@dataclass(frozen=True, eq=False)
class Product:
    """`b_bytes` counts each matrix that is read once."""

    terms: GemmTerms
    batch: Value
    strips: Strips | None
    b_bytes: Value
    arguments: tuple[Argument, ...]
    rules: tuple[Rule, ...]

    @property
    def rows(self) -> Value:
        """Of one product, or of a group on average."""
        return self.terms.m / maximum(self.terms.batch, 1) if self.strips else self.terms.m


def needs_of(tiling: Tiling) -> Mapping[str, Need]:
    a = Need(PIECE) if tiling.atom else Need(contiguous=False)
    b = Need(tiling.load.elements, part_multiple=tiling.load.columns)
    return {"a": a, "b": b, "out": Need(contiguous=False)}


def product_of(terms: GemmTerms, tiling: Tiling, gating: str | None) -> Product:
    a, out = terms.a, terms.out
    strides = {"a_row_bytes": a.row_stride, "a_depth_bytes": a.column_stride}
    in_bytes = [Argument(name, "i32", stride * ITEMSIZE[a.dtype]) for name, stride in strides.items()]
    arguments = [
        Argument("a", "pointer", a.pointer, "const In*"),
        Argument("out", "pointer", out.pointer, "Out*"),
        Argument("k", "i32", terms.k),
        Argument("out_columns", "i64", out.columns),
        *([Argument("a_row_stride", "i64", a.row_stride)] if tiling.atom else in_bytes),
        Argument("a_batch_stride", "i64", a.batch_stride),
        Argument("out_row_stride", "i64", out.row_stride),
        Argument("out_column_stride", "i64", out.column_stride),
        Argument("out_batch_stride", "i64", out.batch_stride),
        *(terms.weights.arguments if terms.weights else _dense_arguments(terms, tiling)),
    ]
    rules = _weight_rules(terms, terms.weights, tiling, gating) if terms.weights else []
    matrix_bytes = terms.n * (terms.weights.column_bytes if terms.weights else terms.k * ITEMSIZE[a.dtype])
    if isinstance(terms, GroupedTerms):
        strips = terms.groups.strips
        arguments += [Argument("gather", "pointer", terms.gather, "const i32*")] if terms.gather else []
        return Product(terms, 1, strips, terms.groups.active * matrix_bytes, tuple(arguments), tuple(rules))
    if not terms.weights:
        most = maximum(MOST_DENSE_ROWS, tiling.m)
        sentence = "the product has {rows} rows on its shorter side; it takes {most}"
        rules.append(Rule(terms.m <= most, sentence, rows=terms.m, most=most))
    arguments.append(Argument("m", "i64", terms.m))
    return Product(terms, terms.batch, None, terms.batch * matrix_bytes, tuple(arguments), tuple(rules))


def unaligned_rule(terms: GemmTerms) -> Rule:
    are_aligned = all_of(_is_aligned(terms.a), _is_aligned(terms.b))
    return Rule(negation(are_aligned), "it is only for inputs whose rows do not start on 16 bytes")


def _is_aligned(matrix: Matrix) -> Condition:
    vector = FULL_ALIGNMENT // ITEMSIZE[matrix.dtype]
    by_rows, by_columns = (
        ((each.column_stride == 1) | (each.columns <= 1)) & ((each.row_stride % vector == 0) | (each.rows <= 1))
        for each in (matrix, matrix.transposed())
    )
    return all_of(matrix.align >= FULL_ALIGNMENT, matrix.batch_stride % vector == 0, by_rows | by_columns)


def _dense_arguments(terms: GemmTerms, tiling: Tiling) -> list[Argument]:
    """A gate's halves are two parts, and the second then stands for the third too."""
    parts, found = terms.b_parts, []
    ends = list(accumulate(part.columns for part in parts))
    for index, name in enumerate(PARTS):
        part, end = parts[min(index, len(parts) - 1)], ends[min(index, len(parts) - 1)]
        stride = (
            Argument(f"{name}_stride", "i64", part.column_stride)
            if tiling.along_k
            else Argument(f"{name}_stride", "i32", part.row_stride * ITEMSIZE[part.dtype])
        )
        found += [
            Argument(name, "pointer", part.pointer, "const In*"),
            stride,
            Argument(f"{name}_batch_stride", "i64", part.batch_stride),
            *([Argument(f"{name}_end", "i64", end)] if name != PARTS[-1] else []),
        ]
    return found


def _weight_rules(terms: GemmTerms, weights: WeightTerms, tiling: Tiling, gating: str | None) -> list[Rule]:
    return weights.strand_rules(tiling.load.columns, tiling.group, terms.out.columns if gating == "halves" else None)
