"""A formula with an operand of each kind in every portable GPU family, emulated, beside PyTorch in float64."""

import functools
import json

import numpy as np
import pytest

import tilewright_codegen
from tilewright.dtypes import numpy_dtype

torch = pytest.importorskip("torch")

FORMULA = "maximum(acc * s + skip, c)"
KINDS = {"s": "column", "skip": "full", "c": "scalar"}
SMALL = {"m": 32, "n": 32, "k": 16}
#: A family's spec, and the channels, filters, groups and stride of its problem.
CASES = {
    "implicit": ("gfx942", {"kernel": "block_mma", "tiles": [SMALL], "repack": True}, "nhwc", (16, 32, 2, 4)),
    "implicit_nchw": ("sm_80", {"kernel": "block_mma", "tiles": [SMALL]}, "nchw", (130, 134, 2, 1)),
    "direct3x3": ("gfx942", {"kernel": "direct3x3", "tiles": [{}]}, "nchw", (6, 10, 2, 1)),
    "depthwise": ("sm_80", {"kernel": "depthwise", "tiles": [{}]}, "nhwc", (12, 12, 12, 2)),
    "strips": ("gfx942", {"kernel": "depthwise", "tiles": [{"taps": 3}]}, "nhwc", (6, 6, 6, 1)),
}


@pytest.fixture(scope="module")
def library_of(tmp_path_factory):
    @functools.cache
    def make(case, out_dtype="f32", has_formula=True):
        target, keys, layout, _ = CASES[case]
        spec = {"version": 1, "name": case, "op": "conv", "targets": [target], "layouts": [layout], **keys}
        spec |= {"dtypes": [{"in": "f32", "out": out_dtype}], "directions": ["forward", "backward_data"]}
        spec |= {"epilogues": [{"formula": FORMULA, "operands": KINDS}]} if has_formula else {}
        folder = tmp_path_factory.mktemp(case)
        (folder / "spec.yaml").write_text(json.dumps(spec))
        return tilewright_codegen.emulate(tilewright_codegen.generate(folder / "spec.yaml", folder / "lib"))

    return make


def integers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


def laid_out(array, layout):
    """A copy with PyTorch's axes, whose strides are the layout's."""
    return array.copy() if layout == "nchw" else np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)


def convolution(case, direction):
    """A function that runs the case on a library, and its result with no epilogue."""
    *_, layout, (c, k, groups, stride) = CASES[case]
    window = {"stride": stride, "padding": 1, "groups": groups}
    x, w = (laid_out(integers(*shape), layout) for shape in ((2, c, 5, 9), (k, c // groups, 3, 3)))
    image = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    y = torch.conv2d(image, torch.tensor(w, dtype=torch.float64), **window)
    if direction == "forward":
        bias = integers(k)
        result = y.detach().numpy() + bias[:, None, None]
        return lambda library, **options: library.conv(x, w, bias=bias, **window, **options), result
    dy = laid_out(integers(*y.shape), layout)
    (dx,) = torch.autograd.grad(y, image, torch.tensor(dy, dtype=torch.float64))
    return lambda library, **options: library.conv_backward_data(dy, w, x.shape, **window, **options), dx.numpy()


@pytest.mark.parametrize("direction", ["forward", "backward_data"])
@pytest.mark.parametrize("case", CASES)
def test_every_output_gets_the_formula(library_of, case, direction):
    run, acc = convolution(case, direction)
    s, skip, layout = integers(acc.shape[1], 1, 1), integers(*acc.shape), CASES[case][2]
    expected = np.maximum(acc * s + skip, -9)
    options = {"epilogue": FORMULA, "operands": {"s": s, "skip": laid_out(skip, layout), "c": -9}}
    out = laid_out(np.full_like(skip, np.nan), layout)
    assert np.array_equal(run(library_of(case), out=out, **options), expected)
    assert np.array_equal(run(library_of(case), out=options["operands"]["skip"], **options), expected)


def test_repacking_takes_an_operand_with_other_strides(library_of):
    run, acc = convolution("implicit", "forward")
    s, skip = integers(acc.shape[1], 1, 1), integers(*acc.shape)[::-1]
    found = run(library_of("implicit"), epilogue=FORMULA, operands={"s": s, "skip": skip, "c": np.float32([-9])})
    assert np.array_equal(found, np.maximum(acc * s + skip, -9))


@pytest.mark.parametrize("case", ["direct3x3", "depthwise", "strips"])
def test_an_fp8_output(library_of, case):
    run, acc = convolution(case, "forward")
    out = laid_out(np.zeros(acc.shape, numpy_dtype("f8e4m3")), CASES[case][2])
    run(library_of(case, "f8e4m3", has_formula=False), out=out)
    assert np.array_equal(out.astype(np.float32), acc.astype(out.dtype).astype(np.float32))
