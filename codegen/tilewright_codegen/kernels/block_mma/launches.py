"""A product as launches: the main one, and those that a split of k needs."""

from typing import Any

from tilewright.problems import BIAS_F32

from ...epilogue import Epilogue, EpilogueTerms
from ...recipe import (
    BATCH_INVARIANT,
    DETERMINISTIC,
    SHARED_LIMIT,
    UNITS,
    Argument,
    Kernel,
    Launch,
    Parameter,
    Pointer,
    Rule,
    Solution,
    all_of,
    ceil_div,
    either,
    minimum,
    negation,
    where,
)
from ...support import reduce_launch, scale_launch
from .cost import CostModel
from .product import Product
from .scheduler import DenseScheduler
from .shuffle import SUM_BYTES
from .tiling import Tiling

_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256)
_LEAST_SPLIT_DEPTH = 256  # of k, for a split that the model proposes
_MOST_PARTIAL_BYTES = 2**30


def has_atomics(epilogue: Epilogue) -> bool:
    return epilogue.out_dtype in ("f32", "i32")


def has_dependent_launch(tiling: Tiling) -> bool:
    return tiling.a.target.dependent_launch


def solve(
    kernel: Kernel, tiling: Tiling, scheduler: DenseScheduler, epilogue: Epilogue, model: CostModel, product: Product
) -> Solution:
    target, out, terms, batch = tiling.a.target, product.out, product.epilogue, product.batch
    tiles_m, tiles_n = ceil_div(product.m, tiling.a.extent), ceil_div(product.n, tiling.b.extent)
    tiles, steps = tiles_m * tiles_n * batch, ceil_div(product.k, tiling.a.depth)
    sums = product.m * product.n * batch

    def reduce(splits: Any, when: Any) -> Launch:
        return reduce_launch(target, epilogue, terms, out, product.workspace, batch=batch, splits=splits, when=when)

    # The model splits k as often as fills the device once, if that beats one block for each tile.
    filling = minimum(UNITS * min(model.resident, 2) // tiles, product.k // _LEAST_SPLIT_DEPTH, steps, _SPLITS[-1])
    split_time = model.time(product, tiles * filling, ceil_div(steps, filling), filling) + reduce(filling, True).cost
    pays = all_of(filling > 1, product.out_is_matrix, ~BATCH_INVARIANT, split_time < model.time(product, tiles, steps))
    parameters = [*scheduler.parameters, Parameter("split_k", where(pays, filling, 1), _SPLITS)]
    splits = parameters[-1].term
    rules = [*product.rules, *scheduler.rules, *_split_rules(product, splits, steps, sums)]
    atomic: Any = False
    if has_atomics(epilogue):
        allowed = _atomic_rules(epilogue, terms, splits)
        parameters.append(Parameter("atomic", where(all_of(*(rule.holds for rule in allowed)), 1, 0), (0, 1)))
        atomic = parameters[-1].term != 0
        rules += [rule.unless(~atomic) for rule in allowed]
    if target.kind == "cuda":
        sentence = "it needs {size} bytes of shared memory; the device gives a block {limit}"
        rules.append(Rule(tiling.shared_bytes <= SHARED_LIMIT, sentence, size=tiling.shared_bytes, limit=SHARED_LIMIT))

    reduces = all_of(splits > 1, negation(atomic))
    schedule, split_steps = scheduler.schedule(tiles_m, tiles_n, batch, splits), ceil_div(steps, splits)
    arguments = [
        *product.arguments,
        Argument("partials", "pointer", either(reduces, product.workspace, Pointer("")), "Sum*"),
        Argument("partial_columns", "i64", product.n),
        Argument("partial_batch_stride", "i64", product.m * product.n),
        Argument("partial_split_stride", "i64", sums),
        *schedule.arguments,
        Argument("split_steps", "i32", split_steps),
        *([Argument("atomic", "i32", where(atomic, 1, 0))] if has_atomics(epilogue) else []),
        *epilogue.arguments(terms),
    ]
    main = Launch(
        kernel,
        tuple(arguments),
        grid=schedule.grid,
        block=(tiling.threads, 1, 1),
        shared_bytes=tiling.shared_bytes if target.kind == "cuda" else 0,
        attributes={"dependent_launch": 1} if has_dependent_launch(tiling) else {},
        cost=model.time(product, schedule.blocks, split_steps, splits),
    )
    before = [scale_launch(target, out, terms.beta, batch=batch, when=atomic)] if has_atomics(epilogue) else []
    launches, workspace_bytes = (*before, main, reduce(splits, reduces)), where(reduces, splits * sums * SUM_BYTES, 0)
    return Solution(tuple(rules), launches, workspace_bytes, tuple(parameters), main=len(before))


def _split_rules(product: Product, splits: Any, steps: Any, sums: Any) -> list[Rule]:
    partial_bytes = splits * sums * SUM_BYTES
    rules = [
        Rule((splits > 1) & (splits <= steps), "split_k is {splits}; k has {steps} steps", splits=splits, steps=steps),
        Rule(product.out_is_matrix, "split_k is {splits}; the output's strides are not a matrix's", splits=splits),
        Rule(negation(BATCH_INVARIANT), "split_k is {splits}; a batch-invariant call never splits k", splits=splits),
        Rule(
            partial_bytes <= _MOST_PARTIAL_BYTES,
            "split_k = {splits} makes {size} bytes of partial sums; the limit is {limit}",
            splits=splits,
            size=partial_bytes,
            limit=_MOST_PARTIAL_BYTES,
        ),
    ]
    return [rule.unless(splits == 1) for rule in rules]


def _atomic_rules(epilogue: Epilogue, terms: EpilogueTerms, splits: Any) -> list[Rule]:
    rules = [
        Rule(splits > 1, "atomic adds need split_k above 1"),
        Rule(negation(DETERMINISTIC), "atomic adds need deterministic=False"),
        Rule(terms.activation == 0, "atomic adds cannot apply an activation"),
    ]
    if epilogue.out_dtype == "i32":
        # Each split is rounded by itself and the adds do not saturate, so nothing may scale the sums.
        whole = all_of(terms.alpha == 1, (terms.beta == 0) | (terms.beta == 1), terms.bias_kind != BIAS_F32)
        sentence = "atomic adds to i32 need alpha 1, beta 0 or 1, no scales and no f32 bias"
        rules.append(Rule(whole & negation(terms.has_scales), sentence))
    return rules
