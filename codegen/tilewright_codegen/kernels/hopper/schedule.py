"""How a product's tiles and steps of k are dealt out to clusters of blocks."""

from dataclasses import dataclass

from ...recipe import (
    BATCH_INVARIANT,
    UNITS,
    Argument,
    Parameter,
    Rule,
    Term,
    Value,
    all_of,
    ceil_div,
    floor,
    maximum,
    minimum,
    round_up,
    where,
)
from .clusters import can_share, cluster_rates, clusters_at_once, sharing_parameters
from .product import TiledProduct
from .scheduler import USUAL_BAND, DenseScheduler, Scheduler
from .tile import MAX_CLUSTER, Tile

_INDEX_LIMIT = 2**31 - 2**16  # TMA's coordinates are i32, and a cluster's tiles overhang.
_PREFETCHED_BYTES = 6 * 2**20
_STREAMED_BYTES = 24 * 2**20
_DEEP_STAGES = 6
_AMPLE_STAGES, _AMPLE_RING_BYTES = 8, 2**17  # more of both only make a longer queue at memory


@dataclass(frozen=True, eq=False)
class Schedule:
    """`tiles` counts the work of whole clusters, and `most_steps` are those of the busiest block for one tile."""

    parameters: tuple[Parameter, ...]
    rules: tuple[Rule, ...]
    arguments: tuple[Argument, ...]
    scheduler: Scheduler
    slices: Value
    split: Value
    cluster_m: Value
    cluster_n: Value
    tiles: Value
    most_steps: Value
    waves: Value
    grid: tuple[Value, Value, Value]
    shared_bytes: Value
    starts_early: Value

    @property
    def cluster_size(self) -> Value:
        return self.cluster_m * self.cluster_n * self.split


def plan_schedule(product: TiledProduct, tile: Tile, *, sliced: bool) -> Schedule:
    if product.scheduler:
        return _grouped_schedule(product, tile, product.scheduler)
    rows, columns = ceil_div(product.m, tile.m), ceil_div(product.n, tile.n)
    parameters = _parameters(product, tile, rows, columns, sliced=sliced)
    chosen = {parameter.name: parameter.term for parameter in parameters}
    slices, split = chosen.get("slices", 1), chosen["split_k"]
    cluster_m, cluster_n = chosen["cluster_m"], chosen["cluster_n"]

    size = cluster_m * cluster_n * split
    scheduler = DenseScheduler(
        ceil_div(rows, cluster_m),
        ceil_div(columns, cluster_n),
        batches=slices if sliced else product.batch,
        band_rows=ceil_div(chosen["block_order"], cluster_m),
    )
    tiles = scheduler.tiles
    steps = ceil_div(product.steps, split * slices)
    at_once = clusters_at_once(size, tile)
    # A block that splits k gives its stages up to the others' sums, so it takes one tile only.
    clusters = where(split > 1, tiles, minimum(tiles, at_once))
    # A short kernel asks for less shared memory, which lets the next one start beside it.
    stages = minimum(tile.stages, maximum(steps * ceil_div(tiles, clusters), 2))
    rounds = ceil_div(tile.chunks, split)
    landing_bytes = rounds * (split - 1) * tile.chunk_sum_bytes
    # Sums that land behind the stages need not wait for them to be free, which repays giving some stages up.
    spare_bytes = tile.stages * tile.stage_bytes - tile.consumers * landing_bytes
    ample = max(_AMPLE_STAGES, _AMPLE_RING_BYTES // tile.stage_bytes)
    beside_landing = minimum(spare_bytes // tile.stage_bytes, ample)
    lands_behind = all_of(split > 1, beside_landing >= minimum(stages, _DEEP_STAGES))
    stages = where(lands_behind, minimum(stages, beside_landing), stages)
    landing_offset = where(lands_behind, stages * tile.stage_bytes, 0)
    read_bytes, blocks = product.a.total_bytes + product.b.total_bytes, clusters * size
    # Started early, these would crowd onto the units that the previous kernel leaves idle, and share their bandwidth.
    crowds = all_of(read_bytes > _STREAMED_BYTES, 2 * blocks > UNITS, 3 * blocks <= 2 * UNITS, tile.resident == 1)
    arguments = {
        "steps": product.steps // (split * slices),
        "longer_shares": product.steps % (split * slices),
        "prefetch_steps": where(read_bytes <= _PREFETCHED_BYTES, steps, minimum(steps, tile.prefetch_steps)),
        "stages": stages,
        "cluster_m": cluster_m,
        "landing_offset": landing_offset,
        "landing_bytes": landing_bytes,
        "missing_chunks": rounds * split - tile.chunks,
    }
    if product.depth is not None:  # The last share needs a whole step, which starts its sums.
        last_k = round_up(product.depth, tile.instruction_k) - tile.k
        arguments["last_k"] = where(arguments["steps"] > 1, last_k, _INDEX_LIMIT)
    return Schedule(
        parameters,
        _rules(product, tile, chosen, tiles),
        (*(Argument(name, "u32", value) for name, value in arguments.items()), *scheduler.arguments),
        scheduler,
        slices,
        split,
        cluster_m,
        cluster_n,
        tiles,
        steps,
        waves=ceil_div(tiles, at_once),
        grid=(clusters * cluster_m, cluster_n, split),
        shared_bytes=tile.ring_offset
        + maximum(stages * tile.stage_bytes, landing_offset + tile.consumers * landing_bytes),
        starts_early=where(crowds, 0, 1),
    )


def _grouped_schedule(product: TiledProduct, tile: Tile, scheduler: Scheduler) -> Schedule:
    """No clusters: neighbouring tiles may belong to different groups. `tiles` and `waves` are estimates."""
    at_once, tiles = UNITS * tile.resident, scheduler.expected_tiles
    steps = [Argument("steps", "u32", product.steps)] if tile.in_strips else []
    largest = maximum(product.m, product.n, (product.steps + 1) * tile.k)
    return Schedule(
        parameters=(),
        rules=_index_rules(largest, scheduler.tiles),
        arguments=(*steps, Argument("stages", "u32", tile.stages), *scheduler.arguments),
        scheduler=scheduler,
        slices=1,
        split=1,
        cluster_m=1,
        cluster_n=1,
        tiles=tiles,
        most_steps=product.steps,
        waves=maximum(tiles / at_once + 0.5, 1),
        grid=(minimum(scheduler.tiles, at_once), 1, 1),
        shared_bytes=tile.ring_offset + tile.stages * tile.stage_bytes,
        starts_early=1,
    )


def _index_rules(largest: Value, tiles: Value) -> tuple[Rule, Rule]:
    return (
        Rule(largest < _INDEX_LIMIT, "a size of {size} is past TMA's 32-bit coordinates", size=largest),
        Rule(tiles < _INDEX_LIMIT // MAX_CLUSTER, "{tiles} tiles are too many to count in 32 bits", tiles=tiles),
    )


def _parameters(
    product: TiledProduct, tile: Tile, rows: Value, columns: Value, *, sliced: bool
) -> tuple[Parameter, ...]:
    """The defaults follow measurements; the tuner tries the rest."""
    count = rows * (columns * product.batch)
    room = UNITS * tile.resident / count  # Blocks that the device has for each tile.
    split = Parameter("split_k", 1 if sliced else _default_split(product, tile, room), (1, 2, 3, 4, 6, 8))

    slices = maximum(minimum(floor(room), where(BATCH_INVARIANT == 0, product.steps // 4, 1)), 1)
    batches = slices if sliced else product.batch
    cluster_m, cluster_n = sharing_parameters(product, tile, (rows, columns, batches), split.term)
    parameters = (split, cluster_m, cluster_n, Parameter("block_order", USUAL_BAND, (1, 8, 16)))
    if not sliced:
        return parameters
    return (*parameters, Parameter("slices", slices, (2, 4, 8, 16, 32, 64, 128)))


def _default_split(product: TiledProduct, tile: Tile, room: Value) -> Value:
    """As many blocks as run at once, while each keeps enough of k to pay for exchanging the sums."""
    depth_bytes = 512 + 8 * min(tile.m, tile.n)
    allowed = where(all_of(product.can_split, BATCH_INVARIANT == 0), tile.max_split, 0)
    worthwhile = minimum(product.steps // max(depth_bytes / tile.depth_bytes, 1), allowed)
    rates = cluster_rates(tile)
    fitting = maximum(minimum(room, 2), minimum(room * rates.split_share_4, 4), room * rates.split_share_8)
    return maximum(floor(minimum(fitting, worthwhile)), 1)


def _rules(product: TiledProduct, tile: Tile, chosen: dict[str, Term], tiles: Value) -> tuple[Rule, ...]:
    split, slices = chosen["split_k"], chosen.get("slices", 1)
    cluster_m, cluster_n = chosen["cluster_m"], chosen["cluster_n"]
    most = maximum(where(product.can_split, tile.max_split, 0), 1)
    largest = maximum(maximum(product.m, product.n), (product.steps + slices * split) * tile.k)
    return (
        *_index_rules(largest, tiles),
        Rule(split <= most, "split_k is {split}; it takes 1 to {most}", split=split, most=most),
        Rule(
            slices * split <= product.steps,
            "{steps} steps of k cannot be cut into {parts} parts",
            steps=product.steps,
            parts=slices * split,
        ),
        Rule((BATCH_INVARIANT == 0) | (split * slices == 1), "batch_invariant allows no split of k"),
        *(
            Rule(
                (4 % blocks == 0) & can_share(blocks, operand, tile),
                "{name} is {blocks}, but blocks cannot share a quantised weight"
                if tile.code and operand is tile.b
                else "{name} is {blocks}, but 1, 2 or 4 blocks must share {lines} lines in groups of 8",
                name=name,
                blocks=blocks,
                lines=operand.box_lines,
            )
            for name, blocks, operand in (
                ("cluster_m", cluster_m, tile.b),
                ("cluster_n", cluster_n, tile.a),
            )
        ),
        Rule(cluster_m * cluster_n * split <= MAX_CLUSTER, "a cluster has at most {most} blocks", most=MAX_CLUSTER),
    )
