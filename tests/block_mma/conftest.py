import functools
import json

import pytest

import tilewright_codegen
from tilewright_codegen.blueprint import derive
from tilewright_codegen.contract import Request
from tilewright_codegen.targets import find_target

FORMS = {
    "residual": {"formula": "relu(acc + skip)", "operands": {"skip": "full"}},
    "halves": {"formula": "silu(gate) * up"},
    "pairs": {"formula": "silu(gate) * up", "gating": "pairs"},
    "scaled": {"formula": "relu(gate) * up * s + r", "operands": {"s": "column", "r": "full"}},
}


def tile_keys(tile, keys):
    return dict(zip("mnk", map(int, tile.split("x")), strict=True)) | keys


def type_names(types):
    """`f16` or `i8>i32`. `tf32` is f32 with that precision."""
    dtype, _, out_dtype = types.replace("tf32", "f32").partition(">")
    return dtype, out_dtype or dtype


@pytest.fixture(scope="session")
def blueprint():
    """`blueprint("gfx942", "f16", "rrr", "128x128x32", stages=2)` derives one GEMM instance."""

    def make(target, types, layout, tile, specialization="mnk_padding", **keys):
        dtypes = type_names(types)
        kind = find_target(target), "gemm", "block_mma", *dtypes, layout, specialization
        return derive(Request(*kind, tile_keys(tile, keys), precision="tf32" if "tf32" in types else "ieee"))

    return make


@pytest.fixture(scope="session")
def emulated(tmp_path_factory):
    """Takes what `blueprint` takes, and gives an emulated library of that instance. With `direction`, a convolution."""

    @functools.cache
    def make(
        target, types, layout, tile, specialization="mnk_padding", repack=False, direction=None, form=None, **keys
    ):
        spec = {
            "version": 1,
            "name": "test",
            "op": "conv" if direction else "gemm",
            "kernel": "block_mma",
            "targets": [target],
            "dtypes": [dict(zip(("in", "out"), type_names(types), strict=True))],
            "layouts": [layout],
            "specializations": [specialization],
            "repack": repack,
            "tiles": [tile_keys(tile, keys)],
            **({"directions": [direction]} if direction else {}),
            **({"epilogues": [FORMS[form]]} if form else {}),
        }
        folder = tmp_path_factory.mktemp("block_mma")
        (folder / "spec.yaml").write_text(json.dumps(spec))
        return tilewright_codegen.emulate(tilewright_codegen.generate(folder / "spec.yaml", folder / "lib"))

    return make
