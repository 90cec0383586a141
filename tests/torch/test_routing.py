"""`accelerate` on small networks, and on two pretrained models."""

import copy
import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

torch = pytest.importorskip("torch")
accelerate = pytest.importorskip("tilewright.torch").accelerate
Routing = pytest.importorskip("tilewright.torch").Routing
enable = pytest.importorskip("tilewright.torch").enable
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
nn = torch.nn


def small_network():
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.Tanh(), nn.Conv2d(8, 8, 3, stride=2, groups=2), nn.Tanh()),
        *(nn.Flatten(), nn.Linear(72, 16), nn.Tanh(), nn.Linear(16, 4)),
    )


class Products(nn.Module):
    def forward(self, a, b):
        batched = torch.baddbmm(a[0, 0], a, b, beta=0.5, alpha=2) + a.bmm(b) + a @ b
        flat = torch.addmm(a[0, 0], a[0], b[0]) + torch.mm(a[0], b[0])
        left = torch.einsum("bij,bjk->bik", a, b) + (a.double() @ b.double()).float()
        return batched + flat + left + torch.mm(a[0], b[0], out=torch.empty(4, 4))


def test_calls_are_taken_or_left_and_counted(lib):
    model, (a, b) = Products(), torch.randn(2, 3, 4, 4)
    expected = model(a, b)
    routing = accelerate(model, lib)
    torch.testing.assert_close(model(a, b), expected)
    assert routing.taken == {"baddbmm": 1, "bmm": 1, "matmul": 1, "addmm": 1, "mm": 1}
    assert routing.left == {"einsum": 1, "matmul": 1, "mm": 1}
    assert "float64" in routing.reasons["matmul"]
    assert list(inspect.signature(model.forward).parameters) == ["a", "b"]

    with pytest.raises(RuntimeError):  # PyTorch's own error, and the routing ends with the call
        model(a, b[:, :3])
    a @ b
    routing.remove()
    model(a, b)
    assert routing.taken.total() == 5


def test_alpha_applies_before_the_product_is_rounded(lib):
    a = torch.full((1, 2, 64), 40.0, dtype=torch.float16)  # a @ a.mT is 102,400, which f16 cannot hold
    with Routing(lib) as routing:
        scores = torch.baddbmm(a.new_zeros(1), a, a.mT, beta=0, alpha=0.125)
    assert routing.taken == {"baddbmm": 1} and (scores == 12_800).all()


@pytest.mark.parametrize(
    "derivative",
    [
        lambda layer, x: torch.func.jvp(layer, (x,), (torch.ones_like(x),))[1],
        lambda layer, x: torch.func.grad(lambda x: layer(x).sum())(x),
        lambda layer, x: torch.autograd.grad(checkpoint(layer, x, use_reentrant=False).sum(), x)[0],
    ],
    ids=["jvp", "grad", "checkpoint"],
)
def test_transforms_and_checkpoints_stay_with_pytorch(lib, derivative):
    layer, x = nn.Linear(3, 4), torch.randn(2, 3, requires_grad=True)
    expected = derivative(layer, x)
    with Routing(lib) as routing:
        got = derivative(layer, x)
    torch.testing.assert_close(got, expected)
    assert (routing.taken, routing.left) == ({}, {"linear": 1})


def test_what_the_library_does_not_serve_stays_with_pytorch(build_library):
    spec = """
        {version: 1, name: only_gemm, op: gemm, kernel: cpu_packed, targets: [cpu], dtypes: [f32], layouts: [rcr],
         specializations: [mnk_padding], tiles: [{m: 48, n: 64, k: 64}]}
    """
    model, x = small_network(), torch.randn(5, 3, 8, 8)
    expected = model(x)
    routing = accelerate(model, build_library(spec))
    torch.testing.assert_close(model(x), expected)
    assert (routing.taken, routing.left) == ({"linear": 2}, {"conv2d": 2})
    assert "no instance" in routing.reasons["conv2d"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_layers_without_products_run_outside_the_routing_until_it_is_removed(lib):
    class Doubled(nn.ReLU):
        def forward(self, x):
            return x @ x

    model, x = nn.Sequential(nn.LayerNorm(4), nn.ReLU(), Doubled(), nn.Linear(4, 4)), torch.randn(4, 4)
    expected = model(x)
    routing = accelerate(model, lib)
    with pytest.raises(RuntimeError):
        model(x[:, :3])
    assert not torch.overrides.has_torch_function((x,))
    for each in (model, copy.deepcopy(model), torch.compile(model, backend="eager", fullgraph=True)):
        torch.testing.assert_close(each(x), expected)
    assert routing.taken == {"matmul": 1, "linear": 1}
    assert torch.equal(torch.jit.script(model[1])(x), x.relu())
    routing.remove()
    assert not any({"forward", "_compiled_call_impl"} & vars(each).keys() for each in model.modules())


def test_the_routing_does_not_see_inside_such_layers(lib, monkeypatch):
    model, seen = nn.Sequential(nn.ReLU(), nn.Tanh()), []
    accelerate(model, lib)
    monkeypatch.setattr(Routing, "__torch_function__", lambda _, function, *rest: seen.append(function))
    model(torch.ones(2))
    assert seen == [torch.tanh]


def test_the_layers_of_an_accelerated_model_stay_the_users(lib, monkeypatch):
    model, x = nn.Sequential(nn.LayerNorm(2), nn.ReLU(), nn.SiLU()), torch.tensor([[-1.0, 1.0]])
    routing = accelerate(model, lib)
    assert b"tilewright" not in pickle.dumps(model[0])
    twin = copy.copy(model[0])
    twin.eps = 3.0
    assert twin(x).tolist() == [[-0.5, 0.5]]
    monkeypatch.setattr(nn.SiLU, "forward", lambda _, x: 2 * x)
    assert torch.equal(model[2](x), 2 * x)
    model[1].forward = torch.neg
    inner = accelerate(model[2], lib)
    routing.remove()
    inner.remove()
    assert torch.equal(model[1](x), -x)


class Square(nn.Module):
    def forward(self, x):
        return x @ torch.eye(2)


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.register_forward_hook(lambda _, inputs, y: Square()(y)),
        lambda layer: layer.register_forward_pre_hook(lambda _, inputs: Square()(*inputs)),
        lambda layer: nn.utils.parametrize.register_parametrization(layer, "weight", Square()),
        lambda layer: setattr(layer, "forward", Square().forward),
    ],
    ids=["hook", "pre_hook", "parametrization", "forward"],
)
def test_products_added_to_such_a_layer_are_taken(lib, change):
    model = nn.Sequential(nn.LayerNorm(2))
    routing = accelerate(model, lib)
    change(model[0])
    model(torch.ones(3, 2))
    assert routing.taken == {"matmul": 1}


def test_an_accelerated_model_compiles_to_our_operators(lib):
    model, x, operators = small_network(), torch.randn(5, 3, 8, 8), []
    expected = model(x)
    accelerate(model, lib)

    def backend(graph, _):
        operators.extend(str(node.target) for node in graph.graph.nodes if "tilewright" in str(node.target))
        return graph

    torch.testing.assert_close(torch.compile(model, backend=backend, fullgraph=True)(x), expected)
    assert operators == ["tilewright.conv.default"] * 2 + ["tilewright.linear.default"] * 2


def test_training_reaches_pytorchs_loss(lib):
    theirs = small_network()
    ours = copy.deepcopy(theirs)
    x, labels = torch.randn(32, 3, 8, 8), torch.randint(4, (32,))
    routing = accelerate(ours, lib)

    def losses(model):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        for _ in range(40):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x), labels)
            loss.backward()
            optimizer.step()
            yield loss.item()

    expected = list(losses(theirs))
    assert expected[-1] < expected[0] / 10
    assert list(losses(ours)) == pytest.approx(expected, rel=1e-3)
    assert (routing.taken, routing.left) == ({"conv2d": 80, "linear": 80}, {})


def pretrained(kind, name, **options):
    transformers = pytest.importorskip("transformers")
    try:
        return getattr(transformers, kind).from_pretrained(name, **options).eval()
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


def assert_same_logits(model, inputs, lib):
    with torch.no_grad():
        expected = model(inputs).logits
        routing = accelerate(model, lib)
        torch.testing.assert_close(model(inputs).logits, expected, rtol=0, atol=1e-3)
    assert not routing.left
    return routing.taken


def test_resnet_50(lib):
    model = pretrained("AutoModelForImageClassification", "microsoft/resnet-50")
    image = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    assert sum(isinstance(module, nn.Conv2d) for module in model.modules()) == 53
    assert assert_same_logits(model, image, lib) == {"conv2d": 53, "linear": 1}


def test_distilgpt2(lib):
    model = pretrained("AutoModelForCausalLM", "distilbert/distilgpt2", attn_implementation="eager")
    tokens = torch.randint(50257, (2, 24), generator=torch.Generator().manual_seed(0))
    assert assert_same_logits(model, tokens, lib) == {"addmm": 6 * 4, "matmul": 6 * 2, "linear": 1}


def logged(capsys):
    return len(capsys.readouterr().err.splitlines())


def test_gradients_of_every_order_follow_a_call_out_of_its_routing(lib, device, monkeypatch, capsys):
    a, b = (torch.randn(4, 4, device=device, requires_grad=True) for _ in range(2))

    def derivatives(product):
        loss = (product(a @ b, b) @ b).square().sum()
        yield
        (first,) = torch.autograd.grad(loss, a, create_graph=True)
        yield
        yield first, *torch.autograd.grad(first.sum(), a)

    def routed(a, b):
        with Routing(lib):
            return a @ b

    expected = list(derivatives(torch.mm))[-1]
    monkeypatch.setenv("TILEWRIGHT_LOG", "1")
    stages, counts = zip(*((stage, logged(capsys)) for stage in derivatives(routed)), strict=True)
    assert counts == (1, 1, 2)  # never those of the products before and after
    torch.testing.assert_close(stages[-1], expected, rtol=1e-4, atol=1e-4)


def test_other_threads_and_models_are_not_routed(lib, monkeypatch, capsys):
    ours, other, x = nn.Linear(4, 4), nn.Linear(4, 4), torch.ones(2, 4)
    routing = accelerate(ours, lib)
    ours(x)
    monkeypatch.setenv("TILEWRIGHT_LOG", "1")
    other(x).sum().backward()
    with routing, ThreadPoolExecutor(1) as thread:
        thread.submit(other, x).result()
    assert (logged(capsys), routing.taken) == (0, {"linear": 1})
    routing.remove()


def test_a_layer_that_is_called_directly_is_routed_in_a_copy_too(lib):
    model, x = nn.Sequential(nn.Sequential(nn.Linear(4, 2), nn.ReLU(), Square())), torch.ones(2, 4)
    routing = accelerate(model, lib)
    model[0](x)
    twin, its_routing = copy.deepcopy((model, routing))
    twin[0][0](x)
    assert (routing.taken, its_routing.taken) == ({"linear": 1, "matmul": 1}, {"linear": 2, "matmul": 1})


def test_the_innermost_routing_has_the_call(lib):
    a = torch.ones(4, 4)
    with enable(lib) as process, Routing(lib) as outer:
        with Routing(lib) as inner:
            a @ a
        torch.mm(a, a)
        torch.einsum("ij,jk", a, a)
    assert (inner.taken, outer.taken, process.taken) == ({"matmul": 1}, {"mm": 1}, {"bmm": 1})


def test_integer_and_grouped_products_are_counted(lib):
    a = torch.ones(2, 8, 8)
    with Routing(lib) as routing:
        torch._int_mm(a[0].char(), a[0].char())
        torch._grouped_mm(a.bfloat16(), a.bfloat16())
    assert (routing.taken, routing.left) == ({"_int_mm": 1, "_grouped_mm": 1}, {})


def test_a_compiled_addmm_is_rounded_once(lib):
    class Added(nn.Module):
        def forward(self, c, a, b):
            return torch.addmm(c, a, b), torch.addmm(c[0], a, b), torch.addmm(c * torch.nan, a, b, beta=0, alpha=0.5)

    model, values = Added(), {(2, 2): -40000, (2, 4): 200, (4, 2): 100}
    accelerate(model, lib)
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    results = compiled(*(torch.full(shape, value, dtype=torch.float16) for shape, value in values.items()))
    assert all((result == 40000).all() for result in results)


def test_without_a_way_into_the_dispatcher_calls_become_the_operators(lib, monkeypatch):
    monkeypatch.setattr("tilewright.torch.version.CAN_REPLACE_KERNELS", False)
    with pytest.raises(ImportError, match=r"enable needs PyTorch 2\.9"):
        enable(lib)
    model, x = small_network(), torch.randn(2, 3, 7, 7)
    expected = torch.autograd.grad(model(x).sum(), model.parameters())
    routing = accelerate(model, lib)
    torch.testing.assert_close(torch.autograd.grad(model(x).sum(), model.parameters()), expected)
    assert routing.taken == {"conv2d": 2, "linear": 2} and not routing.left

    a, b = torch.randn(2, 3, 4, 4)
    with Routing(lib) as routing:
        result = Products()(a, b)
    torch.testing.assert_close(result, Products()(a, b))
    assert routing.taken == {"bmm": 1, "matmul": 1, "addmm": 1, "mm": 1} and "2.9" in routing.reasons["baddbmm"]
