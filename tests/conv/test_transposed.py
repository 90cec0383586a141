"""Transposed convolution, beside PyTorch's in float64."""

import random

import numpy as np
import pytest

import tilewright
import tilewright_codegen
from tilewright import ArgumentError, UnservedError
from tilewright_codegen.workloads import read_workload

torch = pytest.importorskip("torch")
tilewright_torch = pytest.importorskip("tilewright.torch")

GUARD = 77


@pytest.fixture(scope="module")
def lib():
    return tilewright_codegen.on_demand()


def random_case(rng, groups, c, k, largest=5):
    """x, w and a bias of small integers, and a window in the order of PyTorch's arguments."""
    rank = rng.randint(1, 3)
    stride, dilation, taps, image = ([rng.randint(1, most) for _ in range(rank)] for most in (3, 3, 3, largest))
    more = [rng.randrange(max(pair)) for pair in zip(stride, dilation, strict=True)]
    axes = zip(image, stride, taps, dilation, more, strict=True)
    padding = [rng.randint(0, min(3, ((size - 1) * s + (t - 1) * d + extra) // 2)) for size, s, t, d, extra in axes]
    shapes = (rng.choice([0, 1, 2, 2, 3]), groups * c, *image), (groups * c, k, *taps), (groups * k,)
    values = torch.Generator().manual_seed(rng.getrandbits(32))
    tensors = [torch.randint(-2, 3, shape, generator=values).float() for shape in shapes]
    return tensors, (stride, padding, more, groups, dilation)


def by_pytorch(x, w, bias, *window):
    return getattr(torch, f"conv_transpose{w.dim() - 2}d")(x, w, bias, *window)


def check(lib, tensors, window, layout, dtype=np.float32, skip=False, **options):
    expected = by_pytorch(*(each.double() for each in tensors), *window).numpy()
    x, w, bias = (each.numpy().astype(dtype) for each in tensors)
    if layout == "nhwc":
        x, w, expected = (np.moveaxis(each, 1, -1).copy() for each in (x, w, expected))
    whole = np.full(expected.size + 64, GUARD, dtype)
    out = whole[32:-32].reshape(expected.shape)
    if skip:
        residual = (np.arange(out.size) % 7).astype(dtype).reshape(out.shape)
        options |= {"epilogue": "relu(acc + skip)", "operands": {"skip": residual}}
        expected = expected + residual
    else:
        options["activation"] = "relu"
    lib.conv_transpose(x, w, *window, bias=bias, layout=layout, out=out, **options)
    np.testing.assert_array_equal(out, np.maximum(expected, 0).astype(dtype), f"{x.shape} {w.shape} {window}")
    assert np.all(whole[:32] == GUARD) and np.all(whole[-32:] == GUARD)


@pytest.mark.parametrize("channels", [(1, 5, 3), (1, 16, 24), (3, 2, 4), (8, 4, 4), (16, 1, 1)], ids=str)
def test_random_problems_on_the_cpu(lib, channels):
    rng = random.Random(str(channels))
    for turn in range(40):
        check(lib, *random_case(rng, *channels), rng.choice(["nchw", "nhwc"]), skip=turn % 8 == 0)


@pytest.mark.parametrize("channels", [(2, 8, 8), (4, 1, 1)], ids=str)
def test_random_problems_in_the_emulator(emulated, channels):
    rng = random.Random(str(channels))
    for _ in range(5):
        check(emulated, *random_case(rng, *channels, largest=3), "nchw", np.float16, target="gfx942")


@pytest.mark.gpu
@pytest.mark.parametrize("channels", [(1, 5, 3), (1, 64, 128), (1, 128, 256), (8, 4, 4), (16, 1, 1)], ids=str)
def test_random_problems_on_a_gpu(lib, channels):
    rng, target = random.Random(str(channels)), next(each for each in lib.targets if not each.startswith("cpu"))
    for turn in range(40):
        case = random_case(rng, *channels, largest=12)
        check(lib, *case, rng.choice(["nchw", "nhwc"]), np.float16, skip=turn % 8 == 0, target=target)


@pytest.mark.parametrize("way", ["operator", "enable", "routing"])
def test_gradients(lib, way):
    def results(function, tensors, window):
        leaves = [each.clone().requires_grad_() for each in tensors]
        y = function(*leaves, *window)
        return y, *torch.autograd.grad(y, leaves, (torch.arange(y.numel()) % 5 - 2).reshape(y.shape).to(y.dtype))

    rng = random.Random(way)
    cases = [random_case(rng, rng.choice([1, 2]), 3, 2) for _ in range(40)]
    # All that the padding leaves of this output lies past the input's reach.
    cases.append(([torch.ones(1, 1, 1), torch.ones(1, 1, 1), torch.ones(1)], ([1], [2], [4], 1, [5])))
    for tensors, window in cases:
        expected = results(by_definition, [each.double() for each in tensors], window)
        if way == "operator":
            got = results(lambda *given: tilewright_torch.conv_transpose(*given, library=lib), tensors, window)
        else:
            with tilewright_torch.enable(lib) if way == "enable" else tilewright_torch.Routing(lib) as routing:
                got = results(by_pytorch, tensors, window)
            assert not len(tensors[0]) or (routing.taken and not routing.left), routing.reasons
        for ours, theirs in zip(got, expected, strict=True):
            assert torch.equal(ours.double(), theirs), ([each.shape for each in tensors], window)


def by_definition(x, w, bias, stride, padding, more, groups, dilation):
    """PyTorch's own gradient refuses some of the output paddings that its forward pass takes."""
    whole = by_pytorch(x, w, None, stride, 0, 0, groups, dilation)
    longer = torch.nn.functional.pad(whole, [each for extra in more[::-1] for each in (0, extra)])
    y = torch.nn.functional.pad(longer, [-pad for pad in padding[::-1] for _ in range(2)])
    return y + bias.view(-1, *[1] * len(stride))


def test_the_operator_traces(lib):
    (x, w, bias), handle = random_case(random.Random(1), 1, 2, 3)[0], tilewright_torch.libraries.handle_of(lib)
    ones = [1] * (w.dim() - 2)
    arguments = x.requires_grad_(), w.requires_grad_(), bias, ones, ones, [0] * len(ones), ones, [2] * len(ones), 1
    torch.library.opcheck(tilewright_torch.operators.conv_transpose, (*arguments, handle))


def test_the_log_gives_a_line_that_plans_take(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_LOG", str(tmp_path / "log"))
    lib, (x, w, bias) = tilewright_codegen.on_demand(), (torch.randn(each) for each in ((2, 4, 5, 6), (4, 3, 3, 3), 6))
    y = lib.conv_transpose(x, w, 2, 1, 1, 2, bias=bias)
    (entry,) = read_workload([tmp_path / "log"]).entries
    line = "conv_transpose n=2 c=4 k=6 image=5x6 filter=3x3 stride=2 pad=1 output_padding=1 groups=2 bias=1"
    assert entry.problem == tilewright.parse_problem(line) == tilewright.parse_problem(str(entry.problem))
    plan = lib.plan(line)
    assert y.shape == (2, 6, 10, 12) and torch.equal(plan(x, w, bias=bias), y)
    buffers = {each.buffer for launch in plan.choice.solution.launches for each in launch.arguments}
    assert buffers - {None, "workspace"} == {"x", "w", "bias", "out"}


def test_an_image_has_the_same_bits_in_any_batch(lib):
    x, w = torch.randn(9, 300, 3, 3), torch.randn(300, 20, 3, 3)
    whole = lib.conv_transpose(x, w, 2, batch_invariant=True)
    assert torch.equal(lib.conv_transpose(x[4:5], w, 2, batch_invariant=True), whole[4:5])


def test_an_older_library_refuses_the_bias_that_it_would_drop(emulated):
    old, line = tilewright.load(emulated.manifest.folder), "conv_transpose n=1 c=2 k=2 image=4x4 filter=2x2"
    del old.manifest.operations["conv"]["optional_fields"]["transposed_epilogue"]
    assert old.select(line, "gfx942").direction == "backward_data"
    with pytest.raises(UnservedError, match="build it again"):
        old.select(f"{line} bias=1", "gfx942")


@pytest.mark.parametrize(
    ("w_shape", "options", "message"),
    [
        ((4, 2, 3), {"stride": 2, "output_padding": 2}, "must be below the stride"),
        ((4, 2, 3), {"output_padding": -1}, "output_padding"),
        ((4, 2, 3), {"padding": 4}, "leaves an output of -1"),
        ((2, 4, 3), {}, "x has 4 channels"),
        ((4, 2, 3), {"bias": np.ones(4, np.float32)}, "bias has shape"),
        ((4, 2, 3), {"groups": 3}, "must divide"),
    ],
)
def test_bad_calls(lib, w_shape, options, message):
    with pytest.raises(ArgumentError, match=message):
        lib.conv_transpose(np.ones((1, 4, 5), np.float32), np.ones(w_shape, np.float32), **options)
