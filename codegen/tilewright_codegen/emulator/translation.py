"""Makes a GPU kernel's source into host source. Only builtins, attributes and inline assembly change."""

import functools
import re
from pathlib import Path

from ..targets import Target
from .assembly import function_name, replace_assembly
from .instructions import ITEM_BYTES, Fragment, MatrixInstruction, find_instruction

KERNEL_FILE = "gpu_kernel"  # what debug information and the compiler's errors call the original source

_MATRIX_INSTRUCTION = re.compile(r"__builtin_amdgcn_((?:mfma|wmma)_\w+)|\"(mma\.sync[\w.]+)")
_SHARED = r"(?:__shared__|__attribute__\(\(shared\b(?:[^()]|\([^()]*\))*\)\))"
_DYNAMIC_SHARED = re.compile(rf"extern\s+{_SHARED}([^;]*?\[\]);")
_STATIC_SHARED = re.compile(rf"(?:static\s+)?({_SHARED})")
_UNROLL = re.compile(r'#pragma unroll.*|_Pragma\("unroll[^"]*"\)')


@functools.cache
def native_source(*names: str) -> str:
    return "".join(Path(__file__).with_name("native").joinpath(name).read_text(encoding="utf-8") for name in names)


def matrix_instructions(source: str, target: Target) -> list[MatrixInstruction]:
    names = {builtin or opcode for builtin, opcode in _MATRIX_INSTRUCTION.findall(source)}
    return [find_instruction(name, target) for name in sorted(names)]


def host_source(source: str, symbol: str, target: Target) -> str:
    """A file that exports `tw_emulator_image`, which describes the kernel `symbol`."""
    source = re.sub(r"\A//.*", "", source)  # it names the target, and would keep equal kernels apart in the cache
    kernel = _UNROLL.sub("", replace_assembly(source))  # rolled loops compile several times faster
    kernel = _DYNAMIC_SHARED.sub(r'extern \1 __asm__("tw_emulator_dynamic_shared");', kernel)
    kernel = _STATIC_SHARED.sub(r"__attribute__((used)) \1 static", kernel).replace("__shared__", "")
    entry = f"emulator::Entry<{symbol}>"
    return "\n".join(
        [
            f"#define EMULATE_{target.kind.upper()}",
            native_source("interface.h", "builtins.h"),
            *map(_define, matrix_instructions(source, target)),
            f'#line 1 "{KERNEL_FILE}"',
            kernel,
            'extern "C" __attribute__((visibility("default"))) const emulator::Image tw_emulator_image = {',
            f"    {entry}::run, {entry}::argument_bytes(),",
            "    __ehdr_start, _etext, __start_tw_shared, __stop_tw_shared};",
        ]
    )


def _define(instruction: MatrixInstruction) -> str:
    """The instruction's lane maps as tables, and the function that the kernel calls."""
    name, (a, b, d) = function_name(instruction.name), (instruction.a, instruction.b, instruction.d)
    item_bytes = ITEM_BYTES[instruction.dtype]
    sizes = a.items * item_bytes, b.items * item_bytes, d.items * instruction.sum_bytes
    call = f"emulator::multiply<{', '.join(map(str, sizes))}>({name}_maps, a, b, d)"
    # Modifiers (broadcasts, unsigned inputs, clamping) are not emulated, so they must have their plain values.
    if "_iu8_" in name:
        parameters, plain = (
            "bool a_signed, A a, bool b_signed, B b, D d, bool clamps",
            "a_signed && b_signed && !clamps",
        )
    elif "_mfma_" in name:
        parameters, plain = "A a, B b, D d, int cbsz, int abid, int blgp", "!cbsz && !abid && !blgp"
    else:
        parameters, plain = "A a, B b, D d", "true"
    return f"""
static const short {name}_a[] = {_places(a, instruction.lanes)};
static const short {name}_b[] = {_places(b, instruction.lanes)};
static const short {name}_d[] = {_places(d, instruction.lanes)};
static const emulator::MatrixInstruction {name}_maps = {{
    {d.rows}, {d.columns}, {a.columns}, emulator::{instruction.dtype}_format, {int(instruction.flushes_subnormals)},
    {a.items}, {b.items}, {d.items}, {name}_a, {name}_b, {name}_d}};
template <class A, class B, class D>
EMULATOR_INLINE D {name}({parameters}) __attribute__((enable_if({plain}, "these modifiers are not emulated"))) {{
    return {call};
}}"""


def _places(fragment: Fragment, lanes: int) -> str:
    places = (fragment.place(lane, item) for lane in range(lanes) for item in range(fragment.items))
    return "{" + ",".join(str(row * fragment.columns + column) for row, column in places) + "}"
