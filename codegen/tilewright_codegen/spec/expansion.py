"""Expands specs into named instances, dropping and counting the combinations that cannot be built."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tilewright.dtypes import IEEE, type_pair
from tilewright.ops import OPERATIONS

from ..blueprint import Blueprint
from ..compile.cache import digest
from ..contract import Impossible, Request
from ..epilogue import form_tag
from ..kernels import find_family
from ..targets import Target
from .errors import Mistake, SpecError, add_mistakes
from .reader import Row, Spec, SpecPaths, read_specs, spec_paths
from .remedy import attempt, explain
from .target_names import TargetNames, allowed_targets, resolve_targets, target_names

_MOST_REMEDIES = 50  # the search for one derives hundreds of tiles


@dataclass
class Expansion:
    """The instances that specs give, by name, and for each target the count of dropped combinations by reason."""

    instances: dict[str, Blueprint] = field(default_factory=dict)
    dropped: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    @property
    def counts(self) -> Counter[str]:
        """Instances for each target."""
        return Counter(blueprint.request.target.name for blueprint in self.instances.values())


def check(specs: SpecPaths = None, targets: TargetNames = None) -> Expansion:
    """Validates and expands spec files or folders, by default the shipped ones, for all their targets or for these.

    Raises `SpecError` with every mistake.
    """
    mistakes: list[Mistake] = []
    asked = resolve_targets(target_names(targets))
    return expand(read_specs(spec_paths(specs), mistakes), asked, mistakes)


def spec_targets(spec: Spec, asked: Sequence[Target]) -> list[Target]:
    """Those of the targets asked for that the spec allows; if none are asked for, its own."""
    if not asked:
        return resolve_targets(spec.targets)
    return [target for target in allowed_targets(spec.targets) if target in asked]


def expand(specs: Sequence[Spec], asked: Sequence[Target], earlier: Sequence[Mistake] = ()) -> Expansion:
    """Raises `SpecError` if there were `earlier` mistakes, or if a row gives no instance on any of its targets."""
    expansion, mistakes = Expansion(), list(earlier)
    for spec in specs:
        targets = spec_targets(spec, asked)
        others = [target for target in allowed_targets(spec.targets) if target not in targets]
        for row in spec.rows if targets else ():
            failures = _add_row(expansion, _requests(spec, row, targets))
            if failures and not any(isinstance(attempt(each), Blueprint) for each in _requests(spec, row, others)):
                reason = explain(failures, search=len(mistakes) < _MOST_REMEDIES)
                add_mistakes(mistakes, [Mistake(row.place, reason)])
    if mistakes:
        raise SpecError(mistakes)
    expansion.instances = dict(sorted(expansion.instances.items()))
    return expansion


def _add_row(expansion: Expansion, requests: Iterator[Request]) -> list[tuple[Request, Impossible]]:
    """Adds a row's instances. If it has none, gives its first failure of each kind."""
    failures: dict[str, tuple[Request, Impossible]] = {}
    fruitful = False
    for request in requests:
        outcome = attempt(request)
        if isinstance(outcome, Blueprint):
            expansion.instances.setdefault(instance_name(request), outcome)
            fruitful = True
        else:
            expansion.dropped[request.target.name][outcome.reason] += 1
            failures.setdefault(outcome.reason, (request, outcome))
    return [] if fruitful else list(failures.values())


def _requests(spec: Spec, row: Row, targets: Sequence[Target]) -> Iterator[Request]:
    keys = [key for key in find_family(spec.family).tile_keys if key in row.sweeps]
    axes = spec.dtypes, spec.layouts, spec.specializations, spec.directions, row.repacks, spec.forms, spec.weights
    for target, precision, point in itertools.product(targets, spec.precisions, itertools.product(*axes)):
        dtypes, layout, specialization, direction, repack, form, weight = point
        if form and form.shared_name == "plain" and direction in OPERATIONS[spec.op].activated_directions:
            form = None
        for values in itertools.product(*(row.sweeps[key] for key in keys)):
            tile = dict(zip(keys, values, strict=True))
            yield Request(
                target,
                spec.op,
                spec.family,
                *dtypes,
                layout,
                specialization,
                tile,
                direction,
                repack,
                form=form,
                weight=weight,
                precision=precision,
            )


def requests_for(specs: Sequence[Spec], target: Target) -> Iterator[Request]:
    """Every point of the specs' sweeps on a target, whether or not it can be built."""
    for spec in specs:
        targets = spec_targets(spec, [target])
        for row in spec.rows if targets else ():
            yield from _requests(spec, row, targets)


def instance_name(request: Request) -> str:
    """Holds only what the spec gave, so that it outlasts a change in what the family derives."""
    tile = request.tile
    sizes = ("m", "n", "k") if tile.keys() >= {"m", "n", "k"} else ()
    pinned = [key for key in find_family(request.family).tile_keys if key in tile and key not in sizes]
    usual_output = request.out_dtype == type_pair(request.dtype)[1]
    parts = [
        request.target.name,
        request.op if request.direction == "forward" else f"{request.op}_{request.direction}",
        request.family,
        request.dtype if usual_output else f"{request.dtype}_to_{request.out_dtype}",
        request.layout,
        request.specialization,
        "x".join(str(tile[key]) for key in sizes),
        *(f"{key}={tile[key]}".lower() for key in pinned),
        "repack" if request.repack else "",
        f"precision={request.precision}" if request.precision != IEEE else "",
        f"weight={request.weight}" if request.weight else "",
        f"epilogue={form_tag(request.form)}" if request.form else "",
        f"static={digest(str(request.static))[:10]}" if request.static else "",
    ]
    return ".".join(filter(None, parts))
