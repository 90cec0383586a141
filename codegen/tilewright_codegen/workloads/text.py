"""A workload file's bytes, within limits, and its lines as a shell would join them."""

import io
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from tilewright import ArgumentError

MOST_BYTES = 2**30
MOST_LINES = 20_000_000
LONGEST_LINE = 2**16

_CHUNK = 2**24
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
_COMMENT = re.compile(r"(?<!\S)#")


def file_bytes(path: str) -> bytes:
    too_large = ArgumentError(
        f"{path} is past the limit of {MOST_BYTES:,} bytes or {MOST_LINES:,} lines; "
        "split it, and join what `tilewright workload` prints for the parts"
    )
    content, lines = io.BytesIO(), 0
    try:
        with Path(path).open("rb") as file:
            if os.fstat(file.fileno()).st_size > MOST_BYTES:
                raise too_large
            while chunk := file.read(_CHUNK):  # a pipe has no size
                if b"\0" in chunk:
                    raise ArgumentError(f"{path} is UTF-16 or binary; save it as UTF-8 text.")
                content.write(chunk)
                lines += max(chunk.count(b"\n"), chunk.count(b"\r"))
                if content.tell() > MOST_BYTES or lines > MOST_LINES:
                    raise too_large
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    return content.getvalue()


def decoded(content: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", errors="replace")


def logical_lines(content: bytes, stands_alone: Callable[[str], bool]) -> Iterator[tuple[int, str]]:
    """Numbered lines. A backslash continues one, unless it ends a comment or the next line `stands_alone`."""
    pending, first = "", 0
    for number, physical in enumerate(decoded(content), start=1):
        line = physical.replace("\ufeff", "").rstrip()  # files joined with cat keep their marks
        if "\x1b" in line:
            line = _COLOUR_CODE.sub("", line).rstrip()
        if pending and (len(pending) > LONGEST_LINE or stands_alone(line)):
            yield first, pending
            pending = ""
        first = first if pending else number
        if line.endswith("\\") and not _COMMENT.search(line):
            pending += line[:-1] + " "
        else:
            yield first, pending + line
            pending = ""
    if pending:
        yield first, pending
