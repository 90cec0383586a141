"""Turns a kernel's inline assembly, one instruction to a statement, into calls of the emulator."""

import re
from collections.abc import Callable, Sequence

from .faults import NotEmulated

_STATEMENT = re.compile(r"\b(?:asm|__asm__)(?:\s+(?:volatile|__volatile__))?\s*\(\s*((?:\"(?:[^\"\\]|\\.)*\"\s*)+)")
_OPERAND = re.compile(r"[\s:,]*\"[^\"]*\"\s*(\()?")
_FIELD = re.compile(r"\{[^}]*\}|[^,\s][^,]*")

Fields = Sequence[Sequence[str]]  # the instruction's operands as C++; one in braces has several registers

# In a replacement, {0} is the first operand.
_REPLACEMENTS = {
    r"|s_wait_dscnt|s_nop|s_setprio|griddepcontrol\.\w+|prefetch\.global\.L2": "void()",
    r"s_barrier|bar\.sync": "tw_emulator_block_barrier()",
    r"cp\.async\.commit_group": "tw_emulator_commit_copies()",
    r"cp\.async\.wait_group": "tw_emulator_wait_for_copies({0})",
    r"cp\.async\.wait_all": "tw_emulator_commit_copies(), tw_emulator_wait_for_copies(0)",
    r"cvt\.f32\.f16": "{0} = emulator::f16_value({1})",
    r"cvt\.rn\.f16\.f32": "{0} = emulator::f16_bits({1})",
    r"cvt\.rn\.bf16\.f32": "{0} = emulator::bf16_bits({1})",
    r"cvt\.rn\.f16x2\.f32": "{0} = emulator::f16_bits({1}) << 16 | emulator::f16_bits({2})",
    r"cvt\.rn\.bf16x2\.f32": "{0} = emulator::bf16_bits({1}) << 16 | emulator::bf16_bits({2})",
    r"fma\.rz\.f32": "{0} = emulator::fused_toward_zero({1}, {2}, {3})",
    r"fma\.rn\.f16x2": "{0} = emulator::fused_pairs<emulator::f16_value, emulator::f16_bits>({1}, {2}, {3})",
    r"fma\.rn\.bf16x2": "{0} = emulator::fused_pairs<emulator::bf16_value, emulator::bf16_bits>({1}, {2}, {3})",
    r"lop3\.b32": "{0} = emulator::logic({1}, {2}, {3}, {4})",
    r"ex2\.approx\.ftz\.f32": "{0} = emulator::exp2({1})",
    r"rcp\.approx\.ftz\.f32": "{0} = emulator::reciprocal({1})",
}


def function_name(instruction: str) -> str:
    """The host function that stands for a matrix instruction."""
    return instruction.replace(".", "_") if "." in instruction else f"__builtin_amdgcn_{instruction}"


def replace_assembly(source: str) -> str:
    """The source with plain C++ for each asm statement. Every line keeps its number."""
    pieces, position = [], 0
    while statement := _STATEMENT.search(source, position):
        text = "".join(re.findall(r'"((?:[^"\\]|\\.)*)"', statement[1]))
        operands, end = _read_operands(source, statement.end())
        lines = "\n" * source.count("\n", statement.start(), end)
        pieces += [source[position : statement.start()], _translate(text, operands), lines]
        position = end
    return "".join([*pieces, source[position:]])


def _read_operands(source: str, position: int) -> tuple[list[str], int]:
    """The expressions that %0, %1 and so on stand for, and where the statement ends."""
    operands = []
    while constraint := _OPERAND.match(source, position):
        position = constraint.end()
        if constraint[1]:  # else a clobber
            depth = 1
            while depth:
                depth += {"(": 1, ")": -1}.get(source[position], 0)
                position += 1
            operands.append(" ".join(source[constraint.end() - 1 : position].split()))
    return operands, source.index(")", position) + 1


def _translate(text: str, operands: Sequence[str]) -> str:
    instruction = re.sub(r"^\s*;[^\\]*", "", text)  # a comment, for AMD
    instruction = re.sub(r"\\[nt]", " ", instruction).strip().removesuffix(";")
    opcode, _, rest = instruction.partition(" ")
    fields = [
        [re.sub(r"%(\d+)", lambda number: operands[int(number[1])], part) for part in field.strip("{}[] ").split(",")]
        for field in _FIELD.findall(rest)
    ]
    if ";" not in instruction:
        for pattern, replacement in _REPLACEMENTS.items():
            if re.fullmatch(pattern, opcode):
                return replacement.format(*(field[0] for field in fields))
        for pattern, translate in _TRANSLATORS.items():
            if re.fullmatch(pattern, opcode):
                return translate(opcode, fields)
    raise NotEmulated(f"the emulator does not know the assembly {instruction!r}")


def _copy_async(opcode: str, fields: Fields) -> str:
    destination, source, size = (field[0] for field in fields[:3])
    return f"tw_emulator_copy_async({destination}, (const void*)({source}), {size}, {fields[-1][0]})"


def _wait_for_loads(opcode: str, fields: Fields) -> str:
    loads = re.search(r"vmcnt\((.*?)\)(?:\s+\w+cnt|\s*$)", " ".join(field[0] for field in fields))
    return f"tw_emulator_wait_for_copies({loads[1]})" if loads else "void()"


def _load_matrices(opcode: str, fields: Fields) -> str:
    results, (address,) = fields
    call = f"tw_emulator_load_matrices(result_.item, {len(results)}, {int('.trans' in opcode)}, {address})"
    return _assign(results, f"emulator::Registers<unsigned, {len(results)}> result_; {call}")


def _load_words(opcode: str, fields: Fields) -> str:
    results, (address,) = fields
    words = f"emulator::Registers<unsigned, {len(results)}>"
    return _assign(
        results,
        f"struct alignas({4 * len(results)}) Words_ : {words} {{}}; const Words_ result_ = *(const Words_*){address}",
    )


def _multiply(opcode: str, fields: Fields) -> str:
    results, a, b, c = fields
    sum_type = {"s32": "int", "f32": "float", "f64": "double"}[opcode[-3:]]
    input_type = "double" if sum_type == "double" else "unsigned"
    registers = [
        f"emulator::Registers<{kind}, {len(field)}>{{{', '.join(f'{kind}({item})' for item in field)}}}"
        for kind, field in ((input_type, a), (input_type, b), (sum_type, c))
    ]
    return _assign(results, f"const auto result_ = {function_name(opcode)}({', '.join(registers)})")


def _assign(results: Sequence[str], computation: str) -> str:
    assignments = " ".join(f"{result} = result_.item[{index}];" for index, result in enumerate(results))
    return f"({{ {computation}; {assignments} }})"


_TRANSLATORS: dict[str, Callable[[str, Fields], str]] = {
    r"cp\.async\.c[ag]\.shared\.global(\.L2::\d+B)?": _copy_async,
    r"ldmatrix\.sync\.aligned\.m8n8\.x[124](\.trans)?\.shared\.b16": _load_matrices,
    r"ld\.global\.cs(\.v[24])?\.u32": _load_words,
    r"s_waitcnt": _wait_for_loads,
    r"mma\.sync\.[\w.]+": _multiply,
}
