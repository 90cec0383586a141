"""A folder of byte strings by key that processes share. It is bounded in size, and each entry is checked by hash."""

import contextlib
import hashlib
import os
import random
import uuid
from dataclasses import dataclass
from pathlib import Path

import platformdirs

import tilewright
from tilewright.settings import user_path

_DEFAULT_MEGABYTES = 2048
_PRUNES_PER_FILL = 32  # so the folder passes its bound by about 1/32 at most


def digest(*parts: str | bytes) -> str:
    """The SHA-256 of a sequence, in hexadecimal. Moving text from one part to the next changes it."""
    hashes = (hashlib.sha256(part.encode() if isinstance(part, str) else part).digest() for part in parts)
    return hashlib.sha256(b"".join(hashes)).hexdigest()


def write_atomically(path: Path, data: bytes, *, durable: bool = False) -> None:
    """Readers see the old file or all of the new one. A `durable` one is on the disk before it gets its name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@dataclass(frozen=True)
class Cache:
    folder: Path
    limit_bytes: int

    @classmethod
    def from_environment(cls) -> "Cache":
        folder = os.environ.get("TILEWRIGHT_CACHE") or platformdirs.user_cache_dir("tilewright")
        megabytes = os.environ.get("TILEWRIGHT_CACHE_MB") or str(_DEFAULT_MEGABYTES)
        if not megabytes.isdecimal():
            raise tilewright.Error(f"TILEWRIGHT_CACHE_MB must be a whole number of megabytes, not {megabytes!r}")
        return cls(user_path(folder), int(megabytes) << 20)

    def get(self, key: str) -> bytes | None:
        """The value, or None if it is absent or damaged."""
        path = self._path(key)
        try:
            checksum, _, value = path.read_bytes().partition(b"\n")
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return value if checksum == digest(key, value).encode() else None

    def put(self, key: str, value: bytes) -> None:
        """Keeps the value if it can: a full or read-only cache costs time, and stops nothing."""
        with contextlib.suppress(OSError):
            write_atomically(self._path(key), digest(key, value).encode() + b"\n" + value)
            # Listing the folder is slow. Chance spaces the listings out, with no count for processes to share.
            if random.SystemRandom().random() * self.limit_bytes <= len(value) * _PRUNES_PER_FILL:
                self.prune()

    def prune(self) -> None:
        """Removes the entries that were used longest ago, until the rest fit."""
        entries = []
        for path in (*self.folder.glob("entries/*.entry"), *self.folder.glob("entries/.*.partial")):
            with contextlib.suppress(FileNotFoundError):  # another process prunes too
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > self.limit_bytes:
                path.unlink(missing_ok=True)

    def __str__(self) -> str:
        return f"{self.folder}, up to {self.limit_bytes >> 20:,} MB"

    def _path(self, key: str) -> Path:
        return self.folder / "entries" / f"{key}.entry"
