"""Picks the instance for a problem: the caller's, the override, the tuning file's, the shipped table's, the model's."""

import difflib
import math
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from ..errors import ArgumentError, LibraryError, TilewrightWarning, UnservedError
from ..manifest import Instance
from ..manifest.launches import Solution
from ..manifest.reader import without_epilogue
from ..manifest.recipes import Refusal
from ..problems import Problem
from ..settings import selection_settings, user_path
from .catalog import Catalog, Estimates, Hardware, Query, describe_kind, is_disabled
from .tuning import Record, Table, parse_records, read_tuning_file

#: A nearby tuned instance is taken unless, by the model, it fits the new problem this much worse than its own.
NEARBY_SLACK = 1.1


@dataclass(frozen=True)
class Choice:
    """An instance with its solution. `reason` is override, tuned, shipped or model.

    `near` is the tuned problem, if any, whose result the model followed.
    """

    instance: Instance
    solution: Solution
    reason: str
    query: Query
    near: Problem | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "problem": str(self.query.problem),
            "target": self.instance.target,
            "instance": self.instance.name,
            "reason": self.reason,
            "near": self.near and str(self.near),
            **self.solution.to_json(),
        }


class Selector:
    def __init__(self, catalog: Catalog, tuning_file: Path | None) -> None:
        self.catalog = catalog
        self._manifest = catalog.manifest
        self._tuning_file = tuning_file
        self._records: dict[Path, list[Record]] = {}
        self._tables: dict[tuple[Any, ...], dict[str, Table]] = {}
        self._model_errors: dict[tuple[Any, ...], float] = {}
        self._warned: set[str] = set()

    def named(self, name: str | Instance) -> Instance:
        found = self._manifest.by_name.get(str(name))
        if op := self._manifest.unknown_instances.get(str(name)):
            raise LibraryError(f"{name} is an instance of {op}, which this tilewright does not know; upgrade it")
        if found is None:
            near = difflib.get_close_matches(str(name), self._manifest.by_name, 1)
            hint = f"; the nearest name is {near[0]}" if near else ""
            raise ArgumentError(f"the library has no instance {str(name)!r}{hint}")
        return found

    def force(self, query: Query, instance: Instance, parameters: Mapping[str, int]) -> Choice:
        try:
            return Choice(instance, self.catalog.solve(instance, query, parameters), "override", query)
        except Refusal as refusal:
            raise UnservedError(f"{instance.name} does not accept `{query.problem}`: {refusal}") from None

    def choose(self, query: Query) -> Choice:
        settings = selection_settings()
        choice = self._override(query, settings.instance) if settings.instance else None
        if choice:
            return choice
        if query.batch_invariant:
            return self._invariant(query, settings.disabled)
        tables = self.tables(query.hardware, query.kind, settings.tuning_file)
        # Where a problem with a formula has not been tuned, the same product without it may have been.
        likes = [query, Query(query.problem.without_formula(), query.hardware)] if query.problem.epilogue else [query]
        for like, (reason, table) in product(likes, tables.items()):
            record = table.exact(like.problem, like.scope)
            if record and (choice := self._recorded(query, record, reason, settings.disabled)):
                return choice if like is query else replace(choice, reason="model", near=like.problem)
        nearby = [each for like in likes for table in tables.values() if (each := table.nearest(like.problem))]
        return self._modelled(query, nearby, settings.disabled)

    def candidates(self, query: Query) -> list[Choice]:
        """All that apply: the choice, then the others as the model ranks them."""
        try:
            first = self.choose(query)
        except UnservedError:
            return []
        ranked = self.catalog.ranked(query, selection_settings().disabled)
        return [first, *(Choice(*each, "model", query) for each in ranked if each[0] is not first.instance)]

    def rejections(self, query: Query, winner: Choice | None) -> list[tuple[Instance, str]]:
        """Why each other instance of the target and operation lost."""
        disabled, found = selection_settings().disabled, []
        for instance in self._manifest.instances:
            if (instance.target, instance.op) != query.kind[:2] or (winner and instance is winner.instance):
                continue
            try:
                estimate = self.catalog.solve(instance, query).estimate_us
            except Refusal as refusal:
                found.append((instance, str(refusal)))
                continue
            if is_disabled(instance, disabled):
                why = "TILEWRIGHT_DISABLE names it"
            elif winner is None:
                why = "it does not take every m, as batch_invariant needs"
            else:
                why = f"it applies, at an estimated {estimate:.3g} us against {winner.solution.estimate_us:.3g} us"
                if winner.reason != "model" or winner.near:
                    why += f"; the choice is {'from a tuned problem nearby' if winner.near else winner.reason}"
            found.append((instance, why))
        return found

    def _override(self, query: Query, name: str) -> Choice | None:
        try:
            return self.force(query, self.named(self._manifest.name_on(query.hardware.target, name)), {})
        except ArgumentError as error:
            if name not in self._warned:
                self._warned.add(name)
                warnings.warn(f"TILEWRIGHT_INSTANCE is ignored: {error}", TilewrightWarning, stacklevel=1)
            return None

    def _recorded(self, query: Query, record: Record, reason: str, disabled: tuple[str, ...]) -> Choice | None:
        instance = self._manifest.by_name.get(record.instance)
        if not instance or is_disabled(instance, disabled):
            return None
        # The recorded parameters may not suit this call, as an atomic split does not suit a deterministic one.
        for parameters in (record.parameters, {}):
            try:
                return Choice(instance, self.catalog.solve(instance, query, parameters), reason, query)
            except Refusal:
                continue
        return None

    def _modelled(self, query: Query, nearby: Iterable[Record], disabled: tuple[str, ...]) -> Choice:
        """The winner of the nearest tuned problem, unless the model sees a cliff between the two, as in a last wave."""
        estimates, best = self.catalog.estimates(query, disabled), None
        for record in nearby:
            if choice := self._recorded(query, record, "model", disabled):
                # Within reach of the least estimate, it is within reach of the best instance, which need not be solved.
                estimate, least = choice.solution.estimate_us, estimates.costs.min()
                if least < math.inf and self._is_within_reach(estimate, least, record, query.hardware):
                    return replace(choice, near=record.problem)
                best = best or self._best(query, estimates)
                best_us = best.solution.estimate_us
                # An instance that its family holds back, and that is far from the fastest here, gets no slack.
                if estimate <= best_us or (
                    not estimates.holds_back(choice.instance)
                    and self._is_within_reach(estimate, best_us, record, query.hardware)
                ):
                    return replace(choice, near=record.problem)
        return best or self._best(query, estimates)

    def _best(self, query: Query, estimates: Estimates) -> Choice:
        best = next(self.catalog.ranked(query, estimates=estimates), None)
        if best is None:
            raise self._unserved(query)
        return Choice(*best, "model", query)

    def _is_within_reach(self, estimate: float, best: float, record: Record, hardware: Hardware) -> bool:
        """The model's error is at least 1, and takes a ranking of its own to work out."""
        return estimate <= best * NEARBY_SLACK or estimate <= best * self._model_error(record, hardware) * NEARBY_SLACK

    def _model_error(self, record: Record, hardware: Hardware) -> float:
        """By how much the model underrates a tuned winner at its own problem."""
        if (record, hardware) not in self._model_errors:
            query = Query(record.problem, hardware)
            name = record.instance if record.problem.epilogue else without_epilogue(record.instance)
            winner, best = (
                self._recorded(query, replace(record, instance=name), "model", ()),
                next(self.catalog.ranked(query), None),
            )
            ratio = winner.solution.estimate_us / max(best[1].estimate_us, 1e-9) if winner and best else 1.0
            self._model_errors[record, hardware] = max(ratio, 1.0)
        return self._model_errors[record, hardware]

    def _invariant(self, query: Query, disabled: tuple[str, ...]) -> Choice:
        """A choice that does not depend on the number of rows."""
        for anchor, others, general in query.problem.invariance_probes():
            probes = [replace(query, problem=other) for other in others]
            for instance, solution in self.catalog.ranked(replace(query, problem=anchor), disabled):
                if all(self._accepts(instance, each, solution.parameters) for each in probes):
                    if general or self._accepts(instance, query, solution.parameters):
                        return replace(self.force(query, instance, solution.parameters), reason="model")
                    break
        raise self._unserved(query)

    def _accepts(self, instance: Instance, query: Query, parameters: Mapping[str, int]) -> bool:
        try:
            self.catalog.solve(instance, query, parameters)
        except Refusal:
            return False
        return True

    def _unserved(self, query: Query) -> UnservedError:
        alike, weight = set(self.catalog.kinds.get(query.kind, ())), query.problem.weight
        if not any(_takes_operands(instance, query.problem) for instance in alike) and query.problem.epilogue:
            plain = describe_kind((*query.kind[:5], "", "", weight))
            keys = [f"`weights: [{weight}]`"] if weight else []
            if not any(kind[:5] == query.kind[:5] for kind in self.catalog.kinds):
                keys.append(f"`dtypes: [{{in: {query.problem.dtype}, out: {query.problem.out_dtype}}}]`")
            spec = f"a spec with {' and '.join(keys)}" if keys else "a spec"
            return UnservedError(
                f"the library has no instance for {plain} with this epilogue. Add "
                f"this line under `epilogues:` in {spec}, or use `on_demand` or `build --workload`:\n"
                f"  - {_spec_entry(query.problem)}"
            )
        if not alike and weight:
            return UnservedError(
                f"the library has no instance for {describe_kind(query.kind)}. Build it from a spec that has these "
                f"types and `weights: [{weight}]`, or use `on_demand` or `build --workload`"
            )
        if not alike:
            types = {kind[3:5] for kind in self.catalog.kinds if kind[:3] == query.kind[:3] and not any(kind[5:])}
            near = {pair for pair in types if pair[0] == query.problem.dtype}
            names = {" to ".join(pair) for pair in near} or {pair[0] for pair in types}
            have = f", only of {', '.join(sorted(names))}" if names else ", nor of any other type"
            return UnservedError(f"the library has no instance for {describe_kind(query.kind)}{have}")
        reasons = Counter(why for instance, why in self.rejections(query, None) if instance in alike)
        commonest = "; ".join(f"{why} ({count} of them)" for why, count in reasons.most_common(3))
        return UnservedError(
            f"none of {len(alike)} instances for {query.hardware.target} accepts `{query.problem}`: {commonest}. "
            "A spec with `mnk_padding` and `repack: true` takes any size and layout"
        )

    def tables(self, hardware: Hardware, kind: tuple[str, ...], tuning_file: str = "") -> dict[str, Table]:
        """The tuned and the shipped records for a kind. The selector's own tuning file stands over this one."""
        key = hardware, kind, tuning_file
        if key not in self._tables:
            path = self._tuning_file or (user_path(tuning_file) if tuning_file else None)
            if path and path not in self._records:
                self._records[path] = self._read_tuning_file(path)
            names = self._record_names(self.catalog.kinds.get(kind, ()))
            has_formula = bool(kind[5])
            names = {without_epilogue(name): own for name, own in names.items() if has_formula} | names
            records = self._records[path] if path else []
            tuned = (each for each in records if hardware.device in (None, each.device) and each.instance in names)
            contents = map(self._manifest.read, self._manifest.tables)
            shipped = (each for content in contents for _, each in parse_records(content, names)[0])
            self._tables[key] = {"tuned": _table(tuned, names), "shipped": _table(shipped, names)}
        return self._tables[key]

    def tuned_devices(self) -> list[str]:
        """Those of the tuning files that `tables` has read."""
        return sorted({each.device for records in self._records.values() for each in records})

    def _record_names(self, instances: Iterable[Instance]) -> dict[str, str]:
        """Each name under which a record may stand, to the instance's own: a base's records apply too."""
        names = {}
        for each in instances:
            names[each.name] = each.name
            for base in self._manifest.targets[each.target].bases:
                names[base + each.name.removeprefix(each.target)] = each.name
        return names

    def _read_tuning_file(self, path: Path) -> list[Record]:
        try:
            records, skipped = parse_records(read_tuning_file(path))
        except FileNotFoundError:
            return []
        except (OSError, ArgumentError) as error:
            warnings.warn(f"the tuning file is ignored: {error}", TilewrightWarning, stacklevel=1)
            return []
        known = self._record_names(self._manifest.instances)
        skipped += [
            (line, f"the library has no {each.instance}")
            for line, each in records
            if each.instance not in known and not self._manifest.may_have(each.instance)
        ]
        if skipped:
            lines = "; ".join(f"line {line}: {why}" for line, why in sorted(skipped)[:5])
            count = f"{len(skipped)} line{'s' * (len(skipped) > 1)}"
            warnings.warn(f"{path}: skipped {count} and kept the rest; {lines}", TilewrightWarning, stacklevel=1)
        return [record for _, record in records]


def _table(records: Iterable[Record], names: Mapping[str, str]) -> Table:
    """A target's own records come last, to stand over those of its base."""
    ordered = sorted(records, key=lambda each: names[each.instance] == each.instance)
    return Table(
        each if names[each.instance] == each.instance else replace(each, instance=names[each.instance])
        for each in ordered
    )


def _takes_operands(instance: Instance, problem: Problem) -> bool:
    """Whether the kinds of the formula's operands leave the instance a chance."""
    pairs = zip(instance.operands, problem.formula_operands, strict=True)
    return all(kind == each.kind or (kind == "full" and each.dtype) for kind, each in pairs)


def _spec_entry(problem: Problem) -> str:
    kinds = ", ".join(f"{each.name}: {each.kind}" for each in problem.formula_operands)
    gating = problem.form.gating if problem.form else None
    members = f'formula: "{problem.epilogue}"', kinds and f"operands: {{{kinds}}}", gating and f"gating: {gating}"
    return f"{{{', '.join(filter(None, members))}}}"
