"""What a caller asks to have built: specs, read and checked, and the targets wanted of them."""

import functools
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import tilewright
from tilewright.caching import cached_property
from tilewright.errors import ArgumentError

from ..blueprint import Blueprint
from ..compile.cache import digest
from ..contract import Request
from ..spec.errors import Mistake
from ..spec.expansion import expand, requests_for, spec_targets
from ..spec.reader import SpecPaths, read_specs, spec_paths
from ..spec.target_names import TargetNames, resolve_targets, target_names
from ..targets import Target
from .tables import table_paths

_IMPORTED_AT = time.time()


class Order:
    """With no targets named, a spec is built for its own; the shipped specs, which name all, for `native`."""

    def __init__(self, specs: SpecPaths, targets: TargetNames) -> None:
        paths = spec_paths(specs)
        self._names = target_names(targets) or (() if paths else ("native",))
        self._asked = resolve_targets(self._names)
        mistakes: list[Mistake] = []
        self._specs = read_specs(paths, mistakes)
        if mistakes:
            expand(self._specs, self._asked, mistakes)  # raises, with the mistakes that only expansion finds too
        wanted = {target for spec in self._specs for target in spec_targets(spec, self._asked)}
        self.targets: Sequence[Target] = sorted(wanted, key=lambda target: target.name)

    @cached_property
    def instances(self) -> dict[str, Blueprint]:
        """Raises if there are none, or none for a target that was named."""
        expansion = expand(self._specs, self._asked)
        counts = expansion.counts
        named = [resolve_targets([name]) for name in self._names if name not in ("native", "all")]
        # A group needs an instance on only one member, so that a target which joins it breaks no build.
        lacking = [each.name for group in named if not any(counts[each.name] for each in group) for each in group]
        if lacking or not counts:
            lacking = lacking or [target.name for target in self._asked or self.targets]
            reasons = ", ".join(dict.fromkeys(reason for name in lacking for reason in expansion.dropped[name]))
            listed = ", ".join(dict.fromkeys(name for spec in self._specs for name in spec.targets))
            cause = reasons or f"their targets are {listed}"
            raise ArgumentError(f"the specs give no instance for {', '.join(lacking)}: {cause}")
        return expansion.instances

    def requests(self, target: str) -> Iterator[Request]:
        return requests_for(self._specs, next(each for each in self.targets if each.name == target))

    def fingerprint(self, *further: str) -> str:
        """A digest of all that decides the instances and their sources, had without deriving or rendering any."""
        inputs = repr((self._specs, self._names, self.targets))
        return digest(_code_digest(), inputs, *(path.read_bytes() for path in table_paths()), *further)


@functools.cache
def _code_digest() -> str:
    """Of both packages' own files: a version number would miss an edited template."""
    return digest(*(path.read_bytes() for path in _code_paths()))


def runs_the_code_on_disk() -> bool:
    """False after an edit or an upgrade under this process, which may then mix old modules with new templates."""
    return all(path.stat().st_ctime < _IMPORTED_AT for path in _code_paths())


def _code_paths() -> list[Path]:
    folders = Path(tilewright.__file__).parent, Path(__file__).parents[1]
    paths = (path for folder in folders for path in sorted(folder.rglob("*.*")))
    return [path for path in paths if "__pycache__" not in path.parts and path.is_file()]
