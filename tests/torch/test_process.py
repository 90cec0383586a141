"""`enable`: what it takes, what it leaves, and how it comes and goes."""

import gc
import importlib
import math
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

import tilewright
import tilewright_codegen

torch = pytest.importorskip("torch")
tilewright_torch = pytest.importorskip("tilewright.torch")
enable, Routing, functional = tilewright_torch.enable, tilewright_torch.Routing, torch.nn.functional

ONLY_GEMM = """
    {version: 1, name: only_gemm, op: gemm, kernel: cpu_packed, targets: [cpu], dtypes: [f32], layouts: [rcr],
     specializations: [mnk_padding], tiles: [{m: 48, n: 64, k: 64}]}
"""


def integers(*shapes, device="cpu"):
    return [torch.randint(-3, 4, shape).float().to(device) for shape in shapes]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_as_pytorch(lib, function, inputs, taken, left=0):
    theirs, ours = ([each.clone() for each in inputs] for _ in range(2))
    expected = function(*theirs)
    with enable(lib) as routing:
        got = function(*ours)
    torch.testing.assert_close((got, ours), (expected, theirs), rtol=0, atol=0, equal_nan=True, check_stride=True)
    assert (routing.taken.total(), routing.left.total()) == (taken, left), routing.reasons
    return routing


CALLS = {
    "bias": (torch.addmm, [(4,), (3, 5), (5, 4)]),
    "strided bias": (lambda c, a, b: torch.addmm(c[::2], a, b), [(8,), (3, 5), (5, 4)]),
    "column": (lambda c, a, b: torch.addmm(c, a, b, beta=2, alpha=-0.5), [(3, 1), (3, 5), (5, 4)]),
    "number": (torch.baddbmm, [(), (2, 3, 5), (2, 5, 4)]),
    "in place": (lambda c, a, b: c.addmm_(a, b, beta=3), [(3, 4), (3, 5), (5, 4)]),
    "one row in place": (lambda c, a, b: c.addmm_(a, b), [(1, 4), (1, 5), (5, 4)]),
    "batch in place": (lambda c, a, b: c.mT.baddbmm_(a, b), [(2, 4, 3), (2, 3, 5), (2, 5, 4)]),
    "out": (lambda c, a, b: torch.mm(a, b, out=c[:, 1:5]), [(3, 6), (3, 5), (5, 4)]),
    "out with a bias": (lambda v, c, a, b: torch.addmm(v, a, b, out=c), [(4,), (3, 4), (3, 5), (5, 4)]),
    "out as the addend": (lambda c, a, b: torch.addmm(c, a, b, out=c), [(3, 4), (3, 5), (5, 4)]),
    "empty out": (lambda c, a, b: torch.bmm(a, b, out=c), [(0,), (2, 3, 5), (2, 5, 4)]),
    "itself": (lambda a: a @ a, [(4, 4)]),
    "negated": (lambda a, b: torch._neg_view(a) @ b.conj(), [(3, 5), (5, 4)]),
    "unaligned": (lambda a, b: a[1:].view(3, 5) @ b, [(16,), (5, 4)]),
    "expanded": (lambda a, b: a.expand(3, 5) @ b, [(1, 1), (5, 4)]),
    "no rows": (torch.mm, [(0, 5), (5, 4)]),
    "no depth": (lambda c, a, b: torch.addmm(c, a, b, beta=2), [(3, 4), (3, 0), (0, 4)]),
    "vector": (torch.addmv, [(3,), (3, 5), (5,)]),
    "vectors": (torch.dot, [(5,), (5,)]),
    "relu": (torch._addmm_activation, [(4,), (3, 5), (5, 4)]),
    "einsum": (lambda a, b: torch.einsum("bij,bkj->bki", a, b), [(2, 3, 5), (2, 4, 5)]),
    "int8": (lambda a, b: torch._int_mm(a.char(), b.char().T), [(24, 16), (8, 16)]),
    "convolution": (lambda *xs: functional.conv2d(*xs, stride=(2, 1)), [(2, 3, 5, 5), (4, 3, 2, 2), (4,)]),
    "transposed": (lambda *xs: functional.conv_transpose1d(*xs, 2, 1, 1, 2), [(2, 4, 5), (4, 3, 3), (6,)]),
}


@pytest.mark.parametrize(("function", "shapes"), CALLS.values(), ids=CALLS)
def test_each_repeat_of_a_call_reads_its_own_arguments(lib, device, function, shapes):
    for mode in (torch.enable_grad, torch.inference_mode, torch.enable_grad):
        with mode():
            assert_as_pytorch(lib, function, integers(*shapes, device=device), taken=1)


def test_scaled_fp8(lib, device):
    a, b = (each.to(torch.float8_e4m3fn) for each in integers((16, 32), (16, 32), device=device))
    scale_a, scale_b = (torch.tensor(value, device=device) for value in (0.5, 4.0))
    with enable(lib) as routing:
        got = torch._scaled_mm(a, b.T, scale_a, scale_b, out_dtype=torch.float32)
    assert torch.equal(got, 2 * a.float() @ b.float().T)
    assert (routing.taken if device == "cuda" else routing.left) == {"_scaled_mm": 1}  # no CPU kernel takes fp8


@pytest.mark.parametrize("route", [enable, Routing])
def test_addmm_is_rounded_once(lib, device, route):
    values = {(2, 2): -40000, (2, 4): 200, (4, 2): 100}
    c, a, b = (torch.full(shape, value, dtype=torch.float16, device=device) for shape, value in values.items())
    with route(lib) as routing:
        results = torch.addmm(c, a, b), torch.addmm(c[0], a, b), torch.baddbmm(c / 2, a[None], b[None], beta=2)
    assert routing.taken.total() == 3 and all((result == 40000).all() for result in results)


@pytest.mark.parametrize(
    ("scalars", "is_taken"),
    [
        ({"beta": 0}, True),
        ({"beta": False, "alpha": True}, True),
        ({"beta": torch.tensor(0.5), "alpha": torch.tensor(-2)}, True),
        ({"beta": -0.0, "alpha": 3}, True),
        ({"alpha": 0}, False),
        ({"alpha": math.inf}, False),
        ({"beta": math.nan}, False),
        ({"alpha": 1e-60}, False),
    ],
    ids=str,
)
def test_alpha_and_beta_follow_pytorch(lib, scalars, is_taken):
    c, a, b = integers((3, 4), (3, 5), (5, 4))
    c[0, 0] = a[1, 1] = math.nan
    assert_as_pytorch(lib, lambda *xs: torch.addmm(*xs, **scalars), (c, a, b), is_taken, not is_taken)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: a @ a[:3],
        lambda a: a @ a.half(),
        lambda a: torch.addmm(a[:3], a, a),
        lambda a: torch.addmm(a, a, a, alpha=1j),
        lambda a: a[:1].clone().addmm_(a, a),
        lambda a: torch.bmm(a[None], a.expand(2, 4, 4)),
        lambda a: torch.mm(a, a, out=a.half()),
        lambda a: functional.conv1d(a[None], a[None, :3]),
        lambda a: functional.conv1d(a[None], a[None], stride=0),
        lambda a: functional.conv1d(a[None], a[None], dilation=2),
    ],
)
def test_a_bad_call_gets_pytorchs_own_error(lib, call):
    with pytest.raises(RuntimeError) as expected:
        call(torch.ones(4, 4))
    with enable(lib), pytest.raises(RuntimeError) as got:
        call(torch.ones(4, 4))
    assert str(got.value) == str(expected.value)


def test_an_out_that_overlaps_is_left_for_that_call_alone(lib):
    a, b, c = integers((4, 4), (4, 4), (4, 4))
    with enable(lib) as routing:
        for out in (c, c, a, c):
            torch.mm(a, b, out=out)
    assert (routing.taken, routing.left) == ({"mm": 3}, {"mm": 1}) and "shares memory" in routing.reasons["mm"]
    assert c._version == 3


def test_what_is_left_is_counted_with_its_reason(build_library, lib):
    a, image, q = integers((4, 4), (1, 4, 4, 4), (1, 2, 4, 8))
    with enable(build_library(ONLY_GEMM)) as routing:
        for _ in range(2):
            a @ a.T, a.cfloat() @ a.cfloat(), functional.conv2d(image, image)
            functional.scaled_dot_product_attention(q, q, q)
            torch._grouped_mm(q[0].bfloat16(), q[0].bfloat16().mT)
    attention = "_scaled_dot_product_flash_attention_for_cpu"
    assert routing.taken == {"mm": 2}
    assert [routing.left[name] for name in ("mm", "convolution", attention, "_grouped_mm")] == [2] * 4
    assert "complex64" in routing.reasons["mm"] and "no instance" in routing.reasons["convolution"]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH), enable(lib) as routing:
        functional.scaled_dot_product_attention(q, q, q)
    assert (routing.taken, routing.left) == ({"bmm": 2}, {})


@pytest.mark.parametrize("route", [enable, Routing])
@pytest.mark.parametrize(
    "shapes", [[(2, 1, 5, 5), (4, 1, 3, 3)], [(2, 3, 1, 1), (4, 3, 1, 1)], [(2, 3, 5, 5), (4, 3, 1, 1)]]
)
def test_channels_last_is_kept_where_an_axis_has_one_element(lib, device, route, shapes):
    x, weight = integers(*shapes, device=device)
    weight = weight.to(memory_format=torch.channels_last)
    expected = functional.conv2d(x, weight)
    with route(lib) as routing:
        got = functional.conv2d(x, weight)
    assert routing.taken.total() == 1
    torch.testing.assert_close(got, expected, check_stride=True)
    assert tilewright_torch.conv(x, weight, library=lib).stride() == expected.stride()


@pytest.mark.parametrize("route", [enable, Routing])
def test_autocast_keeps_its_cache_and_flops_are_counted(lib, device, route):
    layer, x = torch.nn.Linear(5, 4, bias=False).to(device), torch.ones(3, 5, device=device)
    counter = importlib.import_module("torch.utils.flop_counter").FlopCounterMode(display=False)
    with route(lib) as routing, torch.autocast(device, torch.bfloat16), counter:
        first, second = layer(x), layer(x)
    casts = [each.grad_fn.next_functions[1][0].next_functions[0][0] for each in (first, second)]
    assert casts[0] is casts[1] and first.dtype == torch.bfloat16
    assert (routing.taken.total(), counter.get_total_flops()) == (2, 2 * 2 * 3 * 4 * 5)


@pytest.mark.parametrize("route", [enable, Routing])
def test_a_subclass_keeps_its_own_meaning(lib, route):
    class Doubling(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), keywords=None):
            result = super().__torch_function__(function, types, arguments, keywords)
            return 2 * result if function is functional.linear else result

    x, weight = integers((3, 5), (4, 5))
    with route(lib):
        got = functional.linear(x, weight.as_subclass(Doubling))
    assert torch.equal(got, 2 * x @ weight.T)


def test_transforms_arrive(lib):
    a, b = integers((2, 3, 5), (5, 4))
    assert_as_pytorch(lib, torch.func.vmap(torch.mm, (0, None)), (a, b), taken=1)
    assert_as_pytorch(lib, lambda a, b: torch.func.jvp(lambda a: a @ b, (a,), (a,)), (a[0], b), taken=3)


def is_ours(operator="aten::mm"):
    return "CPU (inactive)" in torch._C._dispatch_dump(operator)


def test_the_last_library_serves_every_thread_until_it_is_removed(lib):
    gc.collect()
    (a,) = integers((4, 4))
    first, second = enable(lib), enable(lib)
    with ThreadPoolExecutor(2) as threads:
        assert all(torch.equal(each, a.long().mm(a.long()).float()) for each in threads.map(a.mm, [a] * 8))
    first.remove()
    first.remove()
    a @ a
    assert is_ours()
    second.remove()
    a @ a
    assert (first.taken, second.taken) == ({}, {"mm": 9}) and not is_ours()
    with pytest.raises(tilewright.ArgumentTypeError, match="expected a library"):
        enable("generated/lib")
    assert not is_ours()


def test_a_repeat_follows_the_environment(lib, monkeypatch, capsys):
    a, b = integers((3, 5), (5, 4))
    assert_as_pytorch(lib, torch.mm, (a, b), taken=1)
    monkeypatch.setenv("TILEWRIGHT_LOG", "1")
    assert_as_pytorch(lib, torch.mm, (a, b), taken=1)
    assert capsys.readouterr().err.startswith("gemm m=3 n=4 k=5")
    monkeypatch.setenv("TILEWRIGHT_DISABLE", "cpu_packed")
    assert_as_pytorch(lib, torch.mm, (a, b), taken=0, left=1)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiled_code_arrives(lib, device, backend):
    @torch.compiler.disable(recursive=False)
    def eagerly(y):
        return y @ y.mT

    def gradients(x, weight):
        inputs = x.requires_grad_(), weight.requires_grad_()
        return torch.autograd.grad(network(*inputs), inputs)

    def network(x, weight):
        y = functional.conv1d(x, weight).flatten(1)
        return eagerly(y @ y.mT).sum()

    inputs = [each.sign() for each in integers((24, 3, 12), (4, 3, 2), device=device)]
    expected = gradients(*inputs)
    network = torch.compile(network, backend=backend)
    with enable(lib) as routing:
        for _ in range(2):
            torch.testing.assert_close(gradients(*inputs), expected)
    assert routing.taken.pop("mm") + routing.taken.pop("addmm", 0) == 12  # Inductor fuses a sum of gradients
    assert (routing.taken, routing.left) == ({"convolution": 2, "convolution_backward": 2}, {})


@pytest.mark.parametrize("route", [enable, Routing])
def test_a_packed_wheels_library(build_folder, tmp_path, monkeypatch, route):
    zipfile.ZipFile(tilewright_codegen.pack(build_folder(ONLY_GEMM), "packed", tmp_path)).extractall(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    library, (a, b) = importlib.import_module("packed").load(), integers((3, 5), (4, 5))
    with route(library) as routing:
        results = [a @ b.T, a @ b.T, a.half() @ b.half().T, tilewright_torch.linear(a, b, library=library)]
    assert all(torch.equal(each.float(), a @ b.T) for each in results)
    assert (routing.taken.total(), routing.left.total()) == (2, 1)
    with route(library):
        monkeypatch.delattr(sys.modules["packed.runtime.launch.bound"].Call, "run")  # a repeat only launches
        assert torch.equal(a @ b.T, results[0])
    for name in [name for name in sys.modules if name.partition(".")[0] == "packed"]:
        del sys.modules[name]


def test_an_old_pytorch_is_named():
    program = "import sys, types; sys.modules['torch'] = types.SimpleNamespace(__version__='2.7.1+rocm6.3')\n"
    result = subprocess.run([sys.executable, "-c", program + "import tilewright.torch"], capture_output=True, text=True)
    assert "needs PyTorch 2.8 or later, and this is 2.7.1+rocm6.3" in result.stderr


@pytest.mark.gpu
def test_side_streams_and_graphs(lib):
    x, weight, kernel = (each.half() for each in integers((8, 8192), (64, 8192), (4, 8, 3), device="cuda"))

    def network():
        return functional.conv1d(functional.linear(x, weight).sign()[None], kernel)

    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with enable(lib) as routing:
        with torch.cuda.graph(graph):  # the first call of all
            captured = network()
        with torch.cuda.stream(side):
            torch.cuda._sleep(100_000_000)
            x.neg_()
            on_the_side = network()
    side.synchronize()
    graph.replay()
    assert routing.taken == {"mm": 2, "convolution": 2}
    assert torch.equal(captured, network()) and torch.equal(on_the_side, captured)


def test_deterministic_algorithms(lib, device):
    inputs = integers((4, 4), (4, 4), device=device)
    torch.use_deterministic_algorithms(True, warn_only=True)  # it also fills new tensors with NaN
    try:
        assert_as_pytorch(lib, torch.mm, inputs, taken=1)
    finally:
        torch.use_deterministic_algorithms(False)
