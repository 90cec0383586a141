"""A library of specs that also serves the formulas and the fp8 outputs which they lack, from their tiles."""

import os
from collections.abc import Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tilewright import Choice, Instance, Library, Problem
from tilewright.caching import remember
from tilewright.dtypes import DTYPES
from tilewright.library import PathLike
from tilewright.manifest import Manifest
from tilewright.select.catalog import Catalog, Query
from tilewright.select.selector import Selector

from ..blueprint import Blueprint
from ..compile import Toolchain
from ..spec import instance_name
from ..spec.remedy import attempt
from .order import Order
from .unbuilt import UnbuiltManifest

_MOST_EXTENSIONS = 256


class ExtensibleLibrary(Library):
    """Each extension is the manifest of one kind of problem: the specs' tiles, with its formula and its types."""

    manifest: UnbuiltManifest

    def __init__(self, order: Order, toolchain: Toolchain, db: PathLike | None = None) -> None:
        self._order = order
        super().__init__(UnbuiltManifest.of_order(order, toolchain), db=db)

    def use_tuning(self, db: PathLike | None) -> None:
        super().use_tuning(db)
        self._extensions: dict[Hashable, Selector] = {}

    def blueprint(self, instance: str) -> Blueprint:
        manifest = self._catalog_of(instance).manifest
        assert isinstance(manifest, UnbuiltManifest)
        return manifest.blueprint(instance)

    def instance(self, name: str | Instance) -> Instance:
        return self._catalog_of(str(name)).manifest.by_name.get(str(name)) or super().instance(name)

    def compile_kernels(self, problems: Iterable[tuple[str, str]]) -> None:
        """Compiles, side by side, what these problem lines need on their targets. Calls would do so one by one."""
        binaries: dict[str | None, Manifest] = {}
        for line, target in problems:
            catalog, choice = self._loadable(self.choose(line, target))
            binaries |= {launch.binary: catalog.manifest for launch in choice.solution.launches}
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
            list(threads.map(lambda binary: binaries[binary].read(binary), binaries))

    def _catalog_of(self, instance: str) -> Catalog:
        catalogs = (self.catalog, *(selector.catalog for selector in list(self._extensions.values())))
        return next((each for each in catalogs if instance in each.manifest.by_name), self.catalog)

    def _loadable(self, choice: Choice) -> tuple[Catalog, Choice]:
        return self._selector_for(choice.query, choice.instance).catalog, choice

    def _selector_for(self, query: Query, instance: str | Instance | None = None) -> Selector:
        problem = query.problem
        may_be_new = problem.form or problem.weight or DTYPES[problem.out_dtype].is_fp8 or _is_grouped_fp8(problem)
        if not may_be_new or self._has_own(query, instance):
            return self._selector
        key = query.kind, problem.form
        if key not in self._extensions:
            target, toolchain = query.hardware.target, self.manifest.toolchain
            outline = self._order.fingerprint("extension", repr(key))
            manifest = UnbuiltManifest.cached(outline, lambda: self._derived(target, problem), toolchain)
            selector = Selector(Catalog(manifest), self.db) if manifest.instances else self._selector
            return remember(self._extensions, key, selector, _MOST_EXTENSIONS)
        return self._extensions[key]

    def _has_own(self, query: Query, instance: str | Instance | None) -> bool:
        """Whether the specs' own instances serve, and were made for operands of these very kinds."""
        if instance is not None:
            return self.sites.instance_name(str(instance), query.hardware.target) in self.manifest.by_name
        kinds = [each.kind for each in query.problem.formula_operands]
        if all(list(each.operands) != kinds for each in self.catalog.kinds.get(query.kind, ())):
            return False
        return any(self.catalog.ranked(query))

    def _derived(self, target: str, problem: Problem) -> dict[str, Blueprint]:
        alike = [
            request
            for request in self._order.requests(target)
            if (request.op, request.direction, bool(request.weight))
            == (problem.op, problem.direction, bool(problem.weight))
        ]
        own = [each for each in alike if each.dtype == problem.dtype]
        # A tile for weights suits any type that they are widened for.
        alike = own or [replace(each, dtype=problem.dtype, out_dtype=problem.dtype) for each in alike if each.weight]
        usual = DTYPES[problem.dtype].outputs[0]
        out_dtype = problem.out_dtype if any(each.out_dtype == problem.out_dtype for each in alike) else usual
        changed = (
            replace(each, out_dtype=problem.out_dtype, form=problem.form, weight=problem.weight)
            for each in alike
            if each.out_dtype == out_dtype
        )
        requests = {instance_name(request): request for request in changed}
        outcomes = {name: attempt(request) for name, request in requests.items()}
        return {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Blueprint)}


def _is_grouped_fp8(problem: Problem) -> bool:
    """The specs have only its usual output."""
    return problem.op == "grouped_gemm" and DTYPES[problem.dtype].is_fp8
