"""Small products, whose time is that of fetching the kernel's instructions once. small.j2 has the kernel's side.

So the kernel leaves out all that larger ones need: 64-bit offsets, an order of tiles, parts of B, a split of k, and
loads that run a step ahead.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.dtypes import ITEMSIZE

from ...contract import Impossible, Matrix, Need
from ...ops.gemm.terms import GemmTerms
from ...recipe import BATCH_INVARIANT, Argument, Rule, Solution, Value, all_of, ceil_div, minimum
from .cost import small_time
from .design import FewRowsDesign
from .product import MOST_DENSE_ROWS
from .tiling import OUT_RUN, PIECE

_MOST_STEPS = 2  # each waits for its own loads
_MOST_BLOCKS = 65_535  # along y and z
_MOST_BYTES = 2**31


@dataclass(frozen=True)
class SmallDesign(FewRowsDesign):
    def __post_init__(self) -> None:
        request, tiling = self.request, self.tiling
        if request.op != "gemm" or tiling.code or not tiling.atom or self.epilogue.gating:
            message = "small is for a dense gemm of f16 or bf16 on a matrix instruction, with no gate"
            raise Impossible("the product cannot be small", message, ("small",))
        if tiling.lanes.run > PIECE:
            message = f"small needs an instruction that takes {PIECE} of k from a lane; {request.target.name} has none"
            raise Impossible("the target lacks small tiles", message, ("small",))
        if tiling.waves_n > 1 or tiling.slices > 1:
            depth = tiling.threads // request.target.wave_size * tiling.lanes.k * PIECE
            message = f"in a small tile, all waves divide k and each lane takes {PIECE} of it, so k would be {depth}"
            raise Impossible("the tile cannot be small", message, ("k", "threads", "waves_across", "small"))
        if tiling.m * tiling.n > OUT_RUN * tiling.threads or tiling.turn_rows < tiling.m:
            message = f"in a small tile, each of the {tiling.threads} threads finishes at most {OUT_RUN} outputs"
            raise Impossible("the tile cannot be small", message, ("n", "m", "threads", "small"))

    @property
    def needs(self) -> Mapping[str, Need]:
        return {"a": Need(PIECE), "b": Need(self.tiling.load.elements), "out": Need(self.out_run)}

    @property
    def out_run(self) -> int:
        """As few outputs as a thread can finish, which takes the fewest instructions."""
        return next(run for run in (1, 2, OUT_RUN) if run * self.tiling.threads >= self.tiling.m * self.tiling.n)

    @property
    def thin_rows(self) -> int:
        """It needs rows of out, so it is never turned."""
        return 0

    def solution(self, terms: GemmTerms) -> Solution:
        tiling, b = self.tiling, terms.b.as_rows(self.request.layout[1])
        matrices = {"a": terms.a, "b": b, "out": terms.out}
        grid = ceil_div(terms.n, tiling.n), ceil_div(terms.m, tiling.m), terms.batch
        depth, side = _MOST_STEPS * tiling.k, minimum(terms.m, terms.n)
        rules = (
            Rule(terms.k <= depth, "k is {k}; a small tile takes up to {depth}", k=terms.k, depth=depth),
            Rule(terms.k % PIECE == 0, "k is {k}; it takes multiples of {piece}", k=terms.k, piece=PIECE),
            Rule(terms.n % self.out_run == 0, "n is {n}; it takes multiples of {run}", n=terms.n, run=self.out_run),
            Rule(
                side <= MOST_DENSE_ROWS, "the shorter side is {side}; it takes {most}", side=side, most=MOST_DENSE_ROWS
            ),
            Rule(all_of(*(blocks <= _MOST_BLOCKS for blocks in grid)), "it has too many tiles for a small product"),
            *(_near_rule(each, terms.batch) for each in matrices.values()),
            Rule(~BATCH_INVARIANT, "it does not take every m, as batch_invariant needs"),
            *self._shared_rules(terms),
        )
        arguments = (
            *(
                Argument(name, "pointer", each.pointer, "Out*" if name == "out" else "const In*")
                for name, each in matrices.items()
            ),
            *(
                Argument(name, "i32", size)
                for name, size in {"m": terms.m, "out_columns": terms.n, "k": terms.k}.items()
            ),
            Argument("a_row_stride", "i32", terms.a.row_stride),
            Argument("b_row_stride", "i32", b.row_stride)
            if tiling.along_k
            else Argument("b_row_bytes", "i32", b.row_stride * ITEMSIZE[b.dtype]),
            Argument("out_row_stride", "i32", terms.out.row_stride),
            *(Argument(f"{name}_batch_stride", "i32", each.batch_stride) for name, each in matrices.items()),
        )
        return Solution(rules, (self._launch_of(arguments, terms, grid, small_time(tiling, terms, grid)),))


def _near_rule(matrix: Matrix, batch: Value) -> Rule:
    span = batch * matrix.batch_stride + matrix.rows * matrix.row_stride + matrix.columns
    holds = all_of(matrix.batch_stride >= 0, matrix.row_stride >= 0, span < _MOST_BYTES // ITEMSIZE[matrix.dtype])
    return Rule(holds, "{name} has a negative stride, or spans too much for 32-bit offsets", name=matrix.name)
