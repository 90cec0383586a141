"""A library that compiles what each call needs, and keeps it in the cache."""

from dataclasses import replace
from typing import Any

from tilewright import Choice, Instance, Library, Plan, Problem
from tilewright.caching import remember
from tilewright.devices import Location
from tilewright.launch.execution import Executable
from tilewright.library import PathLike
from tilewright.select.catalog import Catalog
from tilewright.select.sites import target_name

from ..compile import Toolchain
from ..spec.reader import SpecPaths, spec_paths
from ..spec.target_names import TargetNames
from ..targets import CHOICES, UnknownTarget, find_target
from .extensible import ExtensibleLibrary
from .order import Order
from .static import static_instance
from .unbuilt import UnbuiltManifest


def on_demand(
    specs: SpecPaths = None,
    *,
    targets: TargetNames = None,
    static: bool = False,
    db: PathLike | None = None,
    clang: str | None = None,
) -> Library:
    """A library of these specs, by default the shipped ones, that selects as a built one does.

    It also compiles any formula, and any fp8 output, into the specs' tiles.
    With `static`, each problem gets kernels with its own sizes and strides compiled in.
    """
    return OnDemandLibrary(spec_paths(specs), targets, static, db, Toolchain(clang))


class OnDemandLibrary(ExtensibleLibrary):
    """Holds the default targets. A call that names another goes to a sibling that holds that one."""

    def __init__(
        self, specs: SpecPaths, targets: TargetNames, static: bool, db: PathLike | None, toolchain: Toolchain
    ) -> None:
        self.specs, self._static = specs, static
        self._static_catalogs: dict[str, Catalog] = {}
        super().__init__(Order(specs, targets), toolchain, db)

    def use_tuning(self, db: PathLike | None) -> None:
        super().use_tuning(db)
        self._siblings: dict[str, OnDemandLibrary] = {}

    def instances(self, **filters: Any) -> list[Instance]:
        return Library.instances(self._holder(filters.get("target")), **filters)

    def instance(self, name: str | Instance) -> Instance:
        return ExtensibleLibrary.instance(self._holder(None, name), name)

    def launch_parameters(self, instance: str | Instance) -> dict[str, list[int]]:
        return Library.launch_parameters(self._holder(None, instance), instance)

    def choose(self, problem: Problem | str, target: str | None = None, **options: Any) -> Choice:
        return Library.choose(self._holder(target, options.get("instance")), problem, target, **options)

    def choices(self, problem: Problem | str, target: str | None = None, **demands: bool) -> list[Choice]:
        return Library.choices(self._holder(target), problem, target, **demands)

    def rejections(
        self, problem: Problem | str, target: str | None = None, **demands: bool
    ) -> list[tuple[Instance, str]]:
        return Library.rejections(self._holder(target), problem, target, **demands)

    def plan(self, problem: Problem | str, target: str | None = None, **options: Any) -> Plan:
        return Library.plan(self._holder(target, options.get("instance")), problem, target, **options)

    def executable(
        self, problem: Problem, place: Location, instance: str | Instance | None, target: str | None, *demands: bool
    ) -> Executable:
        return Library.executable(self._holder(target, instance), problem, place, instance, target, *demands)

    def _holder(self, target: str | None, instance: str | Instance | None = None) -> "OnDemandLibrary":
        name = target_name(target or str(instance or "native").partition(".")[0])
        if name in (*CHOICES, *self.manifest.targets):
            return self
        try:
            name = find_target(name).name
        except UnknownTarget:
            return self
        if name in self.manifest.targets:
            return self
        if name not in self._siblings:
            self._siblings[name] = OnDemandLibrary(self.specs, name, self._static, self.db, self.manifest.toolchain)
        return self._siblings[name]

    def _loadable(self, choice: Choice) -> tuple[Catalog, Choice]:
        if not self._static:
            return super()._loadable(choice)
        name, blueprint = static_instance(self.blueprint(choice.instance.name), choice.query.problem)
        catalog = self._static_catalogs.get(name)
        if catalog is None:
            manifest = UnbuiltManifest.of_instances({name: blueprint}, self.manifest.toolchain)
            catalog = remember(self._static_catalogs, name, Catalog(manifest))
        instance = catalog.manifest.by_name[name]
        solution = catalog.solve(instance, choice.query, choice.solution.parameters)
        return catalog, replace(choice, instance=instance, solution=solution)
