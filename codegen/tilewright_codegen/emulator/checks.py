"""Compiles host source with a call of the emulator before each access to memory.

The calls go into the optimized LLVM text. There an access states its size and the alignment that its type promises,
which is what a GPU's compiler relies on when it picks a wide instruction.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ..compile import Binary
from ..compile.cache import digest
from ..compile.clang import CpuCompiler
from .faults import NotEmulated

_FLAGS = (
    *("-x", "c++", "-std=c++17", "-nostdinc", "-fPIC", "-fvisibility=hidden", "-w"),
    *("-fno-exceptions", "-fno-stack-protector", "-fno-strict-aliasing", "-fno-math-errno", "-ffp-contract=off"),
    *("-fno-unroll-loops", "-ftrivial-auto-var-init=pattern", "-fsanitize=array-bounds,integer-divide-by-zero"),
    *("-gdwarf-4", "-gline-tables-only", "-fdebug-compilation-dir=."),
)
_BACK_END_FLAGS = ("-x", "ir", "-Xclang", "-disable-llvm-passes")
_OWN_DIGEST = digest(Path(__file__).read_bytes())

_TYPE = r"(?P<type><[^>]*>|\{[^}]*\}|\[[^]]*\]|\w+)"
_VALUE = r"(?:[^,()]|\((?:[^()]|\([^()]*\))*\))+"
_ALIGN = r"align (?P<align>\d+)"
_TOUCHES_MEMORY = re.compile(r"  (?:%\S+ = )?(load|store|atomicrmw|cmpxchg|(?:tail )?call .*@llvm\.(?:mem|masked))")
_ACCESSES = {
    "load": re.compile(rf"load (?:volatile )?{_TYPE}, ptr (?P<pointer>{_VALUE}), {_ALIGN}"),
    "store": re.compile(rf"store (?:volatile )?{_TYPE} .*, ptr (?P<pointer>{_VALUE}), {_ALIGN}"),
    "atomicrmw": re.compile(rf"atomicrmw \w+ ptr (?P<pointer>{_VALUE}), {_TYPE} .*, {_ALIGN}"),
}
_COPY = re.compile(rf"@llvm\.mem\w+[.\w]*\(ptr (?P<to>{_VALUE}), (?P<from>{_VALUE}), i64 (?P<bytes>{_VALUE}),")
_PARAMETER = re.compile(rf"(?:ptr |noundef |nonnull |{_ALIGN} |dereferenceable\(\d+\) )*(?P<pointer>.*)")
_LOCAL = re.compile(r"  (%\S+) = (?:alloca |getelementptr .*, ptr (%[\w.]+),)")


@dataclass(frozen=True)
class CheckingCompiler:
    host: CpuCompiler  # its flags include the optimization level

    @property
    def version(self) -> str:
        return self.host.version

    @property
    def identity(self) -> str:
        return repr((self.host.identity, _OWN_DIGEST))

    def compile(self, source: str) -> Binary:
        text = self.host.clang.intermediate(source, [*_FLAGS, *self.host.flags])
        return replace(self.host, flags=(*self.host.flags, *_BACK_END_FLAGS)).compile("\n".join(_with_checks(text)))


def _with_checks(text: str) -> Iterator[str]:
    local_pointers: set[str] = set()  # into a lane's own variables, which need no check
    for line in text.splitlines():
        if line.startswith("define"):
            local_pointers.clear()
        elif (local := _LOCAL.match(line)) and (local[2] is None or local[2] in local_pointers):
            local_pointers.add(local[1])
        elif operation := _TOUCHES_MEMORY.match(line):
            location = "".join(re.findall(r", !dbg !\d+", line))
            for check, pointer, size, alignment in _accesses(operation[1], line):
                if pointer not in local_pointers:
                    yield f"  call void @tw_emulator_{check}(ptr {pointer}, i64 {size}, i64 {alignment or 1}){location}"
        yield line
    yield from (f"declare void @tw_emulator_{check}(ptr, i64, i64)" for check in ("read", "write", "update"))


def _accesses(operation: str, line: str) -> Iterator[tuple[str, str, str, str | None]]:
    if operation in _ACCESSES and (access := _ACCESSES[operation].search(line)):
        size = f"ptrtoint (ptr getelementptr ({access['type']}, ptr null, i32 1) to i64)"
        yield {"load": "read", "store": "write"}.get(operation, "update"), access["pointer"], size, access["align"]
    elif copy := _COPY.search(line):
        for check, text in (("read", copy["from"]), ("write", copy["to"])):
            if not text.startswith("i8") and (parameter := _PARAMETER.fullmatch(text)):  # memset has no source
                yield check, parameter["pointer"], copy["bytes"], parameter["align"]
    else:
        raise NotEmulated(f"the emulator cannot check this access: {line.strip()}")
