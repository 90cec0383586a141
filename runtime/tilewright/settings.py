"""The environment variables that steer the runtime. They are read at each call, so a change takes effect at once."""

import os
import re
import sys
import warnings
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from .errors import ArgumentError, TilewrightWarning

MOST_THREADS = 1024
_NEVER_LOGS = re.compile(
    r"\.(jsonl?|trials|ya?ml|toml|[ct]sv|py|ipynb|sh|md|svg|cmake|[ch](pp)?|cu|hip)", re.IGNORECASE
)

LOG_VARIABLE = b"TILEWRIGHT_LOG"

#: The dictionary behind os.environ, whose own `get` takes a microsecond for each variable that is not set.
environment = os.environ._data  # type: ignore[attr-defined]
_variable = environment.get


def user_path(path: str | os.PathLike[str]) -> Path:
    """Expands `~` as a shell does: `~name` is a plain file's name unless there is such a user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  # Path.expanduser raises there


class SelectionSettings(NamedTuple):
    instance: str
    disabled: tuple[str, ...]
    tuning_file: str


SELECTION_VARIABLES = b"TILEWRIGHT_INSTANCE", b"TILEWRIGHT_DISABLE", b"TILEWRIGHT_TUNING_DB"
_INSTANCE, _DISABLE, _TUNING_DB = SELECTION_VARIABLES


def selection_key() -> tuple[bytes | None, ...]:
    """Changes whenever `selection_settings` does, and costs far less."""
    return _variable(_INSTANCE), _variable(_DISABLE), _variable(_TUNING_DB)


def selection_settings() -> SelectionSettings:
    return _selection_settings(selection_key())


@lru_cache(maxsize=1)
def _selection_settings(key: tuple[bytes | None, ...]) -> SelectionSettings:
    instance, disabled, tuning_file = (os.fsdecode(value or b"").strip() for value in key)
    return SelectionSettings(instance, tuple(re.findall(r"[^\s,;]+", disabled)), tuning_file)


omp_setting = partial(_variable, b"OMP_NUM_THREADS")
OMP_SETTING_AT_IMPORT = omp_setting()


def blas_thread_settings() -> list[bytes]:
    """A BLAS starts with the count of one of these."""
    names = b"OPENBLAS", b"MKL", b"BLIS", b"GOTO", b"OMP"
    return [value for name in names if (value := _variable(name + b"_NUM_THREADS"))]


def chosen_thread_count() -> int | None:
    given = _variable(b"TILEWRIGHT_NUM_THREADS")
    if not given:
        return None
    if not (given.strip().isdigit() and 1 <= int(given) <= MOST_THREADS):
        raise ArgumentError(f"TILEWRIGHT_NUM_THREADS must be from 1 to {MOST_THREADS}, not {os.fsdecode(given)!r}")
    return int(given)


def dependent_launch() -> bool:
    """False under `TILEWRIGHT_DEPENDENT_LAUNCH=0`. Read when a solution is loaded."""
    return bool(_variable(b"TILEWRIGHT_DEPENDENT_LAUNCH") != b"0")


def uses_c_calls() -> bool:
    """False under `TILEWRIGHT_C_CALLS=0`. Read when PyTorch's kernels are replaced, and at a call of a new shape."""
    return bool(_variable(b"TILEWRIGHT_C_CALLS") != b"0")


def uses_cpp_calls() -> bool:
    """False under `TILEWRIGHT_CPP_CALLS=0`. Read when PyTorch's kernels are replaced."""
    return bool(_variable(b"TILEWRIGHT_CPP_CALLS") != b"0")


log_setting = partial(_variable, LOG_VARIABLE)


def log_call(problem: object, count: int) -> None:
    """Under `TILEWRIGHT_LOG`, writes the call as a line of a workload: to stderr for 1, else to the file named."""
    setting = log_setting()
    if not setting or setting.lower() in (b"0", b"false", b"no", b"off"):
        return
    line = f"{problem}\n" if count == 1 else f"{problem} count={count}\n"
    if setting.lower() in (b"1", b"true", b"yes", b"on"):
        sys.stderr.write(line)
        return
    try:
        path = user_path(os.fsdecode(setting))
        _prepare_log(path)
        with path.open("a", encoding="utf-8") as log:
            log.write(line)
    except OSError as error:
        warnings.warn(f"TILEWRIGHT_LOG cannot be written: {error}", TilewrightWarning, stacklevel=1)


@lru_cache(maxsize=16)
def _prepare_log(path: Path) -> None:
    """Refuses a file that problem lines would damage, and ends an unfinished last line."""
    if not (path.is_file() and path.stat().st_size):
        return
    with path.open("r+b") as file:
        start = file.read(4096)
        is_other = b"\0" in start or start.startswith(b'{"version"') or _NEVER_LOGS.fullmatch(path.suffix)
        if is_other and not re.match(rb"\w+ \w+=\d", start):
            raise OSError(f"{path} exists and is not a log; name another file")
        file.seek(-1, os.SEEK_END)
        if file.read(1) != b"\n":
            file.write(b"\n")
