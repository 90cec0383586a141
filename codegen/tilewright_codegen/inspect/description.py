"""Gathers what `show` says of one instance."""

import math
import re
import warnings
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from tilewright import Library, LibraryError, Problem, TilewrightWarning, UnservedError, parse_problem
from tilewright.manifest import Instance
from tilewright.select.selector import Choice

from ..compile import Binary, Resources, Toolchain, compile_source
from ..compile.barriers import BarrierError
from ..compile.clang import HipCompiler
from ..emulator import NotEmulated
from ..ops import lowering_of
from ..targets import Target, all_targets, find_target
from .conflicts import bank_conflicts
from .main_loop import MainLoop, find_main_loop

_SAMPLE_STEPS = 8  # of k: more than any pipeline has stages


@dataclass(frozen=True)
class Occupancy:
    """On the target's usual model. `limit` is what runs out first."""

    blocks_per_unit: int
    waves_per_simd: float
    limit: str


@dataclass(frozen=True)
class Description:
    """`occupancy` is None on a CPU, and `bank_conflicts` wherever the kernel is not emulated."""

    instance: Instance
    launch_parameters: dict[str, list[int]]
    rules: list[str]
    resources: Resources | None
    occupancy: Occupancy | None
    main_loop: MainLoop | None
    bank_conflicts: dict[str, int] | None

    def to_json(self) -> dict[str, Any]:
        values = asdict(self)
        del values["instance"]
        if loop := self.main_loop:
            values["main_loop"] = loop.kinds
        values["main_loop_order"] = self.main_loop_order
        return {**self.instance.to_json(), **values}

    @property
    def main_loop_order(self) -> dict[str, str | int] | None:
        """How a GPU kernel's main loop mixes memory work with multiplication."""
        if not (loop := self.main_loop) or not self.occupancy:
            return None
        found: dict[str, str | int] = {
            "order": loop.order,
            "basic_blocks": loop.blocks,
            "longest_memory_run": loop.longest_burst,
        }
        return found | ({"waits_for_all_loads": loop.drains} if find_target(self.instance.target).kind == "hip" else {})


def describe(library: Library, name: str | Instance) -> Description:
    """Compiles the instance's source for its assembly; the cache of the library's build usually has it."""
    instance = library.instance(name)
    if instance.target not in {target.name for target in all_targets()}:
        return _from_the_manifest(library, instance)
    if instance.source is None:
        raise LibraryError(f"{library.manifest.folder} has no sources; use the folder that `tilewright build` wrote")
    target, source = find_target(instance.target), library.manifest.read(instance.source).decode()
    binary = _compiled(source, target, instance)
    choice = _sample(library, instance)
    launch = next(each for each in choice.solution.launches if each.symbol in binary.kernels)
    resources = binary.kernels[launch.symbol].resources
    occupancy = conflicts = None
    if target.is_gpu:
        resources = Resources(**asdict(resources) | {"shared_bytes": resources.shared_bytes + launch.shared_bytes})
        occupancy = _occupancy(target, math.prod(launch.block), resources)
        with suppress(NotEmulated):
            conflicts = bank_conflicts(library.manifest, choice, launch, source, target)
    main_loop = find_main_loop(binary.assembly, target.kind)
    parameters = library.launch_parameters(instance)
    return Description(instance, parameters, _rules(library, choice), resources, occupancy, main_loop, conflicts)


def _compiled(source: str, target: Target, instance: Instance) -> Binary:
    """A library that was built before barriers were checked may fail that check, and is still shown."""
    try:
        return compile_source(source, target)
    except BarrierError:
        message = f"{instance.name} can reach a barrier with an LDS access outstanding; build the library again"
        warnings.warn(message, TilewrightWarning, stacklevel=1)
    compiler = Toolchain().compiler(target)
    assert isinstance(compiler, HipCompiler)
    return compiler.unchecked(source)


def _from_the_manifest(library: Library, instance: Instance) -> Description:
    """For a target that this toolchain lacks, and so cannot compile for."""
    resources = Resources(**instance.resources) if instance.resources else None
    rules = _rules(library, _sample(library, instance))
    return Description(instance, library.launch_parameters(instance), rules, resources, None, None, None)


def _sample(library: Library, instance: Instance) -> Choice:
    """The instance on a small problem of its own, with k left whole."""
    unsplit = {"split_k": 1} if "split_k" in library.launch_parameters(instance) else {}

    def accepts(problem: Problem) -> bool:
        with suppress(UnservedError):
            return bool(library.choose(problem, instance=instance, parameters=unsplit))
        return False

    if instance.static:
        return library.choose(parse_problem(instance.static), instance=instance)
    lowering = lowering_of(instance.op)
    problem = next(lowering.cases(instance, library.manifest.targets[instance.target].units).cases(accepts)).problem
    if accepts(deeper := lowering.deepened(problem, _SAMPLE_STEPS)):
        problem = deeper
    return library.choose(problem, instance=instance, parameters=unsplit)


def _occupancy(target: Target, threads: int, resources: Resources) -> Occupancy:
    by_limit = {
        "wave slots": target.resident_blocks(threads, 0, 0),
        "registers": target.resident_blocks(threads, resources.registers, 0),
        "shared memory": target.resident_blocks(threads, 0, resources.shared_bytes),
    }
    limit = min(by_limit, key=by_limit.__getitem__)
    return Occupancy(by_limit[limit], by_limit[limit] * -(-threads // target.wave_size) / target.simds, limit)


def _rules(library: Library, choice: Choice) -> list[str]:
    """Each rule's sentence of refusal. Numbers that come from the problem stay as placeholders."""
    evaluate = library.catalog.compiler
    recipe = library.catalog.recipes[choice.instance.recipe]
    scope = recipe.accept(choice.instance, choice.query.scope, choice.solution.parameters)

    def filled(rule: dict[str, Any]) -> str:
        def text(placeholder: re.Match[str]) -> str:
            tree = rule["values"][placeholder[1]]
            value = evaluate(tree)(scope)
            is_fixed = isinstance(tree, int | float) or str(tree).startswith("$") or isinstance(value, str)
            return str(value) if is_fixed else f"<{placeholder[1]}>"

        return re.sub(r"\{(\w+)[^{}]*\}", text, rule["sentence"])

    return list(dict.fromkeys(map(filled, recipe.entry["rules"])))
