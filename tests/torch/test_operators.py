"""The custom operators against PyTorch's own, in float64."""

import pytest

import tilewright
import tilewright_codegen

torch = pytest.importorskip("torch")
make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx
FlopCounterMode = pytest.importorskip("torch.utils.flop_counter").FlopCounterMode
tilewright_torch = pytest.importorskip("tilewright.torch")
operators, functional = tilewright_torch.operators, torch.nn.functional


def integers(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randint(-3, 4, shape, generator=generator).float().requires_grad_() for shape in shapes]


def assert_same_with_two_derivatives(ours, theirs, inputs):
    def derivatives(function, inputs):
        result = function(*inputs)
        first = torch.autograd.grad(result.square().sum(), inputs, create_graph=True)
        return result, *first, *torch.autograd.grad(sum(each.sum() for each in first), inputs)

    wide = [each.detach().double().requires_grad_() for each in inputs]
    for got, expected in zip(derivatives(ours, inputs), derivatives(theirs, wide), strict=True):
        torch.testing.assert_close(got.double(), expected, rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    "shapes", [[(2, 3, 5), (4, 5), (4,)], [(5,), (4, 5)], [(0, 5), (4, 5), (4,)], [(3, 0), (4, 0), (4,)]]
)
def test_linear(lib, shapes):
    assert_same_with_two_derivatives(
        lambda *xs: tilewright_torch.linear(*xs, library=lib), functional.linear, integers(*shapes)
    )


@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 5), (5, 4)],
        [(2, 1, 3, 5), (6, 5, 4)],
        [(5,), (2, 5, 4)],
        [(2, 3, 5), (5,)],
        [(5,), (5,)],
        [(3, 5), (2, 5, 4)],
    ],
)
def test_matmul(lib, shapes):
    assert_same_with_two_derivatives(
        lambda *xs: tilewright_torch.matmul(*xs, library=lib), torch.matmul, integers(*shapes)
    )


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("shapes", "window"),
    [
        ([(2, 4, 9), (6, 2, 3), (6,)], {"stride": 2, "padding": 1, "groups": 2}),
        ([(2, 3, 7, 8), (4, 3, 2, 3), (4,)], {"padding": "same", "dilation": (1, 2)}),
        ([(3, 7, 8), (4, 3, 3, 3)], {"padding": "valid", "stride": (3, 2)}),
        ([(1, 2, 4, 5, 5), (2, 1, 2, 3, 3)], {"padding": (0, 1, 2), "groups": 2}),
    ],
)
def test_conv(lib, shapes, window):
    theirs = getattr(functional, f"conv{len(shapes[1]) - 2}d")
    assert_same_with_two_derivatives(
        lambda *xs: tilewright_torch.conv(*xs, **window, library=lib),
        lambda *xs: theirs(*xs, **window),
        integers(*shapes),
    )


def test_conv_keeps_channels_last(lib):
    x, weight = integers((2, 3, 5, 5), (4, 3, 3, 3))
    result = tilewright_torch.conv(x.to(memory_format=torch.channels_last), weight, library=lib)
    assert result.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(result, functional.conv2d(x, weight))


WINDOW = [2, 1], [1, 0], [0, 1], [1, 1], 1


@pytest.mark.parametrize(
    ("name", "shapes", "rest"),
    [
        ("linear", [(2, 3, 5), (4, 5), (4,)], ()),
        ("matmul", [(2, 1, 3, 5), (6, 5, 4)], (0.5,)),
        ("conv", [(2, 3, 6, 5), (4, 3, 3, 2), (4,)], WINDOW),
        ("conv_backward_data", [(2, 4, 3, 5), (4, 3, 3, 2)], ([2, 3, 6, 5], *WINDOW)),
        ("conv_backward_weight", [(2, 3, 6, 5), (2, 4, 3, 5)], ([4, 3, 3, 2], *WINDOW)),
    ],
)
def test_opcheck(lib, name, shapes, rest):
    arguments = (*integers(*shapes), *rest, tilewright_torch.libraries.handle_of(lib))
    assert set(torch.library.opcheck(getattr(operators, name), arguments).values()) == {"SUCCESS"}


def test_compile_makes_one_graph_with_gradients():
    fresh = tilewright_codegen.on_demand()  # first seen while tracing

    def network(x, kernel, weight, conv, linear, matmul):
        rows = linear(conv(x, kernel).relu().flatten(2), weight)
        return matmul(rows, rows.mT).sum()

    def ours(*inputs):
        functions = tilewright_torch.conv, tilewright_torch.linear, tilewright_torch.matmul
        return network(*inputs, *(lambda *xs, f=f: f(*xs, library=fresh) for f in functions))

    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    for batch in (2, 3):
        inputs = integers((batch, 3, 5, 5), (4, 3, 3, 3), (6, 9))
        got, expected = compiled(*inputs), network(*inputs, functional.conv2d, functional.linear, torch.matmul)
        torch.testing.assert_close(
            (got, *torch.autograd.grad(got, inputs)), (expected, *torch.autograd.grad(expected, inputs))
        )


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_inference_skips_the_dispatcher_only_where_nothing_records(lib):
    def layer(x, weight):
        return tilewright_torch.linear(x, weight, library=lib)

    x, weight = integers((3, 5), (4, 5))
    with torch.no_grad():
        assert torch.equal(layer(x, weight), x @ weight.T)
        assert layer(x.to("meta"), weight.to("meta")).shape == (3, 4)
        for traced in (make_fx(layer)(x, weight), torch.jit.trace(layer, (x, weight))):
            assert torch.equal(traced(x + 1, weight), (x + 1) @ weight.T)


def test_autocast_and_the_default_library(lib, monkeypatch):
    monkeypatch.setattr(tilewright_torch.libraries, "_libraries", {})
    tilewright_torch.set_library(lib)
    x, weight, bias = integers((3, 5), (4, 5), (4,))
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(tilewright_torch.linear(x, weight, bias), functional.linear(x, weight, bias))


@pytest.mark.parametrize(
    ("function", "shapes", "keywords", "message"),
    [
        ("linear", [(3, 5), (4, 6)], {}, r"\(3, 5\) and \(4, 6\)"),
        ("linear", [(3, 5), (4, 5), (3,)], {}, "bias"),
        ("matmul", [(2, 3, 5), (3, 5, 4)], {}, "cannot multiply"),
        ("matmul", [(), (3,)], {}, "cannot multiply"),
        ("conv", [(1, 3, 2, 2), (4, 3, 3, 3)], {}, "filter"),
        ("conv", [(1, 3, 5, 5), (4, 3, 3, 3)], {"stride": 0}, "stride"),
        ("conv", [(1, 3, 5, 5), (4, 3, 3, 3)], {"padding": "same", "stride": 2}, "same"),
        ("conv", [(1, 3, 5, 5), (4, 3, 3, 3)], {"dilation": (1, 1, 1)}, "3 values"),
    ],
)
def test_bad_arguments_are_tilewright_errors(lib, function, shapes, keywords, message):
    with pytest.raises(tilewright.ArgumentError, match=message):
        getattr(tilewright_torch, function)(*integers(*shapes), **keywords, library=lib)


@pytest.mark.parametrize("shapes", [[(64, 64), (32, 64, 2)], [(32, 2, 64), (64, 64)]])
def test_the_gradient_of_a_shared_matrix_is_one_product_and_flops_are_counted(lib, shapes, monkeypatch, capsys):
    inputs = integers(*shapes)
    monkeypatch.setenv("TILEWRIGHT_LOG", "1")
    with FlopCounterMode(display=False) as counter:
        tilewright_torch.matmul(*inputs, alpha=2, library=lib).sum().backward()
    assert counter.get_total_flops() == 3 * 2 * 64**3
    assert not any("m=64 n=64" in line and "batch" in line for line in capsys.readouterr().err.splitlines())
