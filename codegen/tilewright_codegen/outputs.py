"""Single files that commands write. None replaces a file of another kind, and none is ever half written."""

import re
from pathlib import Path

from tilewright import ArgumentError

from .compile.cache import write_atomically

_MOST_BYTES_READ = 16 << 20


def check_output(path: Path, kind: str, signature: bytes) -> None:
    """Raises unless the path is free, or holds an earlier output: one whose start matches the pattern `signature`.

    Call it before the work starts. `kind` completes "it is not ...".
    """
    if path.is_dir():
        raise ArgumentError(f"{path} is a folder; name a file")
    if path.is_file():
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES_READ)
        if content and not re.match(signature, content, re.DOTALL):
            raise ArgumentError(f"{path} exists and is not {kind}; name another file, or remove that one")
    path.parent.mkdir(parents=True, exist_ok=True)


def write_output(path: Path, content: bytes) -> None:
    """Follows a link. A device or a pipe, such as /dev/stdout, is written as it is."""
    if path.exists() and not path.is_file():
        path.write_bytes(content)
    else:
        write_atomically(path.resolve(), content, durable=True)


def is_same_file(first: Path, second: Path) -> bool:
    """By any name or link, whether it exists yet or not."""
    return first.samefile(second) if first.exists() and second.exists() else first.resolve() == second.resolve()
