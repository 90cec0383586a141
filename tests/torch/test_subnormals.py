"""Small f16 gradients on an emulated gfx90a, whose matrix instructions read them as zero."""

import pytest

from tilewright_codegen.emulator import emulate

torch = pytest.importorskip("torch")
tilewright_torch = pytest.importorskip("tilewright.torch")
functional = torch.nn.functional

SPEC = """{version: 1, op: gemm, kernel: block_mma, targets: gfx90a, dtypes: f16, layouts: [rcr],
           specializations: mnk_padding, tiles: [{m: 32, n: 32, k: 32}]}"""
SMALL = torch.tensor(3e-5, dtype=torch.float16)


@pytest.fixture(scope="module")
def gfx90a(build_folder):
    return emulate(build_folder(SPEC))


def gradient(linear):
    x = torch.ones(32, 32, dtype=torch.float16, requires_grad=True)
    linear(x, torch.eye(32, dtype=torch.float16)).backward(SMALL.repeat(32, 32))
    return x.grad


@pytest.mark.parametrize(("route", "name"), [("enable", "mm"), ("Routing", "linear_backward")])
def test_routed_gradients_stay_with_pytorch(gfx90a, route, name):
    assert not gfx90a.gemm(SMALL.repeat(32, 32), torch.eye(32, dtype=torch.float16).T).any()
    with getattr(tilewright_torch, route)(gfx90a) as routing:
        assert (gradient(functional.linear) == SMALL).all()
    assert (routing.taken.total(), routing.left) == (1, {name: 1}) and "flush" in routing.reasons[name]


def test_so_do_those_of_the_operators(gfx90a):
    assert (gradient(lambda *xs: tilewright_torch.linear(*xs, library=gfx90a)) == SMALL).all()


def test_the_stand_in_for_convolutions(lib, monkeypatch):
    torch.manual_seed(0)
    inputs = [torch.randint(-2, 3, shape).float().requires_grad_() for shape in [(2, 4, 6, 5), (6, 2, 3, 2), (6,)]]

    def derivatives():
        y = tilewright_torch.conv(*inputs, (2, 1), [(1, 0), (0, 2)], (1, 2), 2, library=lib)
        first = torch.autograd.grad(y.square().sum(), inputs, create_graph=True)
        return *first, *torch.autograd.grad(sum(each.sum() for each in first), inputs)

    expected = derivatives()
    monkeypatch.setattr(tilewright_torch.subnormals, "flushes", lambda *_: True)
    torch.testing.assert_close(derivatives(), expected, rtol=0, atol=0)


def test_the_stand_in_for_transposed_convolutions(lib):
    x, w, bias = (torch.randint(-2, 3, shape).float() for shape in ((2, 4, 5), (4, 3, 3), (6,)))
    options = {"stride": (2,), "padding": ((1, 0),), "output_padding": (1,), "dilation": (1,), "groups": 2}
    expected = lib.conv_transpose(x, w, bias=bias, **options)
    tilewright_torch.subnormals.ByPyTorch.conv_transpose(
        x, w, out=(out := torch.empty_like(expected)), bias=bias, **options
    )
    assert torch.equal(out, expected)
