"""A request as a view and a tile, and the launches that they make of a problem."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tilewright.dtypes import ITEMSIZE
from tilewright.ops.block_scales import SCALE_BLOCK
from tilewright.problems import FULL_ALIGNMENT
from tilewright.weights import CODES

from ...contract import WORKSPACE_ALIGNMENT, Impossible, Matrix, Need, Request, TileValue
from ...epilogue import Epilogue, EpilogueTerms
from ...ops.conv.solution import BIAS_US, adds_bias
from ...recipe import Argument, Kernel, Launch, Pointer, Rule, Signature, Solution, TensorMap, round_up, where
from ...source import render
from ...support import reduce_launch
from ...support.limbs import LIMBS_DEFINITION
from ...support.weight_pairs import weights_source
from .conv_view import conv_view
from .cost import estimate_us
from .fetching import plan_fetch
from .fragments import Fragments
from .gemm_view import GemmView, takes_tma_stores
from .grouped_view import grouped_view
from .product import OperationView, TiledProduct, input_maps, matrix_map, used_if
from .scales import with_block_scales
from .schedule import Schedule, plan_schedule
from .scheduler import Scheduler
from .shortcuts import shortcuts
from .tile import INSTRUCTION_TYPES, SUM_BYTES, Tile
from .tile_choice import derive_tile
from .weight_view import WeightView

_TARGET = "sm_90a"
_MAP_TYPE = "const __grid_constant__ TensorMap"


def derive_design(request: Request) -> "HopperDesign":
    if _TARGET not in request.target.lineage:
        raise Impossible("the family lacks the target", f"hopper is for {_TARGET}, not for {request.target.name}")
    _check_types(request)
    view, sliced = _VIEWS[request.op](request), request.tile.get("sliced", False)
    if sliced and not view.can_slice:
        message = f"besides a dense GEMM only backward_weight can be sliced, not {request.direction}"
        raise Impossible("the direction cannot be sliced", message, ("sliced",))
    asked = Epilogue.of(request)
    stored = Epilogue(request.dtype, asked.sum_type) if sliced else view.epilogue(asked)
    code = CODES.get(request.weight)
    tile = derive_tile(request.tile, stored, request.target, view.k_major, is_cramped=view.is_cramped, code=code)
    return HopperDesign(request, view, view.adapted(tile), sliced)


def _check_types(request: Request) -> None:
    if "group" in request.tile and not request.weight:
        raise Impossible("a group needs a weight", "group is for quantised weights; give `weights` too", ("group",))
    if request.weight and ITEMSIZE[request.dtype] != 2:
        raise Impossible("no weights for the type", f"hopper widens a weight to f16 or bf16, not to {request.dtype}")
    if not request.tile.get("limbs"):
        if request.arithmetic not in INSTRUCTION_TYPES:
            advice = ". Add `precision: tf32`, or `limbs: true` to the tile" * (request.dtype == "f32")
            message = f"wgmma takes {', '.join(INSTRUCTION_TYPES)}, not {request.dtype}{advice}"
            raise Impossible("the family lacks the type", message)
    elif request.arithmetic != "f32":
        raise Impossible("no limbs for the type", f"limbs are for f32, not for {request.arithmetic}", ("limbs",))
    elif not request.repack:
        raise Impossible("limbs need a copy", "one operand is split into limbs by a copy; add `repack: true`")
    elif request.form and request.form.gating:
        raise Impossible("no gate with limbs", "hopper takes no gate with limbs; block_mma does")


def _gemm_view(request: Request) -> OperationView:
    layout, gating = request.layout[:2], request.form.gating if request.form else None
    if request.weight:
        return WeightView(request.dtype, layout, gating)
    if ITEMSIZE[request.dtype] != 2 and layout != "rc" and not request.tile.get("limbs"):
        message = (
            f"wgmma takes {request.arithmetic} only where k is contiguous, not in layout {request.layout}. "
            "Layout rcr with `repack: true` takes every layout"
        )
        raise Impossible("the type must be contiguous in k", message)
    return GemmView(request.dtype, layout, gating)


_VIEWS: dict[str, Callable[[Request], OperationView]] = {
    "gemm": _gemm_view,
    "conv": conv_view,
    "grouped_gemm": grouped_view,
}


def _feed_maps(product: TiledProduct, tile: Tile, schedule: Schedule) -> dict[str, TensorMap]:
    maps: dict[str, TensorMap] = {}
    for feed in tile.feeds:
        if feed.operand is tile.a:
            maps |= input_maps(product.a, feed, product.m, schedule.cluster_n)
        else:
            source = product.up if product.up and feed.turn else product.b
            maps |= input_maps(source, feed, product.n // 2 if product.up else product.n, schedule.cluster_m)
    return maps


@dataclass(frozen=True)
class HopperDesign:
    request: Request
    view: OperationView
    shape: Tile
    sliced: bool

    @property
    def tile(self) -> Mapping[str, TileValue]:
        keys = ("m", "n", "k", "swap", "consumers", "pingpong", "stages", "resident", "threads")
        bias = {"bias": True} if adds_bias(self.request) else {}
        scales = {"scales": "block"} if self.shape.has_block_scales else {}
        limbs = {"limbs": True} if self.shape.has_limbs else {}
        group = {"group": self.shape.group} if self.shape.code else {}
        return {key: getattr(self.shape, key) for key in keys} | {"sliced": self.sliced} | bias | scales | limbs | group

    @property
    def needs(self) -> Mapping[str, Need]:
        return self.view.needs(self.shape)

    @property
    def has_epilogue(self) -> bool:
        return self.view.has_epilogue and not self.sliced

    @property
    def strip_rows(self) -> int | None:
        return self.shape.m if self.shape.in_strips else None

    @property
    def gathers(self) -> bool:
        return self.shape.gathers

    def solution(self, terms: Any) -> Solution:
        product = self.view.product(terms, self.shape)
        if self.shape.has_block_scales:
            product = with_block_scales(product, terms)
        schedule = plan_schedule(product, self.shape, sliced=self.sliced)
        rules, used = [*product.rules, *schedule.rules], product.workspace_bytes
        if self.sliced:
            rules.append(Rule(product.batch == 1, "it slices k of one product, not of {batch}", batch=product.batch))
            used = round_up(used, WORKSPACE_ALIGNMENT)
            launches = self._sliced_launches(product, schedule, terms.workspace.plus(used))
            used += schedule.slices * product.m * product.n * SUM_BYTES
        else:
            launches = [self._launch(product, schedule)]
        launches = [*product.before, *launches, *product.after]
        return Solution(tuple(rules), tuple(launches), used, schedule.parameters, len(product.before))

    def _sliced_launches(self, product: TiledProduct, schedule: Schedule, workspace: Pointer) -> list[Launch]:
        """Each slice is a batch of its own in the workspace."""
        m, n, slices = product.m, product.n, schedule.slices
        partials = Matrix("workspace", workspace, self.shape.epilogue.out_dtype, m, n, n, 1, m * n, FULL_ALIGNMENT)
        stored = replace(
            product, batch=slices, out=partials, tma_out=takes_tma_stores(partials), epilogue=EpilogueTerms()
        )
        epilogue, target = Epilogue.of(self.request), self.request.target
        add = reduce_launch(
            target, epilogue, product.epilogue, product.out, workspace, batch=1, splits=slices, when=True
        )
        return [self._launch(stored, schedule), add]

    def _launch(self, product: TiledProduct, schedule: Schedule) -> Launch:
        tile, out = self.shape, product.out
        fetch, maps = plan_fetch(product, tile), _feed_maps(product, tile, schedule)
        maps |= {"fetched_map": fetch.tensor_map} if fetch else {}
        maps |= {"out_map": matrix_map(out, product.batch, tile.staging, tile.staging.lines), **product.own_maps}
        maps["out_map"] = used_if(product.tma_out, maps["out_map"])
        arguments = (
            *product.head_start,
            *(Argument(name, "tensor_map", value, _MAP_TYPE) for name, value in maps.items()),
            Argument("out", "pointer", out.pointer, "Out*"),
            Argument("out_stride_batch", "i64", out.batch_stride),
            Argument("out_stride_row", "i64", out.row_stride),
            Argument("out_stride_col", "i64", out.column_stride),
            Argument("m", "i32", product.m),
            Argument("n", "i32", product.n),
            Argument("tma_out", "i32", where(product.tma_out, 1, 0)),
            *schedule.arguments,
            *product.arguments,
            *(fetch.arguments if fetch else ()),
            *(tile.epilogue.arguments(product.epilogue) if self.has_epilogue else ()),
        )
        features = {"reads_parts": bool(product.b.later_parts), "has_head_start": bool(product.head_start)}
        return Launch(
            Kernel(self._symbol, partial(self._render, schedule.scheduler, features)),
            arguments,
            grid=schedule.grid,
            block=(tile.threads, 1, 1),
            cluster=(schedule.cluster_m, schedule.cluster_n, schedule.split),
            shared_bytes=schedule.shared_bytes,
            attributes={"dependent_launch": schedule.starts_early},
            cost=estimate_us(product, tile, schedule, fetch, sliced=self.sliced) + BIAS_US * adds_bias(self.request),
        )

    @property
    def _symbol(self) -> str:
        tile = self.shape
        flags = {"swap": tile.swap, "pingpong": tile.pingpong, "sliced": self.sliced, "gather": tile.gathers}
        flags |= {"scaled": tile.has_block_scales, "limbs": tile.has_limbs}
        flags[f"{self.request.weight}_g{tile.group}"] = bool(tile.code)
        return tile.epilogue.symbol(
            f"hopper_{self.view.name}_{tile.arithmetic}_{tile.epilogue.out_dtype}_{tile.m}x{tile.n}x{tile.k}",
            f"c{tile.consumers}r{tile.resident}d{tile.stages}s{tile.slots}",
            *(name for name, chosen in flags.items() if chosen),
        )

    def _render(self, scheduler: Scheduler, features: Mapping[str, bool], signature: Signature) -> str:
        members = [
            f"const TensorMap& {each.name};" if each.type == "tensor_map" else f"{each.declaration};"
            for each in signature.arguments
        ]
        return render(
            "hopper/kernel.j2",
            _TARGET,
            symbol=self._symbol,
            signature=signature,
            members=members,
            design=self,
            view=self.view,
            tile=self.shape,
            e=self.shape.epilogue,
            scheduler=scheduler,
            block=SCALE_BLOCK,
            limbs_definition=LIMBS_DEFINITION,
            weights=self.shape.code and weights_source(self.shape.code, self.request.dtype, self.request.target),
            shortcuts=shortcuts(self.shape.epilogue),
            index=Fragments(self.shape).in_c(),
            **features,
        )
