"""`widen_pair` gives each code's exact value at each place of a word, whatever its neighbours and its zero point."""

import itertools
import struct

import ml_dtypes
import numpy as np
import pytest

from tilewright.weights import CODES
from tilewright_codegen.emulator.kernel import EmulatedKernel
from tilewright_codegen.source import render
from tilewright_codegen.source.rendering import prelude_for
from tilewright_codegen.support.weight_pairs import PairWidening
from tilewright_codegen.targets import find_target

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}
FLOATS = {"f4e2m1": ml_dtypes.float4_e2m1fn, "f8e4m3": ml_dtypes.float8_e4m3fn}
KINDS = list(itertools.product(CODES, TYPES))
WORDS, THREADS = 4096, 64


def source_for(target):
    """One kernel for all kinds. It widens each word of `words[kind]` with the zero point beside it."""
    definitions, calls = [], []
    for index, (name, dtype) in enumerate(KINDS):
        code, definition = CODES[name], PairWidening(CODES[name], dtype, target).definition
        text = render(definition.template, target.name, **definition.context)
        definitions.append(f"namespace kind{index} {{\n{text}}}\n")
        at = f"({index * WORDS} + i)"
        pair = f"kind{index}::widen_pair(words[2 * {at}], k{f', words[2 * {at} + 1]' * code.is_integer})"
        calls.append(f"for (int k = 0; k < {code.per_word}; k += 2) pairs[4 * {at} + k / 2] = {pair};\n")
    loop = f"for (int i = thread_index(); i < {WORDS}; i += {THREADS}) {{\n{''.join(calls)}}}"
    body = f"{''.join(definitions)}TW_KERNEL({THREADS}, 1) kernel(const u32* words, u32* pairs) {{\n{loop}\n}}\n"
    return prelude_for(body, target.kind) + body


@pytest.mark.parametrize("target", ["sm_80", "gfx942"])
def test_every_code_is_exact(target):
    random, machine = np.random.default_rng(0), find_target(target)
    words, pairs, wanted = np.zeros((len(KINDS), WORDS, 2), np.uint32), np.zeros((len(KINDS), WORDS, 8), np.uint16), []
    for (name, _), each in zip(KINDS, words, strict=True):
        bits = CODES[name].bits
        codes = random.permuted(np.tile(np.arange(WORDS) % 2**bits, (32 // bits, 1)), axis=1).T
        each[:, 0] = (codes << np.array(CODES[name].shifts)).sum(1)
        each[:, 1] = zeros = np.arange(WORDS) % min(2**bits + 1, 256)  # GPTQ's 4-bit zero points reach 16
        wanted.append(codes.astype(np.uint8).view(FLOATS[name]) if name in FLOATS else codes - zeros[:, None])

    spans = [(array.ctypes.data, array.ctypes.data + array.nbytes) for array in (words, pairs)]
    arguments = struct.pack("QQ", words.ctypes.data, pairs.ctypes.data)
    EmulatedKernel(source_for(machine), "kernel", machine).run((1, 1, 1), (THREADS, 1, 1), 0, arguments, spans)
    for kind, found, values in zip(KINDS, pairs, wanted, strict=True):
        widened = found.view(TYPES[kind[1]])[:, : values.shape[1]]
        np.testing.assert_array_equal(widened.astype(np.float32), values.astype(np.float32), str(kind))
