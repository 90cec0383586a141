"""Tables: finds a header, tells from it whose table this is, and splits the rows under it."""

import csv
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

from . import aiter, aiter_experts, blas, own_table
from .calls import Call, MalformedError, Source, UnsupportedError
from .fields import Fields, names, plain

DELIMITERS = ",;\t|"
#: What a spreadsheet or a numbered list puts in a cell that starts with #.
HASH_CELL = r"#(?:\d+|N/A|[A-Z/0]+[!?]|#+)?"

_LOG_PREFIX = re.compile(r"\s*(?:\[[^\]]*\]:?\s*)+")  # as in `[0]:transA`, where hipblaslt-bench numbers its results
_NUMBER = re.compile(r"[-+]?\d[\d\s.,x]*(?:[eE][-+]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(e[-+]?\d+)?", re.IGNORECASE)
_SIZE_COLUMNS = names("m n k rocblas_Gflops")
_SIGN_OF_A_HEADER = re.compile(r"(?<!\w)(?:size)?[nk](?!\w)|model_dim|gflops")
_SUMMARY = re.compile(r"(grand |sub-?)?totals?:?|sum|average|geomean", re.IGNORECASE)


@dataclass(frozen=True)
class _Dialect:
    """One program's columns. A program writes each row up to its time, so a shorter one was cut."""

    read: Callable[[Fields], Call]
    synonyms: Mapping[str, str]
    whole_rows: bool = False


def _dialect(columns: set[str], source: Source) -> _Dialect | None:
    if columns >= aiter_experts.COLUMNS:
        return _Dialect(aiter_experts.read_row, {})
    in_blas_terms = {blas.SYNONYMS.get(column, column) for column in columns}
    if in_blas_terms >= {"transa", "m", "n", "k"}:
        return _Dialect(blas.read_row, blas.SYNONYMS, whole_rows="us" in columns)
    if columns >= {"m", "n", "k"} and aiter.has_table(columns, source):
        return _Dialect(aiter.read_row, aiter.SYNONYMS, whole_rows=True)
    if own_table.operation_of(columns):
        return _Dialect(own_table.read_row, own_table.SYNONYMS)
    return None


def _read_other_row(_fields: Fields) -> Call:
    raise UnsupportedError("a row under a header that does not name the sizes of a GEMM or a convolution")


@dataclass(frozen=True)
class Header:
    """The line that names the columns of the rows under it."""

    delimiter: str
    columns: tuple[str, ...]
    dialect: _Dialect
    source: Source

    @classmethod
    def find(cls, line: str, source: Source) -> Self | None:
        """The header that this line is. That of another routine's table counts too, since it ends the last one."""
        if not _SIGN_OF_A_HEADER.search(line.lower()):
            return None
        for delimiter in DELIMITERS:
            if line.count(delimiter) >= 2:
                cells = _cells(re.sub(r"^\s*#\s*(?=\w)", "", line), delimiter)
                columns = [re.sub(r"^\[\d+\]:", "", cell) for cell in cells]  # a spreadsheet may have moved the number
                known = set(map(plain, columns))
                if dialect := _dialect(known, source):
                    return cls(delimiter, tuple(columns), dialect, source)
                if len(known & _SIZE_COLUMNS) >= 2 and not any(map(_NUMBER.fullmatch, columns)):
                    return cls(delimiter, tuple(columns), _Dialect(_read_other_row, {}), source)
        return None

    def has_row(self, line: str) -> bool:
        """Whether the line is a row, perhaps a faulty one, and not other text among the rows."""
        if self.delimiter not in line:
            return False
        cells = _cells(line, self.delimiter)
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
        return numbers >= 2 or (numbers == 1 and (len(cells) == len(self.columns) or cells[0].isdecimal()))

    def read_row(self, line: str) -> Call:
        cells, width = _cells(line, self.delimiter), len(self.columns)
        if any(map(_SUMMARY.fullmatch, cells)):
            raise UnsupportedError("a row that sums up the others")
        if len(cells) < width and line.count('"') % 2 and f'"{cells[-1]}' in line:
            raise MalformedError("a cell has a line break in it, or a quote that is not closed")
        missing = self.columns[len(cells) : self.columns.index("us") + 1 if "us" in self.columns else width]
        if any(cells[width:]) or (self.dialect.whole_rows and any(missing)):
            raise MalformedError(f"{len(cells)} cells under a header of {width}")
        if self._is_commented_out(cells[0]):
            raise UnsupportedError("a row that is commented out")
        pairs = [(name, self._text(name, cell)) for name, cell in zip(self.columns, cells, strict=False) if cell]
        return self.dialect.read(Fields(pairs, self.source, self.dialect.synonyms, in_table=True))

    def _is_commented_out(self, first: str) -> bool:
        if first[1:].isdecimal() and plain(self.columns[0]) in {"m", "n", "k", "b", "batch", "count", "cunum"}:
            return first[0] == "#"
        return first.startswith("#") and not re.fullmatch(HASH_CELL, first)

    def _text(self, name: str, cell: str) -> str:
        """Where cells end in semicolons, a comma in a factor is the decimal mark."""
        is_factor = self.delimiter == ";" and plain(name) in ("alpha", "beta")
        return cell.replace(",", ".") if is_factor and _DECIMAL_COMMA.fullmatch(cell) else cell


def _cells(line: str, delimiter: str) -> list[str]:
    if (prefix := _LOG_PREFIX.match(line)) and not line.startswith(delimiter, prefix.end()):
        line = line[prefix.end() :]
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise MalformedError(str(error)) from None
    return [cell.strip() for cell in cells] or [""]
