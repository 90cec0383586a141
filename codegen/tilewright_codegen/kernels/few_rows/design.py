"""One instance: its kernel, and the launches that it makes of a problem."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...contract import Need, Request, TileValue
from ...epilogue import Epilogue
from ...ops.gemm.terms import GemmTerms
from ...recipe import (
    BATCH_INVARIANT,
    SHARED_LIMIT,
    UNITS,
    Argument,
    Kernel,
    Launch,
    Parameter,
    Pointer,
    Rule,
    Signature,
    Solution,
    Value,
    all_of,
    ceil_div,
    either,
    maximum,
    minimum,
    where,
)
from ...source import render
from ...support import reduce_launch
from ...support.scheduler import DenseScheduler, Scheduler, StripScheduler
from ...support.split_k import SPLITS, split_rules
from ...support.weight_pairs import weights_source
from .cost import CostModel
from .product import Product, needs_of, product_of, unaligned_rule
from .tiling import OUT_RUN, SUM_BYTES, Tiling

_FULL_THREADS = 512  # on a unit: enough to keep its share of memory busy, and each may have 128 registers


@dataclass(frozen=True)
class FewRowsDesign:
    request: Request
    tiling: Tiling

    @property
    def tile(self) -> Mapping[str, TileValue]:
        tiling = self.tiling
        dense = {"vector": tiling.load.elements, "only_unaligned": self.request.tile.get("only_unaligned", False)}
        dense |= {"small": True} if self.is_small else {}
        own = {"group": tiling.group} if tiling.code else dense
        sizes = {"m": tiling.m, "n": tiling.n, "k": tiling.k, "threads": tiling.threads}
        atom = tiling.atom.shape if tiling.atom else "fma"
        return {**sizes, "waves_across": tiling.waves_n, **own, "atom": atom}

    @property
    def needs(self) -> Mapping[str, Need]:
        return needs_of(self.tiling)

    @property
    def thin_rows(self) -> int:
        return self.tiling.m

    @property
    def strip_rows(self) -> int:
        return self.tiling.m

    @property
    def gathers(self) -> bool:
        return self.request.gathers

    @property
    def is_small(self) -> bool:
        return bool(self.request.tile.get("small"))

    @property
    def out_run(self) -> int:
        return OUT_RUN

    @property
    def is_grouped(self) -> bool:
        return self.request.op == "grouped_gemm"

    @property
    def epilogue(self) -> Epilogue:
        return Epilogue.of(self.request)

    @property
    def scheduler(self) -> Scheduler:
        return (StripScheduler if self.is_grouped else DenseScheduler)(self.request.target)

    def solution(self, terms: GemmTerms) -> Solution:
        product = product_of(terms, self.tiling, self.epilogue.gating)
        rules = (*product.rules, *self.scheduler.rules, *self._shared_rules(terms))
        parameters = self.scheduler.parameters
        if product.strips:
            tiles = product.strips.most * ceil_div(terms.n, self.tiling.n)
            rule = Rule(tiles < 2**31, "the groups may have {tiles} tiles, too many for 32-bit indices", tiles=tiles)
            return Solution((*rules, rule), (self._launch(product, 1),), parameters=parameters)
        split_k = Parameter("split_k", self._default_splits(product), SPLITS)
        splits, partial_bytes = split_k.term, split_k.term * terms.batch * terms.m * terms.n * SUM_BYTES
        splitting = (rule.unless(splits == 1) for rule in split_rules(splits, self._steps(product), partial_bytes))
        launches = self._launch(product, splits), self._reduction(product, splits)
        return Solution((*rules, *splitting), launches, where(splits > 1, partial_bytes, 0), (*parameters, split_k))

    def _shared_rules(self, terms: GemmTerms) -> list[Rule]:
        """Those that small tiles have too."""
        rules = [unaligned_rule(terms)] if self.request.tile.get("only_unaligned") else []
        if self.request.target.kind != "cuda":
            return rules
        size = self.tiling.shared_bytes
        sentence = "it needs {size} bytes of shared memory; the device gives a block {limit}"
        return [Rule(size <= SHARED_LIMIT, sentence, size=size, limit=SHARED_LIMIT), *rules]

    def _steps(self, product: Product) -> Value:
        return ceil_div(product.terms.k, self.tiling.k)

    def _tiles(self, product: Product) -> tuple[Value, Value]:
        return ceil_div(product.terms.m, self.tiling.m), ceil_div(product.terms.n, self.tiling.n)

    def _launch(self, product: Product, splits: Value) -> Launch:
        tiling, terms = self.tiling, product.terms
        schedule = self.scheduler.schedule(product, *self._tiles(product), splits)
        steps = ceil_div(self._steps(product), splits)
        splitting = (
            Argument("partials", "pointer", either(splits > 1, terms.workspace, Pointer("")), "Sum*"),
            Argument("partial_rows", "i64", terms.batch * terms.m),
            Argument("split_depth", "u32", steps * tiling.k),
        )
        arguments = *product.arguments, *schedule.arguments, *(() if self.is_grouped else splitting)
        cost = CostModel(tiling).time(product, schedule.busy_blocks, steps, splits)
        return self._launch_of(arguments, terms, schedule.grid, cost)

    def _launch_of(
        self, arguments: Sequence[Argument], terms: GemmTerms, grid: tuple[Value, Value, Value], cost: Value
    ) -> Launch:
        tiling, target = self.tiling, self.request.target
        return Launch(
            Kernel(self._symbol, self._render),
            (*arguments, *self.epilogue.arguments(terms.epilogue)),
            grid=grid,
            block=(tiling.threads, 1, 1),
            shared_bytes=tiling.shared_bytes if target.kind == "cuda" else 0,
            attributes={"dependent_launch": 1} if target.dependent_launch else {},
            cost=cost,
        )

    def _reduction(self, product: Product, splits: Value) -> Launch:
        terms = product.terms
        places = terms.epilogue, terms.out, terms.workspace
        return reduce_launch(
            self.request.target, self.epilogue, *places, batch=terms.batch, splits=splits, when=splits > 1
        )

    def _default_splits(self, product: Product) -> Value:
        """The fastest of one block for each tile, one for each unit, and as many as fill the device once."""
        model, steps, (tiles_m, tiles_n) = CostModel(self.tiling), self._steps(product), self._tiles(product)
        tiles = tiles_m * tiles_n * product.batch
        best: Value = 1
        least_time = model.time(product, tiles, steps, 1)
        for on_a_unit in sorted({1, self._occupancy}):
            depth = ceil_div(steps, maximum(minimum(UNITS * on_a_unit // tiles, SPLITS[-1]), 1))
            splits = ceil_div(steps, maximum(depth, 1))
            time = model.time(product, tiles * splits, depth, splits) + self._reduction(product, splits).cost
            best = where(all_of(splits > 1, ~BATCH_INVARIANT, time < least_time), splits, best)
            least_time = minimum(time, least_time)
        return best

    @property
    def _occupancy(self) -> int:
        """The blocks that a unit should have room for."""
        return max(1, min(self.tiling.resident_blocks, _FULL_THREADS // self.tiling.threads))

    @property
    def _symbol(self) -> str:
        request, tiling = self.request, self.tiling
        operation = "gathered" if self.gathers else "small" if self.is_small else request.op
        b = f"{request.weight}_g{tiling.group}" if tiling.code else f"{request.layout}_v{tiling.load.elements}"
        shape = f"{tiling.m}x{tiling.n}x{tiling.k}_w{tiling.waves_n}x{tiling.waves_k}"
        return self.epilogue.symbol("few_rows", operation, request.dtype, request.out_dtype, b, shape)

    def _render(self, signature: Signature) -> str:
        request, target = self.request, self.request.target
        return render(
            "few_rows/kernel.j2",
            target.name,
            symbol=self._symbol,
            signature=signature,
            design=self,
            target=target,
            dtype=request.dtype,
            tiling=self.tiling,
            weights=self.tiling.code and weights_source(self.tiling.code, request.dtype, target),
            epilogue=self.epilogue,
            scheduler=self.scheduler,
            out_run=self.out_run,
            occupancy=self._occupancy if target.kind == "cuda" else 1,  # clang seeks it unasked, and would only spill
        )
