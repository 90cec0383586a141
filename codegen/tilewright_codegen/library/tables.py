"""Picks out of the shipped tuning tables the records that a library's instances can use."""

from collections.abc import Container, Hashable, Iterable
from pathlib import Path

from tilewright.manifest.reader import without_epilogue
from tilewright.select.tuning import Record, parse_records, problem_key

from ..spec.errors import Mistake, SourceLine, SpecError
from ..spec.reader import shipped_folder
from ..targets import all_targets


def table_paths() -> list[Path]:
    return sorted(shipped_folder().glob("tuning/*.jsonl"))


def table_bytes(records: Iterable[Record]) -> bytes:
    return "".join(f"{record.to_line()}\n" for record in records).encode()


def shipped_tables(instances: Iterable[str]) -> dict[str, bytes]:
    """The tables by name, cut down to these instances. Raises where one is damaged or has two answers for a key."""
    names = {name for instance in instances for name in (instance, without_epilogue(instance))}
    tables, mistakes = {}, []
    answers: dict[Hashable, tuple[SourceLine, Record]] = {}
    for path in table_paths():
        records, damaged = parse_records(path.read_bytes())
        mistakes += [
            Mistake(SourceLine(str(path), line), f"this record cannot be used: {why}.") for line, why in damaged
        ]
        for line, record in records:
            place, target = SourceLine(str(path), line), record.instance.partition(".")[0]
            first_place, first = answers.setdefault((target, problem_key(record.problem)), (place, record))
            if (first.instance, first.parameters) != (record.instance, record.parameters):
                mistakes.append(Mistake(place, f"`{record.problem}` has another answer at {first_place}; keep one."))
        if table := table_bytes(record for _, record in records if _applies(record.instance, names)):
            tables[path.stem] = table
    if mistakes:
        raise SpecError(mistakes)
    return tables


def _applies(instance: str, names: Container[str]) -> bool:
    """A base's record applies to each target built on it."""
    owner, _, rest = instance.partition(".")
    return instance in names or any(f"{each.name}.{rest}" in names for each in all_targets() if owner in each.bases)
