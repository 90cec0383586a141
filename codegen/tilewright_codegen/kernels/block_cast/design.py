"""The one launch of a quantisation."""

from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.dtypes import ITEMSIZE
from tilewright.operand import FULL_ALIGNMENT
from tilewright.ops.block_scales import SCALE_BLOCK
from tilewright.ops.quantize.problem import LARGEST_CODES, LEAST_MAGNITUDE

from ...contract import Matrix, Need, Request, TileValue
from ...ops.quantize.terms import QuantizeTerms
from ...recipe import Argument, Condition, Solution, all_of, ceil_div, where
from ...support.streaming import streaming_launch

_RUN = 8  # neighbours that a GPU's lane takes


@dataclass(frozen=True)
class CastDesign:
    request: Request
    blocks: int

    @property
    def tile(self) -> Mapping[str, TileValue]:
        return {"blocks": self.blocks}

    @property
    def needs(self) -> Mapping[str, Need]:
        return dict.fromkeys(("x", "out"), Need(contiguous=False))

    def solution(self, terms: QuantizeTerms) -> Solution:
        request, (x, out, scales) = self.request, terms
        count = x.rows * scales.columns
        integers = {"k": x.columns, "row_blocks": scales.columns, "blocks": count}
        for each in terms:
            integers |= {f"{each.name}_pitch": each.row_stride, f"{each.name}_step": each.column_stride}
        arguments = (
            Argument("x", "pointer", x.pointer, "const In*"),
            Argument("out", "pointer", out.pointer, "Out*"),
            Argument("scales", "pointer", scales.pointer, "f32*"),
            *(Argument(name, "i64", value) for name, value in integers.items()),
            Argument("takes_runs", "i32", where(all_of(self._takes_runs(x), self._takes_runs(out)), 1, 0)),
        )
        launch = streaming_launch(
            request.target,
            f"block_cast_{request.dtype}_{request.out_dtype}_{self.blocks}",
            "block_cast/kernel.j2",
            arguments,
            tiles=ceil_div(count, self.blocks),
            bytes_moved=x.rows * x.columns * (ITEMSIZE[x.dtype] + 1) + count * ITEMSIZE[scales.dtype],
            when=True,
            threads=self.blocks * SCALE_BLOCK // _RUN,
            request=request,
            blocks=self.blocks,
            block=SCALE_BLOCK,
            run=_RUN if request.target.is_gpu else SCALE_BLOCK,
            load=min(_RUN, FULL_ALIGNMENT // ITEMSIZE[x.dtype]),
            least=LEAST_MAGNITUDE,
            largest=LARGEST_CODES[request.out_dtype],
        )
        return Solution((), (launch,))

    def _takes_runs(self, matrix: Matrix) -> Condition:
        """Whether neighbours in a row move together. A GPU needs them aligned too."""
        holds: Condition = matrix.column_stride == 1
        if self.request.target.is_gpu:
            size = min(_RUN * ITEMSIZE[matrix.dtype], FULL_ALIGNMENT)
            holds = all_of(holds, matrix.align >= size, matrix.row_stride % _RUN == 0)
        return holds
