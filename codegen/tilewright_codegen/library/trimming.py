"""Cuts a library down to what a workload needs: its choices, and one general fallback for each kind of problem."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence

from tilewright import Problem, TilewrightWarning, UnservedError
from tilewright.errors import ArgumentError
from tilewright.library import PathLike
from tilewright.select.tuning import Record, problem_key

from ..blueprint import Blueprint
from ..ops import lowering_of
from ..targets import find_target
from ..workloads import read_workload
from ..workloads.alignment import aligned, misalignment_note
from .extensible import ExtensibleLibrary
from .static import static_instance

Workloads = PathLike | Iterable[PathLike | Problem]


def workload_problems(workload: Workloads, dtype: str | None = None) -> list[Problem]:
    """The problems given and those in the files given. Lines that are skipped give warnings."""
    items = [workload] if isinstance(workload, str | os.PathLike) else list(workload)
    problems = [item for item in items if isinstance(item, Problem)]
    if paths := [item for item in items if isinstance(item, str | os.PathLike)]:
        read = read_workload(paths, dtype=dtype)
        problems += [entry.problem for entry in read.entries]
        for message in read.messages():
            warnings.warn(message, TilewrightWarning, stacklevel=1)
    if not problems:
        raise ArgumentError("the workload has no problems")
    return list({problem_key(problem): problem for problem in problems}.values())


def trim(
    library: ExtensibleLibrary, problems: Sequence[Problem], *, static: bool
) -> tuple[dict[str, Blueprint], list[Record]]:
    """The instances to keep, and the records that make the smaller library choose as the whole one does."""
    kept, records = {}, []
    kinds: dict[tuple[str, ...], Problem] = {}
    for problem, targets in _with_aligned_copies(problems, library.targets):
        refusals = []
        for target in targets:
            try:
                choice = library.choose(problem, target)
            except UnservedError as error:
                refusals.append(f"`{problem}` is not served on {target}: {error}")
                continue
            name, blueprint = choice.instance.name, library.blueprint(choice.instance.name)
            if static:
                name, blueprint = static_instance(blueprint, problem)
            kept[name] = blueprint
            # The model's own launch parameters follow the device, so only measured ones are pinned.
            parameters = choice.solution.parameters if choice.reason != "model" or choice.near else {}
            records.append(Record(find_target(target).model, problem, name, parameters, origin="workload"))
            kinds[target, *problem.kind, str(problem.form), str(bool(problem.block_scales))] = problem
        if len(refusals) == len(library.targets):
            raise UnservedError("\n".join(refusals))
        for refusal in refusals:
            warnings.warn(refusal, TilewrightWarning, stacklevel=1)
    for (target, *_), problem in kinds.items():
        probes = lowering_of(problem.op).awkward_problems(problem)
        accepted = Counter(each.name for probe in probes for each in library.candidates(probe, target))
        kept |= {name: library.blueprint(name) for name, _ in accepted.most_common(1)}
    return kept, records


def _with_aligned_copies(problems: Sequence[Problem], targets: Sequence[str]) -> list[tuple[Problem, Sequence[str]]]:
    """Each problem with the targets to choose for. A GPU also gets it fully aligned, as its arrays most likely are."""
    wanted = [(problem, targets) for problem in problems]
    gpus = [target for target in targets if find_target(target).is_gpu]
    if gpus and (note := misalignment_note(problems, ", ".join(gpus))):
        warnings.warn(f"{note}. Instances for aligned arrays are kept too", TilewrightWarning, stacklevel=1)
        given = set(map(problem_key, problems))
        copies = {problem_key(copy): copy for copy in map(aligned, problems)}
        wanted += [(copy, gpus) for key, copy in copies.items() if key not in given]
    return wanted
