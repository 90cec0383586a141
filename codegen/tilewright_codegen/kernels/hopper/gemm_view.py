"""Dense matrices as the operands of the kernel."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from tilewright.dtypes import ITEMSIZE

from ...contract import Matrix, Need
from ...epilogue import Epilogue
from ...ops.gemm.terms import GemmTerms
from ...recipe import Argument, Condition, Rule, TensorMap, Value, all_of, ceil_div, either, maximum, where
from .head_start import head_start
from .panels import Operand
from .product import TMA_ALIGNMENT, Source, TiledProduct, input_need, matrix_source, strides_rule, used_if
from .tile import Tile

_STREAMING_ROWS = 128
# The upper halves of L2's policies, in the encoding that CUTLASS passes to TMA on sm_90.
_EVICT_NORMAL, _EVICT_FIRST = 0x10000000, 0x12F00000


@dataclass(frozen=True)
class GemmView:
    """`layout` is that of A and B as the kernel reads them, and `gating` the request's."""

    dtype: str
    layout: str
    gating: str | None = None
    template = "hopper/gemm.j2"
    has_epilogue = True
    can_slice = True
    is_cramped = False

    @property
    def name(self) -> str:
        return f"gemm_{self.layout}"

    @property
    def k_major(self) -> tuple[bool, bool]:
        return self.layout[0] == "r", self.layout[1] == "c"

    def epilogue(self, asked: Epilogue) -> Epilogue:
        """Where a column of B is a line, TMA takes pairs apart as it loads, and the kernel of halves serves them."""
        if asked.form and asked.gating == "pairs" and self.k_major[1]:
            return replace(asked, form=replace(asked.form, gating="halves"))
        return asked

    def adapted(self, tile: Tile) -> Tile:
        return tile

    def needs(self, tile: Tile) -> Mapping[str, Need]:
        a, b = (input_need(operand, _reachable) for operand in (tile.a, tile.b))
        in_parts = b if tile.epilogue.gating == "halves" else replace(b, part_multiple=tile.n)
        return {"a": a, "b": in_parts, "out": Need(contiguous=False)}

    def product(self, terms: GemmTerms, tile: Tile) -> TiledProduct:
        with_b = self._with_halves if tile.epilogue.gating == "halves" else self._with_parts
        return (self._with_one_b if tile.b.limbs > 1 else with_b)(self._without_b(terms, tile), terms, tile)

    def _without_b(self, terms: GemmTerms, tile: Tile) -> TiledProduct:
        """All but the arguments through which the kernel finds B."""
        empty = terms.k == 0
        a, streams_b = source_of(terms, terms.a, self.layout[0], tile.a), self._streams_b(terms, tile)
        return TiledProduct(
            terms.m,
            terms.n,
            maximum(ceil_div(terms.k, tile.k), 1),
            terms.batch,
            a,
            source_of(terms, terms.b, self.layout[1], tile.b),
            terms.out,
            takes_tma_stores(terms.out),
            terms.epilogue,
            arguments=(
                Argument("k_origin", "u32", where(empty, tile.k, 0)),
                batched_argument("a", terms.a),
                *([] if tile.code else [Argument("b_policy", "u32", where(streams_b, _EVICT_FIRST, _EVICT_NORMAL))]),
            ),
            workspace_bytes=where(empty, TMA_ALIGNMENT, 0),
            depth=terms.k if tile.can_skip_parts else None,
            head_start=() if tile.converts else head_start(terms, tile, streams_b),
        )

    def _streams_b(self, terms: GemmTerms, tile: Tile) -> Condition:
        """Whether B is read about once. It would then only push what is wanted again out of L2, such as code."""
        return all_of(terms.m <= min(2 * tile.m, _STREAMING_ROWS), (terms.batch == 1) | (terms.b.batch_stride != 0))

    def _with_one_b(self, product: TiledProduct, terms: GemmTerms, tile: Tile) -> TiledProduct:
        return replace(product, arguments=(*product.arguments, batched_argument("b", terms.b)))

    def _with_halves(self, product: TiledProduct, terms: GemmTerms, tile: Tile) -> TiledProduct:
        if self.gating == "pairs":
            gate = replace(terms.b, columns=terms.out.columns, column_stride=2 * terms.b.column_stride)
            up = replace(gate, pointer=gate.pointer.plus(terms.b.column_stride * ITEMSIZE[self.dtype]))
            product = replace(
                product, epilogue=replace(terms.epilogue, first_up=1), rules=_reachable(gate.transposed())
            )
        else:
            gate, up = terms.b_parts
        gates, ups = (source_of(terms, half, self.layout[1], tile.b) for half in (gate, up))
        step = Argument("gate_step", "i32", 2 if self.gating == "pairs" else 1)
        return replace(
            product,
            b=replace(gates, total_bytes=2 * gates.total_bytes),
            up=ups,
            arguments=(*product.arguments, batched_argument("gate", gate), batched_argument("up", up), step),
        )

    def _with_parts(self, product: TiledProduct, terms: GemmTerms, tile: Tile) -> TiledProduct:
        """Each tile lies in one part, and only the last part has an edge."""
        first, second, *rest = terms.b_parts
        third = rest[0] if rest else replace(second, columns=0)
        order, rules = self.layout[1], []
        if self.gating == "halves":
            sentence = "half of n, {half}, is not a multiple of the tile's {tile}"
            rules.append(Rule(first.columns % tile.n == 0, sentence, half=first.columns, tile=tile.n))

        def map_of(part: Matrix) -> Callable[[Value], TensorMap]:
            return lambda lines: used_if(part.columns > 0, source_of(terms, part, order, tile.b).tensor_map(lines))

        last = either(third.columns > 0, third, either(second.columns > 0, second, first))
        b = replace(
            product.b,
            total_bytes=source_of(terms, replace(first, columns=terms.n), order, tile.b).total_bytes,
            later_parts={"second": map_of(second), "third": map_of(third)},
            last_part=source_of(terms, last, order, tile.b).tensor_map,
        )
        bits = [where(part.batch_stride == 0, 0, 2**at) for at, part in enumerate((first, second, third))]
        arguments = (
            Argument("b_batched", "i32", bits[0] + bits[1] + bits[2]),
            Argument("b_second_col", "i32", first.columns),
            Argument("b_third_col", "i32", first.columns + second.columns),
        )
        return replace(product, b=b, arguments=(*product.arguments, *arguments), rules=rules)


def source_of(terms: GemmTerms, matrix: Matrix, order: str, operand: Operand) -> Source:
    # An empty operand may have no address. Its map points anywhere, and the one step reads past its edge.
    pointer = either(terms.k == 0, terms.workspace, matrix.pointer)
    return matrix_source(replace(matrix.as_rows(order), pointer=pointer), terms.batch, operand.panels)


def batched_argument(name: str, matrix: Matrix) -> Argument:
    return Argument(f"{name}_batched", "i32", where(matrix.batch_stride == 0, 0, 1))


def takes_tma_stores(out: Matrix) -> Condition:
    """TMA writes whole 16-byte pieces, so a row must also end on one."""
    vector = TMA_ALIGNMENT // ITEMSIZE[out.dtype]
    whole = (length % vector == 0 for length in (out.columns, out.row_stride, out.batch_stride))
    return all_of(out.column_stride == 1, out.align >= TMA_ALIGNMENT, *whole, _reachable(out)[0].holds)


def _reachable(matrix: Matrix) -> list[Rule]:
    return [strides_rule(matrix.name, matrix.dtype, (matrix.row_stride, matrix.batch_stride))]
