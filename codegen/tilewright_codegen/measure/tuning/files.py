"""Keeps `tune` from writing into a file that is not of the kind it writes, and from losing a record."""

import re
from collections.abc import Iterable
from pathlib import Path

from tilewright import ArgumentError
from tilewright.select.tuning import Record, parse_records, problem_key, read_tuning_file, record_lines

from ...library.folder import written_files
from ...outputs import write_output

_RECORD_START = '{"version": 1, "device": "'
_TRIAL_START = b'{"device": "'


def trials_path(db: Path) -> Path:
    return Path(f"{db}.trials")


def check_tuning_file(db: Path) -> None:
    """Raises unless records may be added to `db`, and trials to the list beside it."""
    lines = [text for _, text in record_lines(_content(db))]
    records = sum(map(_looks_like_a_record, lines))
    # A tuning file may have damaged lines, but a page that quotes a record is no tuning file.
    if 2 * records < len(lines) and not (records and db.suffix == ".jsonl"):
        raise ArgumentError(f"{db} is not a tuning file: its lines are not records; name another with --db")
    _refuse_a_librarys_own(db)
    if trials_path(db).is_file():
        with trials_path(db).open("rb") as file:
            if not _TRIAL_START.startswith(file.read(len(_TRIAL_START))):
                raise ArgumentError(f"{trials_path(db)} is not tune's list of trials; move it, or name another --db")


def check_table(table: Path, db: Path) -> None:
    """A table has the form of a tuning file. So it is replaced only if `db` holds all that it does."""
    if table.is_dir():
        raise ArgumentError(f"{table} is a folder; name a file")
    _refuse_a_librarys_own(table)
    content = _content(table)
    held = {record.to_line() for _, record in parse_records(_content(db))[0]}
    records = [record for _, record in parse_records(content)[0]]
    if len(records) < sum(bool(line.strip()) for line in content.splitlines()):
        raise ArgumentError(f"{table} exists and was not written by tune --table; name another file")
    if lost := sum(record.to_line() not in held for record in records):
        raise ArgumentError(
            f"{table} has {lost} of {len(records)} records that {db} lacks, and --table would erase them; "
            f"name another file, or first add its lines to {db}"
        )
    table.parent.mkdir(parents=True, exist_ok=True)


def write_table(table: Path, db: Path) -> None:
    check_table(table, db)  # again: another tuner may have added to it since the start
    write_output(table, "".join(f"{record.to_line()}\n" for record in standing_records(db)).encode())


def standing_records(path: Path) -> list[Record]:
    """A tuning file's last record for each device, target and problem, sorted: the form of a shipped table."""
    records: Iterable[Record] = (record for _, record in parse_records(read_tuning_file(path))[0])
    last = {(each.device, each.instance.partition(".")[0], problem_key(each.problem)): each for each in records}
    return sorted(
        last.values(), key=lambda each: (each.device, each.problem.op, each.problem.gemm_sizes, each.to_line())
    )


def _content(path: Path) -> bytes:
    return read_tuning_file(path) if path.is_file() else b""


def _looks_like_a_record(text: str) -> bool:
    """A killed tuner may have left only the start of one."""
    keys = all(re.search(rf'"{key}"\s*:', text) for key in ("version", "problem", "instance"))
    is_start = len(text) > 1 and _RECORD_START.startswith(text[: len(_RECORD_START)])
    return is_start or (text.startswith("{") and '"device"' in text and keys and '"instances"' not in text)


def _refuse_a_librarys_own(path: Path) -> None:
    place = path.resolve()
    if f"{place.parent.name}/{place.name}" in written_files(place.parent.parent):
        raise ArgumentError(f"{path} is part of a built library, which a change would damage; name another file")
