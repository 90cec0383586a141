"""Keeps the released path of each module that has moved importable."""

import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

#: A package that maps to nothing only holds the old paths of its modules.
MOVED = {
    "array_operators": "select.array_operators",
    "bound": "launch.bound",
    "calls": "launch.dispatch",
    "catalog": "select.catalog",
    "execution": "launch.execution",
    "expressions": "manifest.expressions",
    "launches": "manifest.launches",
    "manifest_text": "manifest.text",
    "operations": "",
    "operations.binding": "ops.binding",
    "operations.conv": "ops.conv.call",
    "operations.gemm": "ops.gemm.call",
    "plans": "launch.plans",
    "problems.base": "ops.problem",
    "problems.conv": "ops.conv.problem",
    "problems.gemm": "ops.gemm.problem",
    "ranking": "select.ranking",
    "recipes": "manifest.recipes",
    "selection": "select.selector",
    "sites": "select.sites",
    "staging": "launch.staging",
    "tuning": "select.tuning",
}


class _Importer:
    def __init__(self, package: str, moved: Mapping[str, str]) -> None:
        self._moved = {f"{package}.{old}": f"{package}.{new}" for old, new in moved.items() if new}
        self._emptied = {f"{package}.{old}" for old, new in moved.items() if not new}

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name in self._moved:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return ModuleSpec(name, None, is_package=True) if name in self._emptied else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self._moved[module.__name__])


def keep_importable(package: str, moved: Mapping[str, str]) -> None:
    """An old path gives the very module that the new one does."""
    # First, or a moved package's own files would be loaded a second time under the old name.
    sys.meta_path.insert(0, _Importer(package, moved))
