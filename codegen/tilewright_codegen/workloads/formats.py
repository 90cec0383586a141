"""Finds the format of each line. A line may have any prefix, and one file may mix formats."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import ParamSpec

from . import aten, blas, ck_profiler, miopen, own_table, profiles, tunableop
from .calls import Call, MalformedError, Source, UnsupportedError
from .table import DELIMITERS, HASH_CELL, Header
from .text import LONGEST_LINE, decoded, logical_lines

P = ParamSpec("P")
#: What one command, row or record gives: its calls, or the reason that it is skipped.
Item = list[Call] | UnsupportedError | MalformedError

_PROBLEM_LINE = re.compile(rf"(?<![^\s:\]\"',;])({'|'.join(own_table.OPERATIONS)})\s+(?=\w+\s*=)", re.IGNORECASE)
# Most lines of a program's log have none of these, and need no closer look.
_SIGN_OF_A_COMMAND = re.compile("|".join([*own_table.OPERATIONS, "-bench|miopendriver|ckprofiler|aten::|[$%][{a-z_]"]))
_BLANK = re.compile(r"[\s,;|\"]*")
_COMMENT = re.compile(rf"[\s,;|\"]*(?!{HASH_CELL}\"?\s*[{DELIMITERS}])#")
_TRAILING_COMMENT = re.compile(r"\s#")
_YAML_LIST = re.compile(r"(?:\s*+(?:#.*|---|%YAML.*))*+\s*+[-\[]")
#: Past this, a profile has to have each record on one line, as the libraries write it.
_LARGEST_YAML_DOCUMENT = 2**23


def _read_problem_line(command: re.Match[str], arguments: str, _source: Source) -> list[Call]:
    line = f"{command[1]} {arguments}".rstrip(",;&| \t")
    if line[-1] in "\"'" and line.count(line[-1]) % 2:  # the whole line was in quotes
        line = re.sub(r'""|\\"', '"', line[:-1])  # a spreadsheet doubles a formula's own, and JSON escapes them
    return [Call(line, in_our_terms=True)]


_COMMANDS = {
    _PROBLEM_LINE: _read_problem_line,
    blas.COMMAND: blas.read_command,
    miopen.COMMAND: miopen.read_command,
    ck_profiler.COMMAND: ck_profiler.read_command,
    aten.OPERATOR: aten.read_operator,
    tunableop.ROW: tunableop.read_row,
}


def items(content: bytes, source: Source) -> Iterator[tuple[int, Item]]:
    """Each item of a file, with the number of its first line."""
    if len(content) <= _LARGEST_YAML_DOCUMENT:
        text = decoded(content).read()
        if _YAML_LIST.match(text) and (records := profiles.records(text)) is not None:
            for record in records:
                yield record.start_mark.line + 1, _item(profiles.read_record, record, source)
            return
    lines = _Lines(source)
    for number, line in logical_lines(content, lines.stands_alone):
        for item in lines.items(line):
            yield number, item


class _Lines:
    """Reads a file's lines in order, and remembers the header that is in force."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._header: Header | None = None
        self._commands = lru_cache(maxsize=1 << 14)(self._find_commands)  # logs repeat a few lines very many times

    def stands_alone(self, line: str) -> bool:
        if len(line) > LONGEST_LINE or self._commands(line) or profiles.KEY.search(line):
            return True
        return bool(self._header and self._header.has_row(line)) or Header.find(line, self._source) is not None

    def items(self, line: str) -> list[Item]:
        if _BLANK.fullmatch(line):
            return []
        if len(line) > LONGEST_LINE:
            return [UnsupportedError(f"the line is longer than {LONGEST_LINE:,} characters")]
        if _COMMENT.match(line):
            return self._comment(line)
        return self._commands(line) or [_item(self._read_other, line)]

    def _comment(self, line: str) -> list[Item]:
        """NumPy writes a header as a comment, and a row that looks like one is reported."""
        if self._header is None:
            self._header = Header.find(line, self._source)
        elif line.count(self._header.delimiter) >= len(self._header.columns) - 1 and self._header.has_row(line):
            return [_item(self._read_other, line)]
        return []

    def _find_commands(self, line: str) -> list[Item]:
        """Each runs up to the next: a script, or two processes that share a log, may put several on a line."""
        if not _SIGN_OF_A_COMMAND.search(line.lower()):
            return []
        found = sorted((each for pattern in _COMMANDS for each in pattern.finditer(line)), key=re.Match.start)
        commands: list[re.Match[str]] = []
        for command in found:
            if commands and _TRAILING_COMMENT.search(line, commands[-1].end(), command.start()):
                break
            if _starts_a_command(command, commands[-1] if commands else None):
                commands.append(command)
        ends = [*(_start_of_word(line, each.start()) for each in commands[1:]), len(line)]
        return [
            _item(_COMMANDS[command.re], command, line[command.end() : end], self._source)
            for command, end in zip(commands, ends, strict=False)
        ]

    def _read_other(self, line: str) -> list[Call]:
        if tunableop.VALIDATOR.match(line):
            raise UnsupportedError("one of TunableOp's version records")
        if "{" in line and profiles.KEY.search(line):
            return profiles.read_line(line, self._source)
        if blas.TRACE.search(line):
            raise UnsupportedError("a line of rocBLAS's trace; log with ROCBLAS_LAYER=2 or 4")
        if self._header and self._header.has_row(line):
            return [self._header.read_row(line)]
        if header := Header.find(line, self._source):
            self._header = header
            return []
        if re.match(r"\W*+\d++\W*[,;\t]", line) and not self._header:
            raise UnsupportedError("a row under no header that names m, n and k")
        if self._header and re.fullmatch(r"\W*+\d[\d\W]*+", line):
            raise MalformedError(f"a row whose cells are not split by {self._header.delimiter!r}, as the header's are")
        raise UnsupportedError(f"{line.split()[0][:40]!r} starts no GEMM or convolution in any known format")


def _starts_a_command(found: re.Match[str], previous: re.Match[str] | None) -> bool:
    """A variable, or an operation with no program's name, may instead be an argument, as in `-f gemm -r s`."""
    if previous and found.start() < previous.end():
        return False
    if found[0] != found.groupdict().get("operation") and not found.groupdict().get("variable"):
        return True
    before = found.string[max(found.start() - 80, 0) : found.start()]
    return bool(re.search(r"[;&|][\s\"]*$", before)) if previous else not re.search(r"(?<!\S)--?\w+\s+$", before)


def _start_of_word(line: str, position: int) -> int:
    """Where the path before a program's name begins."""
    path = re.search(r"[./~$][\w./${}-]*/$|\./$|\$\{?$", line[max(position - 200, 0) : position])
    return position - len(path[0]) if path else position


def _item(read: Callable[P, list[Call]], *arguments: P.args, **options: P.kwargs) -> Item:
    try:
        return read(*arguments, **options)
    except (UnsupportedError, MalformedError) as error:
        return error.with_traceback(None)
