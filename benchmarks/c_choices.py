"""Checks that C and Python choose the same instance and launches for random problems, and refuse the same ones.

    python benchmarks/c_choices.py --target cpu --target gfx942 --target sm_90a --count 10000

Nothing is launched, so the shipped specs are generated and not compiled.
"""

import argparse
import ctypes
import json
import math
import os
import random
import re
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np

import tilewright
import tilewright_codegen
from tilewright.epilogue.form import example_keys
from tilewright.ops.problem import line_keys
from tilewright.problems import ACTIVATIONS, GEMM_LAYOUTS, GroupedGemmProblem
from tilewright.select.tuning import parse_records

STATUSES = {1: "invalid", 2: "unserved"}
SLIPS = [
    "",
    " ",
    "=",
    "x",
    "-",
    "0",
    "1",
    "9",
    "_",
    ".",
    ",",
    ":",
    '"',
    "(",
    ")",
    "*",
    "#",
    "e",
    "A",
    "\N{NO-BREAK SPACE}",
]


class Linked:
    """The calls of a linked library that choose."""

    def __init__(self, folder, name):
        self.c = ctypes.CDLL(str(Path(folder, f"lib/lib{name}.so")))
        entry = self.c[f"{name}_library"]
        entry.restype, self.c.tw_last_error.restype = ctypes.c_void_p, ctypes.c_char_p
        self.library = ctypes.c_void_p(entry())

    def choose(self, line, target=None, instance=None, deterministic=True, batch_invariant=False):
        plan, text = ctypes.c_void_p(), ctypes.create_string_buffer(1 << 17)
        texts = (each and each.encode() for each in (line, target, instance))
        status = self.c.tw_plan_create_with(self.library, *texts, deterministic, batch_invariant, ctypes.byref(plan))
        if status:
            return STATUSES[status]
        self.c.tw_plan_json(plan, text, ctypes.c_size_t(len(text)))
        self.c.tw_plan_destroy(plan)
        return comparable(json.loads(text.value))


def chosen_by_python(lib, line, target=None, **options):
    try:
        return comparable(json.loads(json.dumps(lib.choose(line, target, **options).to_json())))
    except tilewright.UnservedError:
        return "unserved"
    except (tilewright.ArgumentError, tilewright.ArgumentTypeError):
        return "invalid"


def comparable(choice):
    """C spells a line in its own way, keeps an f32 as one, and keeps no tensor map of a null buffer."""
    choice.pop("near", None)
    choice["problem"] = str(tilewright.parse_problem(choice["problem"]))
    for launch in choice["launches"]:
        launch["binary"] = launch["binary"] or None
        launch["attributes"] = {name: value for name, value in launch["attributes"].items() if value}
        for at, each in enumerate(launch["arguments"]):
            if each["type"] == "f32":
                each["value"] = repr(np.float32(each["value"]))
            elif each["type"] == "tensor_map" and not each["buffer"]:
                launch["arguments"][at] = each["name"], each["offset"]
    return choice


def size(rng, largest=14):
    roll = rng.random()
    if roll < 0.04:
        return rng.choice([0, 1, 1, 2**31 + 1, 2 ** rng.randint(15, 34)])
    return 2 ** rng.randint(3, largest) * rng.choice([1, 1, 3]) if roll < 0.7 else int(2 ** rng.uniform(0, largest))


def sometimes(rng, chance, **keys):
    return {key: rng.choice(values) for key, values in keys.items() if rng.random() < chance}


def epilogue_keys(rng, instance, rank):
    keys = sometimes(rng, 0.2 if "backward" not in instance.direction else 0.01, bias=[1])
    keys |= sometimes(rng, 0.3 * len(keys), bias_dtype=["f32", instance.dtype, instance.out_dtype, "f16"])
    if not instance.epilogue:
        return keys | sometimes(rng, 0.1, activation=ACTIVATIONS) | sometimes(rng, 0.02, epilogue=["relu(acc)", "acc"])
    activations = {letter: rng.choice(ACTIVATIONS) for letter in "fg"}
    keys |= example_keys(instance.epilogue, instance.operands, instance.gating, **activations)
    operands = []
    for index, kind in enumerate(instance.operands):
        kind = rng.choice(["scalar", "column", "row", "full"]) if rng.random() < 0.2 else kind
        held = rng.choice(["", "f32", instance.dtype] + ["2.5", "-inf", "nan"] * (kind == "scalar"))
        strides = "x".join(str(rng.choice([0, 1, size(rng), -size(rng)])) for _ in range(rank))
        rest = rng.choice([""] * 8 + [f":{strides}", "::4"])
        operands.append(f"x{index}:{kind}:{held}{rest}")
    rng.shuffle(operands)
    name = rng.choice(["x0", "skip", "bias", "operand_1"])
    keys |= {
        "epilogue": f'"{keys["epilogue"]}"'.replace("x0", name),
        "operands": ",".join(operands).replace("x0:", f"{name}:"),
    }
    return {key: value for key, value in keys.items() if value}


def gemm_keys(rng, instance):
    m, n, k = (size(rng) for _ in range(3))
    keys = {"m": m, "n": n, "k": k, "layout": instance.layout if rng.random() < 0.7 else rng.choice(GEMM_LAYOUTS)}
    keys |= sometimes(rng, 0.15, batch=[0, 2, 3, 16, 70001], alpha=[0, 0.1, -2], beta=[1, 0.5])
    wide = [max(m, n, k) + each for each in (0, 1, 8, 64)]
    keys |= sometimes(rng, 0.08, lda=[*wide, 0, -k], ldb=wide, ldc=[*wide, 3, -wide[0]], align=[1, 4, 8, 256])
    keys |= sometimes(
        rng, 0.03, inca=[2, -1], incb=[3, 0], incc=[2, -1], stride_b=[0], stride_c=[1, wide[3] ** 2], align_c=[2]
    )
    keys |= sometimes(
        rng, 0.4 if "8" in instance.dtype else 0.005, scale_a=["scalar", "vector"], scale_b=["scalar", "vector"]
    )
    if instance.tile.get("scales") or rng.random() < 0.01:
        keys |= sometimes(rng, 0.8, scale_a=["block"], scale_b=["none" if instance.weight else "block"])
        keys |= sometimes(rng, 0.2, scale_a_strides=[f"0x1x{m}", "1x1"], scale_b_strides=[f"{n * k}x-1x{k}"])
    keys |= sometimes(rng, 0.12, parts=[f"{n // 2}x{n - n // 2}", f"{n - 2 * (n // 4)}x{n // 4}x{n // 4}", n])
    keys |= sometimes(rng, 0.2 * ("parts" in keys), b1_strides=[f"0x{n}x1", f"0x1x{k}"])
    return keys | epilogue_keys(rng, instance, 3)


def conv_keys(rng, instance):
    rank, groups = rng.choice([1, 2, 2, 2, 2, 3]), rng.choice([1, 1, 1, 2, 32, 96])
    c, k = (groups * (1 if groups > 2 and rng.random() < 0.7 else size(rng, 8)) for _ in range(2))

    def axes(*choices):
        return "x".join(str(rng.choice(choices)) for _ in range(rng.choice([1, rank])))

    keys = {
        "n": size(rng, 5),
        "c": c,
        "k": k,
        "groups": groups,
        "image": "x".join(str(size(rng, 7)) for _ in range(rank)),
    }
    keys |= {"filter": axes(1, 3, 3, 3, 5, 7), "direction": instance.direction}
    keys["layout"] = instance.layout if rng.random() < 0.7 else rng.choice(["nchw", "nhwc", "gnhwc", "channels_last"])
    keys |= sometimes(rng, 0.5, pad=[axes(0, 1, 1, 3)]) | sometimes(rng, 0.25, stride=[axes(1, 2, 3)])
    keys |= sometimes(rng, 0.08, dilation=[axes(1, 2)], pad_end=[axes(0, 2)], align=[2, 8])
    strides = "x".join(str(rng.choice([1, -1]) * 2 ** rng.randint(0, 26)) for _ in range(3 + rank))
    keys |= sometimes(rng, 0.04, x_strides=[strides], w_strides=[strides], y_strides=[strides])
    if instance.direction == "backward_data" and rng.random() < 0.5:
        del keys["direction"]
        keys |= sometimes(rng, 0.5, output_padding=[axes(0, 1, 1, 2)], bias=[1], dilation=[2, 3])
    return keys | epilogue_keys(rng, instance, 3 + rank)


def grouped_gemm_keys(rng, instance):
    keys = {key: value for key, value in gemm_keys(rng, instance).items() if key in line_keys(GroupedGemmProblem)}
    keys |= {"groups": rng.choice([0, 1, 3, 8, 128, 128, 65537]), "form": instance.direction}
    return keys | sometimes(rng, 0.1, group_stride=[0, 2**30, -(2**29), keys["n"] * keys["k"]])


def experts_keys(rng, instance):
    keys = {"tokens": size(rng, 12), "experts": rng.choice([0, 1, 8, 32, 128]), "top": rng.choice([0, 1, 2, 4, 8, 8])}
    keys |= {"hidden": size(rng, 12), "intermediate": size(rng, 11), "layout": instance.layout}
    keys |= sometimes(
        rng, 0.2, layout=["cc", "rr", "rc"], ids_dtype=["i64"], weights_dtype=[instance.dtype], down_bias=[1]
    )
    keys |= sometimes(
        rng, 0.05, down_bias_dtype=["f32"], align=[4], align_x=[2], align_down=[8], ids_strides=["1x4099"]
    )
    keys |= sometimes(
        rng, 0.05, x_strides=["16384x1", "1x1x1"], out_strides=["-16384x1", "2x1"], down_strides=["0x1x16384"]
    )
    return keys | epilogue_keys(rng, instance, 1) | sometimes(rng, 0.02, epilogue=["acc", '""'])


def quantize_keys(rng, _instance):
    keys = {"m": size(rng), "k": size(rng)}
    strides = [f"1x{keys['m']}", f"{keys['k'] + 8}x1", f"-{2 * keys['k']}x2", "0x1", "1"]
    keys |= sometimes(rng, 0.15, x_strides=strides, out_strides=strides, scales_strides=strides)
    return keys | sometimes(rng, 0.1, align=[1, 8], align_x=[4], align_out=[2, 3])


def weight_keys(rng, instance):
    keys = {"weight": instance.weight} if instance.weight else {}
    chance = 0.4 if keys else 0.003
    return keys | sometimes(rng, chance, group=[32, 128, 128, 128, -1, 48], zeros=[1, 0], act_order=[1])


KEYS = {
    "gemm": gemm_keys,
    "conv": conv_keys,
    "grouped_gemm": grouped_gemm_keys,
    "experts": experts_keys,
    "quantize": quantize_keys,
}


def random_cases(lib, count, seed):
    """Each is a line, the options of its call, and environment variables. Some are at or near tuned problems."""
    rng, instances = random.Random(seed), [each for each in lib.instances() if each.op in KEYS]
    tables = [*map(lib.manifest.read, lib.manifest.tables), *([lib.db.read_bytes()] if lib.db else [])]
    tuned = [str(record.problem) for table in tables for _, record in parse_records(table)[0]]
    for _ in range(count):
        like = rng.choice(instances)
        keys = {"dtype": like.dtype, "out_dtype": like.out_dtype, **KEYS[like.op](rng, like), **weight_keys(rng, like)}
        keys |= sometimes(rng, 0.6 if like.dtype == "f32" else 0.02, precision=["tf32"] * 8 + ["ieee", "high"])
        word = "conv_transpose" if like.op == "conv" and "direction" not in keys else like.op
        line = " ".join([word, *(f"{key}={value}" for key, value in keys.items())])
        if tuned and rng.random() < 0.2:
            factor = rng.choice([1, 1, 0.6, 0.9, 1.25, 1.9])
            line = re.sub(
                r"(?<= [mn]=)\d+",
                lambda found, by=factor: str(math.ceil(int(found[0]) * by)),
                rng.choice(tuned),
                count=1,
            )
            line += rng.choice(["", "", ' epilogue="acc + skip" operands=skip:full', ' epilogue="silu(gate) * up"'])
        if rng.random() < 0.1:  # a slip of the hand
            at = rng.randrange(len(line))
            line = line[:at] + rng.choice(SLIPS) + line[at + rng.randint(0, 1) :]
        alike = rng.choice([each for each in instances if each.kind == like.kind])
        options = sometimes(rng, 0.1, deterministic=[False], batch_invariant=[True]) | sometimes(
            rng, 0.03, instance=[alike.name]
        )
        disabled = [like.kernel, "*repack*", f"{alike.name},*x128x*"]
        variables = sometimes(rng, 0.03, TILEWRIGHT_INSTANCE=[alike.name, "none"], TILEWRIGHT_DISABLE=disabled)
        yield line, {"target": like.target, **options}, variables


def compare(lib, linked, count, seed=0):
    """How the problems ended, and the cases in which C differs."""
    outcomes, differences = Counter(), []
    for line, options, variables in random_cases(lib, count, seed):
        with mock.patch.dict(os.environ, variables), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            wanted, found = chosen_by_python(lib, line, **options), linked.choose(line, **options)
        outcomes[wanted if isinstance(wanted, str) else wanted["reason"]] += 1
        if found != wanted:
            differences.append((line, options, variables, first_difference(wanted, found), linked.c.tw_last_error()))
    return outcomes, differences


def first_difference(wanted, found):
    if isinstance(wanted, dict) and isinstance(found, dict):
        key = next(key for key in ("instance", *wanted, *found) if wanted.get(key) != found.get(key))
        return f"{key}: {first_difference(wanted.get(key), found.get(key))}"
    if isinstance(wanted, list) and isinstance(found, list) and len(wanted) == len(found):
        return next(first_difference(*pair) for pair in zip(wanted, found, strict=True) if pair[0] != pair[1])
    return f"Python has {wanted!s:.200}, C has {found!s:.200}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", action="append", default=[], help="generate the shipped specs for this target")
    parser.add_argument("--library", action="append", default=[], help="or use this library")
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments, failed = parser.parse_args(), False
    if not (arguments.target or arguments.library):
        parser.error("name a --target or a --library")
    with tempfile.TemporaryDirectory() as scratch:
        generated = [
            tilewright_codegen.generate(None, Path(scratch, each), targets=each).folder for each in arguments.target
        ]
        for index, folder in enumerate([*generated, *arguments.library]):
            tilewright_codegen.link(folder, f"k{index}", scratch, binaries=False)
            lib = tilewright.load(folder)
            outcomes, differences = compare(lib, Linked(scratch, f"k{index}"), arguments.count, arguments.seed)
            print(
                f"{', '.join(lib.targets)}: {len(differences)} of {arguments.count} differ; {dict(outcomes)}",
                *differences[:10],
                sep="\n",
                flush=True,
            )
            failed |= bool(differences)
    sys.exit(failed)


if __name__ == "__main__":
    main()
