"""Gathers what the header and the launcher print, from a library's choice for a problem."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jinja2

from tilewright import Choice, Library, Problem
from tilewright.library import PathLike
from tilewright.manifest.launches import Argument
from tilewright.manifest.recipes import buffer_slots
from tilewright.problems import FULL_ALIGNMENT

from ..compile.toolchain import SOURCE_SUFFIX
from ..contract import WORKSPACE_ALIGNMENT
from ..emulator.device import source_of
from ..library.folder import write_folder
from ..targets import Target, find_target
from .names import check_function_name, suits_a_parameter

_LITERAL_TYPES = {"i32": "int32_t", "u32": "uint32_t", "i64": "int64_t", "f32": "float"}
_NOT_FINITE = {"inf": "__builtin_inff()", "-inf": "-__builtin_inff()", "nan": '__builtin_nanf("")'}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


@dataclass(frozen=True)
class _Buffer:
    """`name` is what the header calls it. The launcher says `variable`, which no user's name can disturb."""

    name: str
    variable: str
    align: int
    needed: bool  # an empty one may be null
    description: str
    is_written: bool = True

    @property
    def c_type(self) -> str:
        return "void*" if self.is_written else "const void*"


@dataclass(frozen=True)
class _Kernel:
    """A kernel under a name and a namespace of the export's own, so that any number of exports link together."""

    name: str
    source: str

    @property
    def macros(self) -> list[str]:
        return list(dict.fromkeys(re.findall(r"^\s*#define (\w+)", self.source, re.MULTILINE)))


def export(
    library: Library,
    problem: Problem | str,
    out: PathLike,
    *,
    target: str | None = None,
    instance: str | None = None,
    name: str | None = None,
) -> list[Path]:
    """Writes `NAME.h`, the launcher that is the one file to compile, and the kernels. Gives their paths."""
    choice = library.choose(problem, target, instance=instance)
    machine, launches = find_target(choice.instance.target), choice.solution.launches
    name = f"tilewright_{choice.instance.op}" if name is None else name
    check_function_name(name)

    kernels: dict[str, _Kernel] = {}
    for launch in launches:
        renamed = f"{name}_kernel{len(kernels) + 1}"
        source = source_of(library.manifest, machine.name, launch).replace(f"{launch.symbol}(", f"{renamed}(")
        kernels.setdefault(launch.symbol, _Kernel(renamed, source))
    launcher = f"{name}{SOURCE_SUFFIX[machine.kind]}"
    variables = _variables(choice.query.problem)
    context = {
        "name": name,
        "choice": choice,
        "target": machine,
        "command": f"{_compiler_command(machine)} -c {launcher}",
        "buffers": _buffers(choice),
        "kernels": kernels,
        "launches": launches,
        "map_modes": {each.value["mode"] for launch in launches for each in launch.arguments if _is_map(each)},
        "uses_tiles": any("ldtilecfg" in kernel.source for kernel in kernels.values()),
        "is_map": _is_map,
        "address": partial(_address, variables),
        "passed": partial(_passed, variables),
    }
    files = {
        launcher: _TEMPLATES.get_template("gpu.j2" if machine.is_gpu else "cpu.j2").render(context),
        f"{name}.h": _TEMPLATES.get_template("header.j2").render(context),
        **{f"{kernel.name}.hpp": kernel.source for kernel in kernels.values()},
    }
    write_folder(Path(out), {path: text.encode() for path, text in files.items()}, ledger=f".{name}-files.txt")
    return [Path(out) / path for path in files]


def _compiler_command(target: Target) -> str:
    if target.kind == "cuda":
        number = target.architecture.removeprefix("sm_")
        return f"nvcc -std=c++17 -O3 --fmad=false -gencode arch=compute_{number},code=sm_{number}"
    flags = " ".join(flag for flag in target.flags if not flag.startswith("--target="))
    compiler = "hipcc" if target.is_gpu else "c++ -fopenmp"
    return f"{compiler} -std=c++17 -O3 -ffp-contract=off -fno-strict-aliasing -fno-math-errno {flags}"


def _buffers(choice: Choice) -> list[_Buffer]:
    problem, workspace_bytes, buffers = choice.query.problem, choice.solution.workspace_bytes, []
    for name in buffer_slots(problem):
        if operand := problem.operands.get(name):
            description = f"{operand.dtype}, shape {operand.shape}, strides {operand.strides} in elements"
            variable = _variables(problem).get(name, name)
            shown = name if name == variable or suits_a_parameter(name) else variable
            is_written = name in ("out", *problem.further_outputs)
            buffers.append(_Buffer(shown, variable, operand.align, 0 not in operand.shape, description, is_written))
    align = WORKSPACE_ALIGNMENT if find_target(choice.instance.target).is_gpu else FULL_ALIGNMENT
    description = f"{workspace_bytes} bytes that only this call uses" if workspace_bytes else "unused; may be null"
    return [
        *buffers,
        _Buffer("workspace", "workspace", align if workspace_bytes else 1, workspace_bytes > 0, description),
    ]


def _is_map(argument: Argument) -> bool:
    return argument.type == "tensor_map" and argument.buffer is not None


def _variables(problem: Problem) -> dict[str, str]:
    """The launcher's names for a formula's operands, by buffer."""
    return {problem.buffer_of(each.name): f"operand_{index}" for index, each in enumerate(problem.formula_operands)}


def _address(variables: Mapping[str, str], argument: Argument) -> str:
    buffer = argument.buffer or "nullptr"
    return f"at({variables.get(buffer, buffer)}, {argument.byte_offset})"


def _passed(variables: Mapping[str, str], argument: Argument) -> str:
    """The C++ expression of an argument."""
    if argument.type == "tensor_map":
        return f"encoded_{argument.name}" if argument.buffer else "CUtensorMap{}"
    if argument.type == "pointer":
        return _address(variables, argument)
    return _NOT_FINITE.get(str(argument.value)) or f"{_LITERAL_TYPES[argument.type]}({argument.value})"
