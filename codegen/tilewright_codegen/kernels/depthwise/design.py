"""One depthwise instance: its rules, its launches and their cost."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tilewright.dtypes import DTYPES, ITEMSIZE

from ...contract import Need, Request, TileValue
from ...epilogue import Epilogue
from ...ops.conv.solution import BIAS_US, adds_bias, bare_sums_rule
from ...ops.conv.terms import ConvTerms
from ...ops.conv.view import ConvView
from ...recipe import (
    UNITS,
    Argument,
    Kernel,
    Launch,
    Rule,
    Signature,
    Solution,
    Value,
    bit_length,
    ceil_div,
    maximum,
    minimum,
    where,
)
from ...source import render
from ...support import reduce_launch
from ...targets.rates import fitted_rates
from .groups import group_rules, groups_as_columns

_THREADS = 256
_LEAST_STEPS = 8  # for a thread of backward-weight, to pay for adding up the block's sums


@dataclass(frozen=True)
class DepthwiseDesign:
    request: Request
    points: int
    vector: int

    @property
    def sums_exactly(self) -> bool:
        return self._reduces

    @property
    def tile(self) -> Mapping[str, TileValue]:
        bias = {"bias": True} if adds_bias(self.request) else {}
        return {"points": self.points, "vector": self.vector, "threads": _THREADS, **bias}

    @property
    def needs(self) -> Mapping[str, Need]:
        return dict.fromkeys("xwy", Need(contiguous=False))

    def solution(self, terms: ConvTerms) -> Solution:
        gemm = self._view.implicit_gemm(terms)
        vectors = terms.g // self.vector
        # Where groups are neighbours in memory, so are a few lanes; the other lanes run along the pixels.
        across_bits = minimum(bit_length(vectors - 1), where(vectors % 8 == 0, 3, 2))
        across_bits = where(terms.x.group.stride == 1, across_bits, 0)
        group_blocks, down = ceil_div(vectors, 2**across_bits), _THREADS // 2**across_bits
        if self._reduces:
            point_blocks = ceil_div(gemm.n, self.points)
            filling = minimum(ceil_div(2 * UNITS, group_blocks * point_blocks), gemm.k // (down * _LEAST_STEPS))
            layers = maximum(filling, 1)
            if most_terms := DTYPES[self.request.dtype].most_terms:  # no block's sum may overflow
                layers = maximum(layers, ceil_div(gemm.k, most_terms - _THREADS))
            steps = ceil_div(gemm.k, layers * down)
            extra = (Argument("partials", "pointer", terms.workspace, "Sum*"), Argument("steps", "i32", steps))
        else:
            point_blocks, layers, steps = ceil_div(gemm.m, self.points * down), gemm.batch // terms.g, gemm.k
        counts = {"groups": terms.g, "group_blocks": group_blocks, "point_blocks": point_blocks}
        arguments = (
            *gemm.arguments,
            *(Argument(name, "i32", count) for name, count in {**counts, "across_bits": across_bits}.items()),
            *(extra if self._reduces else self._epilogue.arguments(groups_as_columns(terms.epilogue))),
        )
        blocks = group_blocks * point_blocks * layers
        launch = Launch(
            Kernel(self._symbol, self._render),
            arguments,
            grid=(blocks, 1, 1),
            block=(_THREADS, 1, 1),
            attributes={"dependent_launch": 1} if self.request.target.dependent_launch else {},
            cost=self._time(terms, blocks, steps) + BIAS_US * adds_bias(self.request),
        )
        rules = (*group_rules(terms, self.vector), *gemm.rules, *([bare_sums_rule()] if self._stores_bare_sums else ()))
        if not self._reduces:
            return Solution(rules, (launch,))
        rules += (Rule(gemm.out_is_matrix, "the taps of out are not evenly spaced"),)
        out = replace(gemm.out, rows=terms.g, row_stride=terms.w.group.stride)
        target, partials = self.request.target, terms.workspace
        reduce = reduce_launch(target, self._epilogue, terms.epilogue, out, partials, batch=1, splits=layers, when=True)
        return Solution(rules, (launch, reduce), workspace_bytes=layers * terms.g * gemm.n * 4)

    def _time(self, terms: ConvTerms, blocks: Value, steps: Value) -> Value:
        """Microseconds: the longer of issuing instructions and moving the bytes."""
        target = self.request.target
        rates = fitted_rates(target, "depthwise")
        instruction = 2e6 * _THREADS * target.units / (rates.peak_share * target.peak["f32"])  # of a whole block
        step = instruction * (30 + 2 * self.vector + self.points * (10 + 2 * self.vector))
        issuing = ceil_div(blocks, UNITS) * (steps * step + instruction * 100 * self.points)
        per_element = ITEMSIZE[self.request.dtype] * 1e6 / (rates.bandwidth_share * target.bandwidth)
        moving = (terms.x.elements + terms.y.elements) * per_element
        slowness = where((terms.x.group.stride == 1) & (terms.g >= 8), rates.side_by_side, 1) if self._reduces else 1
        time: Value = rates.start + maximum(issuing, moving) * slowness
        return time

    @property
    def _reduces(self) -> bool:
        return self.request.direction == "backward_weight"

    @property
    def _stores_bare_sums(self) -> bool:
        return self.request.direction == "backward_data" and not self.request.form and not adds_bias(self.request)

    @property
    def _view(self) -> ConvView:
        return ConvView(self.request.direction, self.request.dtype, self.request.out_dtype, channels_first=False)

    @property
    def _epilogue(self) -> Epilogue:
        return Epilogue.of(self.request)

    @property
    def _symbol(self) -> str:
        request = self.request
        shape = f"p{self.points}_v{self.vector}" + "_bias" * adds_bias(request)
        return self._epilogue.symbol("depthwise", request.direction, request.dtype, request.out_dtype, shape)

    def _render(self, signature: Signature) -> str:
        return render(
            "depthwise/kernel.j2",
            self.request.target.name,
            symbol=self._symbol,
            signature=signature,
            view=self._view,
            epilogue=self._epilogue,
            reduces=self._reduces,
            stores_bare_sums=self._stores_bare_sums,
            points=self.points,
            vector=self.vector,
            threads=_THREADS,
            dependent_launch=self.request.target.dependent_launch,
        )
