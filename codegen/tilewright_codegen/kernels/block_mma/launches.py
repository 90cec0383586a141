"""A product as launches: the main one, and those that a split of k needs."""

from dataclasses import dataclass, replace

from tilewright.caching import cached_property
from tilewright.dtypes import DTYPES

from ...epilogue import Epilogue
from ...recipe import (
    BATCH_INVARIANT,
    DETERMINISTIC,
    SHARED_LIMIT,
    UNITS,
    Argument,
    Condition,
    Kernel,
    Launch,
    Parameter,
    Pointer,
    Rule,
    Solution,
    Term,
    Value,
    all_of,
    ceil_div,
    either,
    field,
    minimum,
    negation,
    where,
)
from ...support import reduce_launch, scale_launch
from ...support.scheduler import Scheduler
from ...support.split_k import SPLITS, split_rules
from .cost import CostModel
from .product import BlockProduct
from .tiling import Tiling

_LEAST_SPLIT_DEPTH = 256  # of k, for a split that the model proposes


@dataclass(frozen=True, eq=False)
class Launcher:
    """With `adds_splits`, the kernel can also add up the splits itself, and so reach an output that is no matrix."""

    kernel: Kernel
    tiling: Tiling
    scheduler: Scheduler
    epilogue: Epilogue
    model: CostModel
    product: BlockProduct
    adds_splits: bool
    has_atomics: bool

    def whole_solution(self) -> Solution:
        """One launch, which never splits k."""
        rules = *self.product.rules, *self.scheduler.rules, *self._device_rules()
        return Solution(rules, (self._launch(1, self._steps, Pointer("")),), parameters=self.scheduler.parameters)

    def solution(self) -> Solution:
        product, target = self.product, self.tiling.a.target
        parameters = [*self.scheduler.parameters, Parameter("split_k", self._default_splits(), SPLITS)]
        splits = parameters[-1].term
        rules = [*product.rules, *self.scheduler.rules, *self._split_rules(splits)]
        atomic: Condition = False
        before = []
        if self.has_atomics:
            allowed = self._atomic_rules(splits)
            parameters.append(Parameter("atomic", where(all_of(*(rule.holds for rule in allowed)), 1, 0), (0, 1)))
            atomic = parameters[-1].term != 0
            rules += [rule.unless(negation(atomic)) for rule in allowed]
            before.append(scale_launch(target, product.out, product.epilogue.beta, batch=product.batch, when=atomic))
        rules += self._device_rules()

        reduces = all_of(splits > 1, negation(atomic))
        partials = either(reduces, product.workspace, Pointer(""))
        main = self._launch(splits, ceil_div(self._steps, splits), partials, atomic=atomic)
        after = [self._reduction(splits, all_of(reduces, product.out_is_matrix) if self.adds_splits else reduces)]
        if self.adds_splits:
            gathering = self._launch(1, 0, partials, gathered=splits)
            after.append(replace(gathering, when=reduces & negation(product.out_is_matrix)))
        workspace_bytes = where(reduces, splits * self._sums * self.tiling.shuffle.sum_bytes, 0)
        return Solution(tuple(rules), (*before, main, *after), workspace_bytes, tuple(parameters), main=len(before))

    @cached_property
    def _tiles(self) -> tuple[Value, Value]:
        first, *later = (ceil_div(columns, self.tiling.b.extent) for columns in self.product.parts or [self.product.n])
        return ceil_div(self.product.m, self.tiling.a.extent), sum(later, first)

    @cached_property
    def _steps(self) -> Value:
        return ceil_div(self.product.k, self.tiling.a.depth)

    @cached_property
    def _sums(self) -> Value:
        return self.product.m * self.product.n * self.product.batch

    @cached_property
    def _least_splits(self) -> Value:
        """The fewest in which no integer sum can overflow."""
        most_terms = DTYPES[self.epilogue.dtype].most_terms
        if not most_terms:
            return 1
        return where(field("long_sums"), ceil_div(self._steps, most_terms // self.tiling.a.depth), 1)

    def _device_rules(self) -> list[Rule]:
        if self.tiling.a.target.kind != "cuda":
            return []
        size = self.tiling.shared_bytes
        sentence = "it needs {size} bytes of shared memory; the device gives a block {limit}"
        return [Rule(size <= SHARED_LIMIT, sentence, size=size, limit=SHARED_LIMIT)]

    def _launch(
        self, splits: Value, split_steps: Value, partials: Pointer, *, atomic: Condition = False, gathered: Value = 0
    ) -> Launch:
        product, tiling, target = self.product, self.tiling, self.tiling.a.target
        schedule = self.scheduler.schedule(product, *self._tiles, splits)
        arguments = (
            *product.arguments,
            Argument("partials", "pointer", partials, "Sum*"),
            Argument("partial_columns", "i64", product.n),
            Argument("partial_batch_stride", "i64", product.m * product.n),
            Argument("partial_split_stride", "i64", self._sums),
            *schedule.arguments,
            Argument("split_steps", "i32", split_steps),
            *([Argument("atomic", "i32", where(atomic, 1, 0))] if self.has_atomics else []),
            *([Argument("gathered", "i32", gathered)] if self.adds_splits else []),
            *self.epilogue.arguments(product.epilogue),
        )
        return Launch(
            self.kernel,
            arguments,
            grid=schedule.grid,
            block=(tiling.threads, 1, 1),
            shared_bytes=tiling.shared_bytes if target.kind == "cuda" else 0,
            attributes={"dependent_launch": 1} if target.dependent_launch else {},
            cost=self.model.time(product, schedule.busy_blocks, split_steps, splits),
        )

    def _reduction(self, splits: Value, when: Condition) -> Launch:
        target, product = self.tiling.a.target, self.product
        places = product.out, product.workspace
        return reduce_launch(
            target, self.epilogue, product.epilogue, *places, batch=product.batch, splits=splits, when=when
        )

    def _default_splits(self) -> Value:
        """As many as fill the device once, if that beats one block for each tile."""
        product, model, steps, least = self.product, self.model, self._steps, self._least_splits
        tiles = self._tiles[0] * self._tiles[1] * product.batch
        filling = minimum(UNITS * min(model.resident, 2) // tiles, product.k // _LEAST_SPLIT_DEPTH, steps, SPLITS[-1])
        split_time = model.time(product, tiles * filling, ceil_div(steps, filling), filling)
        is_faster = split_time + self._reduction(filling, True).cost < model.time(product, tiles, steps)
        splits: Value = where(
            all_of(filling > least, product.out_is_matrix, ~BATCH_INVARIANT, is_faster), filling, least
        )
        return splits

    def _split_rules(self, splits: Term) -> list[Rule]:
        steps, least = self._steps, self._least_splits
        partial_bytes = splits * self._sums * self.tiling.shuffle.sum_bytes
        # Integer sums are the same however they are split, so the splits that they need break no promise.
        rules = [rule.unless(splits == least) for rule in split_rules(splits, steps, partial_bytes)]
        if isinstance(least, Term):
            sentence = "split_k is {splits}; a sum this long could overflow i32 in fewer than {least} parts"
            rules.insert(0, Rule(splits >= least, sentence, splits=splits, least=least))
        if not self.adds_splits:
            sentence = "split_k is {splits}; the output's strides are not a matrix's"
            rules.append(Rule(self.product.out_is_matrix, sentence, splits=splits).unless(splits == 1))
        return rules

    def _atomic_rules(self, splits: Value) -> list[Rule]:
        terms = self.product.epilogue
        rules = [
            Rule(splits > 1, "atomic adds need split_k above 1"),
            Rule(~DETERMINISTIC, "atomic adds need deterministic=False"),
            Rule(terms.activation == 0, "atomic adds cannot apply an activation"),
        ]
        if self.adds_splits:
            rules.append(Rule(self.product.out_is_matrix, "atomic adds need an output whose strides are a matrix's"))
        if self.epilogue.sum_type == "i32":
            rules.append(Rule(self._least_splits == 1, "atomic adds cannot keep a sum this long exact"))
        if self.epilogue.out_dtype == "i32":
            # Each split is rounded by itself and the adds do not saturate, so only the bare sums are safe.
            is_bare = all_of(terms.alpha == 1, terms.beta == 0, terms.bias_kind == 0, negation(terms.has_scales))
            rules.append(Rule(is_bare, "atomic adds to i32 need alpha 1, beta 0, no scales and no bias"))
        return rules
