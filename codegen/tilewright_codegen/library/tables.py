"""Picks out of the shipped tuning tables the records that a library's instances can use."""

import functools
from collections.abc import Hashable, Iterable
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
    files = tuple((path, path.read_bytes()) for path in table_paths())
    inherited: set[str] = set()
    for target in all_targets():  # a base's record applies to each target built on it
        own = [name.removeprefix(target.name) for name in names if name.startswith(f"{target.name}.")]
        inherited |= {base + rest for base in target.bases for rest in own}
    names |= inherited
    tables = {
        stem: table_bytes(record for record in records if record.instance in names)
        for stem, records in _checked_records(files).items()
    }
    return {stem: table for stem, table in tables.items() if table}


@functools.lru_cache(1)
def _checked_records(files: tuple[tuple[Path, bytes], ...]) -> dict[str, list[Record]]:
    """Kept, because `on_demand` asks again for each new formula."""
    tables, mistakes = {}, []
    answers: dict[Hashable, tuple[SourceLine, Record]] = {}
    for path, content in files:
        records, damaged = parse_records(content)
        mistakes += [
            Mistake(SourceLine(str(path), line), f"this record cannot be used: {why}.") for line, why in damaged
        ]
        for line, record in records:
            place, target = SourceLine(str(path), line), record.instance.partition(".")[0]
            first_place, first = answers.setdefault((target, problem_key(record.problem)), (place, record))
            if (first.instance, first.parameters) != (record.instance, record.parameters):
                mistakes.append(Mistake(place, f"`{record.problem}` has another answer at {first_place}; keep one."))
        tables[path.stem] = [record for _, record in records]
    if mistakes:
        raise SpecError(mistakes)
    return tables
