"""A repeated call under `enable` is C's to make, and all that Python does for it still holds."""

import gc
import os
import shutil
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import tilewright
from tilewright_codegen.native import compiling

torch = pytest.importorskip("torch")
tilewright_torch = pytest.importorskip("tilewright.torch")
compiled_calls = pytest.importorskip("tilewright.torch.compiled_calls")
Lease = pytest.importorskip("tilewright.torch.dispatch").Lease
enable, functional = tilewright_torch.enable, torch.nn.functional

pytestmark = pytest.mark.skipif(not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"), reason="needs PyTorch 2.10")

CALLS = {
    "mm": (torch.mm, [(3, 5), (5, 4)]),
    "out": (lambda a, b, c: torch.mm(a, b, out=c), [(3, 5), (5, 4), (3, 4)]),
    "linear": (functional.linear, [(3, 5), (4, 5), (4,)]),
    "scaled": (lambda c, a, b: torch.addmm(c, a, b, alpha=-2), [(4,), (3, 5), (5, 4)]),
    "bmm": (torch.bmm, [(2, 3, 5), (2, 5, 4)]),
    "convolution": (functional.conv2d, [(2, 3, 5, 5), (4, 3, 2, 2), (4,)]),
    "left": (lambda a, b: torch.mm(a.long(), b.long()), [(3, 5), (5, 4)]),
}


def integers(*shapes, device="cpu"):
    return [torch.randint(-3, 4, shape).float().to(device) for shape in shapes]


def exact(a, b):
    return (a[:, :, None] * b).sum(1)


def watched(function, *arguments):
    """The result, and the names of the runtime's Python functions that ran."""
    names, home = [], os.path.dirname(tilewright.__file__)  # noqa: PTH120
    sys.setprofile(lambda frame, event, _: event == "call" and home in frame.f_code.co_filename and names.append(frame))
    try:
        result = function(*arguments)
    finally:
        sys.setprofile(None)
    return result, {frame.f_code.co_name for frame in names}


@pytest.fixture
def fresh(lib):
    lib.shortcuts.clear()
    yield lib
    lib.shortcuts.clear()


@pytest.mark.parametrize("name", CALLS)
def test_from_the_third_call_on_no_python_runs(fresh, device, name):
    if (name, device) == ("left", "cuda"):
        pytest.skip("PyTorch has no such product on a GPU")
    function, shapes = CALLS[name]
    inputs = [integers(*shapes, device=device) for _ in range(4)]
    expected = [function(*(each.clone() for each in tensors)) for tensors in inputs]
    with enable(fresh) as routing:
        results, ran = zip(*(watched(function, *tensors) for tensors in inputs), strict=True)
    torch.testing.assert_close(list(results), expected, rtol=0, atol=0, check_stride=True)
    asked = {"for_products", "for_convolutions"} if device == "cuda" else set()
    asked |= {"_own_route"} if Lease.for_own_routes else set()  # a model that another test accelerated is still alive
    assert ran[0] and ran[2] | ran[3] <= asked
    assert (routing.taken.total(), routing.left.total()) == ((0, 4) if name == "left" else (4, 0))
    assert [*routing.reasons] == [*routing.left]


def test_calls_that_differ_in_one_respect_are_kept_apart(fresh):
    store, b, v = integers((40,), (4, 4), (4,))
    a = store[:16].view(4, 4)
    calls = [
        *(lambda x=x: torch.addmm(v, x, b) for x in (a, a.T, a[:3], store[1:17].view(4, 4), store.view(4, 10)[:, :4])),
        *(lambda x=x: torch.addmm(v, a, b, **x) for x in ({"alpha": 2}, {"alpha": 2.5}, {"beta": 2}, {"beta": 2.5})),
        *(lambda x=x: torch.addmm(v.to(x), a.to(x), b.to(x)) for x in (torch.float16, torch.bfloat16, torch.int32)),
        lambda: torch.baddbmm(v, a[None], b[None]),
    ]
    expected = [call() for call in calls]
    with enable(fresh):
        for _ in range(3):
            torch.testing.assert_close([call() for call in calls], expected, rtol=0, atol=0)


def test_c_follows_the_environment_the_tuning_and_other_routes(fresh, monkeypatch, capsys):
    a, b, out = integers((4, 4), (4, 4), (4, 4))

    def three_times(**keywords):
        return [torch.mm(a, b, **keywords) for _ in range(3)]

    with enable(fresh) as routing:
        three_times(), three_times(out=out), three_times(out=b.clone())
        torch.mm(a, b, out=b)
        assert routing.left == {"mm": 1} and "shares memory" in routing.reasons["mm"]
        with monkeypatch.context() as patch:
            patch.setenv("TILEWRIGHT_LOG", "1")
            three_times()
            assert capsys.readouterr().err.count("gemm m=4 n=4 k=4") == 3
            patch.setenv("TILEWRIGHT_DISABLE", "cpu_packed")
            three_times()
        with tilewright_torch.Routing(fresh) as inner:
            three_times()
        assert not watched(torch.mm, a, b)[1] - {"_own_route"}
        fresh.use_tuning(None)
        assert "choose" in watched(torch.mm, a, b)[1]
    assert (routing.taken, routing.left, inner.taken) == ({"mm": 14}, {"mm": 4}, {"mm": 3})


def test_threads_a_changing_count_of_them_and_a_fork(fresh, monkeypatch):
    pairs = [integers((150, 130), (130, 140)) for _ in range(4)] * 5
    expected = [exact(*pair) for pair in pairs[:4]] * 5
    with enable(fresh) as routing, ThreadPoolExecutor(3) as pool:
        for count in "3", "1", "2":
            monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", count)
            assert all(map(torch.equal, pool.map(torch.mm, *zip(*pairs, strict=True)), expected))
        assert routing.taken == {"mm": 60} and "launch" not in watched(torch.mm, *pairs[0])[1]
        if not (child := os.fork()):
            os._exit(torch.mm(*pairs[1]).numpy().tobytes() != expected[1].numpy().tobytes())
        assert os.waitpid(child, 0)[1] == 0
        monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "0")
        assert torch.equal(torch.mm(*pairs[0]), expected[0]) and "TILEWRIGHT_NUM_THREADS" in routing.reasons["mm"]


def test_c_keeps_no_reference(fresh):
    a, b, out = integers((3, 5), (5, 4), (3, 4))
    whole = torch.ones(2, 2, dtype=torch.long)

    def calls():
        return weakref.ref(torch.mm(a, b)), torch.mm(a, b, out=out), torch.mm(whole, whole)

    with enable(fresh) as routing:
        for _ in range(3):
            calls()
        held = a, b, out, routing, routing.taken, fresh, fresh.shortcuts, *fresh.shortcuts.values()
        before = [*map(sys.getrefcount, held)], sys.getallocatedblocks()
        assert not any(calls()[0]() for _ in range(2000))
        assert [*map(sys.getrefcount, held)] == before[0] and sys.getallocatedblocks() < before[1] + 500
    state = weakref.ref(next(iter(fresh.shortcuts.values())).state[0].__self__)
    del held
    fresh.shortcuts.clear()
    gc.collect()
    assert state() is None


@pytest.mark.parametrize("lack", ["switched off", "no compiler"])
def test_without_c_python_makes_the_calls(fresh, monkeypatch, lack):
    if lack == "switched off":
        monkeypatch.setenv("TILEWRIGHT_C_CALLS", "0")
    else:
        monkeypatch.setattr(compiled_calls, "_load", compiled_calls._load.__wrapped__)
        monkeypatch.setattr(compiling, "ARCHITECTURES", ())
    gc.collect()  # another test's routing may still hold the kernels in place
    a, b = integers((3, 5), (5, 4))
    with enable(fresh) as routing:
        results, ran = zip(*(watched(torch.mm, a, b) for _ in range(4)), strict=True)
    assert all(torch.equal(each, exact(a, b)) for each in results) and "launch" in ran[-1]
    assert routing.taken == {"mm": 4}


def test_without_ziglang_the_systems_compiler_makes_the_calls(monkeypatch, tmp_path):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path))
    monkeypatch.setattr(compiling, "find_spec", lambda _name: None)
    monkeypatch.setattr(compiling, "find_clang", None)
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    assert isinstance(compiled_calls._load.__wrapped__(), compiled_calls.CompiledCalls)
