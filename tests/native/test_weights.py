"""`tw_weight_import` gives the bytes of Python's `import_weight`, and refuses what that refuses."""

import ctypes
import runpy
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tilewright
from tilewright.weights.formats import FORMATS
from tilewright.weights.weight import import_weight

write = runpy.run_path(Path(__file__).parents[1] / "weights/conftest.py")["write"]
VARIANTS = [
    *((name, 256, 136, {}) for name in FORMATS),
    ("gptq", 256, 24, {"bits": 8, "act_order": True, "group": 64}),
    ("gptq_v2", 100, 20, {"act_order": True}),
    ("compressed_tensors", 70, 19, {"act_order": True}),
    ("compressed_tensors", 70, 19, {"bits": 8, "zeros": False, "group": 0}),
    ("int8", 7, 1, {}),
]


class Tensor(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_char_p) for name in ("name", "dtype")),
        ("data", ctypes.c_void_p),
        ("rank", ctypes.c_size_t),
        ("shape", ctypes.c_int64 * 4),
    ]


class Weight(ctypes.Structure):
    _fields_ = [
        ("type", ctypes.c_char_p),
        ("sizes", ctypes.c_int64 * 4),
        ("arrays", ctypes.c_void_p * 4),
        ("bytes", ctypes.c_size_t * 4),
    ]


def imported_by_python(name, tensors):
    try:
        weight = import_weight(name, **tensors)
    except tilewright.Error:
        return None
    sizes = [weight.storage.group, *(1, *weight.shape)[-3:]]
    return weight.storage.weight, sizes, [array.tobytes() for array in weight.arrays.values()]


def imported_by_c(linked, name, tensors):
    arrays, made = {key: np.array(each, order="C") for key, each in tensors.items()}, ctypes.POINTER(Weight)()
    rows = ((key.encode(), a.dtype.name.encode(), a.ctypes.data, a.ndim, a.shape[:4]) for key, a in arrays.items())
    given = (Tensor * len(arrays))(*rows), ctypes.c_size_t(len(arrays)), ctypes.c_int64(0)
    if linked.c.tw_weight_import(linked.library, name.encode(), *given, ctypes.byref(made)):
        return None
    weight = made.contents
    contents = [ctypes.string_at(*pair) for pair in zip(weight.arrays, weight.bytes, strict=True) if pair[0]]
    found = weight.type.decode(), [*weight.sizes], contents
    linked.c.tw_weight_destroy(made)
    return found


@pytest.mark.parametrize(("name", "k", "n", "options"), VARIANTS)
def test_every_format_is_repacked_or_refused_alike(cpu_folder, link_once, script, name, k, n, options):
    linked = script("c_choices")["Linked"](link_once(cpu_folder), "kernels")
    first, second = (write(name, k, n, seed=seed, **options)[0] for seed in range(2))
    sound = [first, {key: np.stack([first[key], second[key]]) for key in first}]
    for key in (key for key in first if first[key].dtype == np.float32):
        sound += [first | {key: (first[key] * 1e-4).astype(each)} for each in (np.float16, ml_dtypes.bfloat16)]
    for tensors in sound:
        assert imported_by_c(linked, name, tensors) == imported_by_python(name, tensors) is not None
    for tensors in sound[:2]:
        for key, array in tensors.items():
            spoilt = array[1:], array[..., 1:], array[None], array.flat[0], array.astype(np.int16), np.ones_like(array)
            for changed in (*(tensors | {key: np.asarray(each)} for each in spoilt), {**tensors, "other": array}):
                assert imported_by_c(linked, name, changed) == imported_by_python(name, changed), key
