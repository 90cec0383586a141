"""Reads target files. A file takes what it leaves out from its `base`."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import MISSING, fields
from pathlib import Path
from types import MappingProxyType
from typing import Any, NoReturn

import tilewright
from tilewright.select.sites import target_name

from .rules import FILE_KEYS, Fault, check_keys, check_name, check_target
from .target import ARCHITECTURE_FLAG, Target

MAX_BYTES = 1 << 18
MAX_FILES = 256

_NOT_INHERITED = ("aliases", "also_runs_on", "relatives")  # they say which machine this is
_BUFFER_FORMATS = {32: 0x3100_4000, 64: 0x0002_0000}  # by wave size, for a file that gives none


class TargetFileError(tilewright.Error, ValueError):
    """A target file that cannot be used."""


def read_folder(folder: Path, shipped: Mapping[str, Target], trusted: bool = False) -> dict[str, Target]:
    """A folder's targets by name. A base is another of its files or, failing that, one of `shipped`."""
    try:
        found = sorted(path for path in folder.iterdir() if path.suffix.lower() == ".toml" and path.name[0] != ".")
    except OSError as error:
        message = f"TILEWRIGHT_TARGETS must name a folder of .toml files, but {folder} cannot be listed"
        raise TargetFileError(f"{message}: {error.strerror}.") from None
    if len(found) > MAX_FILES:
        raise TargetFileError(f"{folder} has {len(found):,} .toml files; the limit is {MAX_FILES}.")
    files: dict[str, _File] = {}
    for file in map(_File, found):
        if files.setdefault(file.name, file) is not file:
            file.refuse(f"{files[file.name].path.name} is for {file.name} too; keep one.")
    targets: dict[str, Target] = {}
    while waiting := [file for name, file in files.items() if name not in targets]:
        ready = [file for file in waiting if file.base in (file.name, *targets) or file.base not in files]
        if not ready:
            waiting[0].refuse(f"the bases of {', '.join(file.name for file in waiting)} go round in a circle.", "base")
        targets |= {file.name: file.target({**shipped, **targets}, trusted) for file in ready}
    return dict(sorted(targets.items()))


def read_file(path: Path, bases: Mapping[str, Target]) -> Target:
    return _File(path).target(bases, trusted=False)


class _File:
    def __init__(self, path: Path) -> None:
        self.path, self.name, self._text = path, target_name(path.stem), ""
        try:
            check_name(self.name)
            if not path.is_file():
                self.refuse("this is no file, or a link to none.")
            if path.stat().st_size > MAX_BYTES:
                self.refuse(f"a target file may hold at most {MAX_BYTES:,} bytes.")
            self._text = path.read_text(encoding="utf-8-sig")
            self._values = tomllib.loads(self._text)
            check_keys(self._values)
        except OSError as error:
            self.refuse(f"cannot be read: {error.strerror}.")
        except UnicodeDecodeError as error:
            self.refuse(f"this is not UTF-8 text: {error.reason}. Save the file as UTF-8.")
        except (ValueError, RecursionError) as error:
            place = re.search(r"at line (\d+)", str(error))  # the error has no attribute for it before Python 3.14
            self._refuse_at(int(place[1]) if place else 1, f"this is not TOML: {error}.{self._hidden_cause()}")
        except Fault as fault:
            self.refuse(*fault.args)
        self.base = target_name(self._values.pop("base", "").strip())

    def _hidden_cause(self) -> str:
        code = re.sub("#.*", "", self._text)
        if found := re.search(r"[^\t\n -~]", code):
            line = code.count("\n", 0, found.start()) + 1
            return f" Line {line} has the character {found[0]!a}; use plain quotes and spaces."
        return ' A line reads key = value, with text in quotes: base = "gfx1100".'

    def refuse(self, message: str, key: str = "") -> NoReturn:
        given = key and re.search(rf"(?m)^[ \t\[]*{re.escape(key)}[ \t]*[=\]]", self._text)
        self._refuse_at(self._text.count("\n", 0, given.start()) + 1 if given else 1, message)

    def _refuse_at(self, line: int, message: str) -> NoReturn:
        raise TargetFileError(f"{self.path}:{line}: {message}") from None

    def target(self, bases: Mapping[str, Target], trusted: bool) -> Target:
        """Unless `trusted`, the values are checked against each other too, which takes time."""
        values = _merged(self._inherited(bases), self._values)
        lacking = [each.name for each in fields(Target) if each.default is each.default_factory is MISSING]
        if lacking := [key for key in lacking if key not in ("name", *values)]:
            self.refuse(f'it lacks {", ".join(lacking)}. Give them, or a target to take them from: base = "gfx1100".')
        prefix, flags = ARCHITECTURE_FLAG.get(values["kind"]), values.get("flags", ())
        if prefix and not any(flag.startswith(prefix) for flag in flags):
            values["flags"] = (prefix + self.name, *flags)
        if values["kind"] == "hip":
            values.setdefault("buffer_format", _BUFFER_FORMATS.get(values.get("wave_size", 0), 0))
        tables = {key: values.pop(key) for key in list(values) if key not in (*FILE_KEYS, "bases")}
        target = Target(name=self.name, tables=MappingProxyType(tables), **values)
        try:
            if not trusted:
                check_target(target)
        except Fault as fault:
            self.refuse(*fault.args)
        return target

    def _inherited(self, known: Mapping[str, Target]) -> dict[str, Any]:
        if not self.base:
            return {}
        if self.base not in known:
            self.refuse(f"the base {self.base!r:.60} is no target; the targets are {', '.join(known)}.", "base")
        base = known[self.base]
        if self._values.get("kind", base.kind) != base.kind:
            self.refuse(f"kind is {self._values['kind']}, but that of its base {base.name} is {base.kind}.", "kind")
        values = {key: getattr(base, key) for key in FILE_KEYS if key != "base"} | dict(base.tables)
        if base.name == self.name:  # it changes some values of a shipped target
            return values | {"bases": base.bases}
        if prefix := ARCHITECTURE_FLAG.get(base.kind):
            # A file that is named for a product, not an architecture, compiles as its base does.
            is_architecture = re.fullmatch(r"(gfx|sm_)[0-9a-f]+", self.name)
            values["flags"] = tuple(flag for flag in base.flags if not (is_architecture and flag.startswith(prefix)))
        return {key: value for key, value in values.items() if key not in _NOT_INHERITED} | {"bases": base.lineage}


def _merged(base: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Tables merge key by key, at any depth; any other value replaces the base's. None can then be changed."""
    merged = dict(base)
    for key, value in own.items():
        if isinstance(value, dict):
            inherited = base.get(key)
            merged[key] = MappingProxyType(_merged(inherited if isinstance(inherited, Mapping) else {}, value))
        else:
            merged[key] = tuple(value) if isinstance(value, list) else value
    return merged
