"""Where g++ can compile them, kernels in C++ stand in front of the Python ones, and change nothing but the time."""

import shutil
import sys
import traceback
from contextlib import contextmanager

import pytest

from tilewright_codegen.compile.binary import CompileError
from tilewright_codegen.native import extensions

torch = pytest.importorskip("torch")
dispatch = pytest.importorskip("tilewright.torch.dispatch")
enable, functional = pytest.importorskip("tilewright.torch").enable, torch.nn.functional

pytestmark = [
    pytest.mark.skipif(not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"), reason="needs PyTorch 2.10"),
    pytest.mark.skipif(not shutil.which("g++"), reason="needs g++"),
]


@pytest.fixture(autouse=True)
def restored(lib):
    """Another test's routing may still be alive. It gets back kernels that these tests have not tampered with."""
    yield
    lib.shortcuts.clear()
    reset()
    if dispatch.Lease._count:
        dispatch.Lease._registered, kernels = dispatch._register()
        dispatch.Lease._kept_alive.append(kernels)


def reset():
    if dispatch.Lease._registered:
        dispatch.Lease._registered.close()
    dispatch.Lease._registered = None


@contextmanager
def enabled(lib, *, in_cpp=True):
    reset()
    lib.shortcuts.clear()
    with enable(lib) as routing:
        assert ("CPU: tilewright" in torch._C._dispatch_dump("aten::mm")) == in_cpp
        yield routing


def test_a_call_that_is_left_reaches_pytorch_directly(lib, device, monkeypatch):
    parts = dispatch._parts
    monkeypatch.setattr(dispatch, "_parts", lambda *names: parts(*names)._replace(original=None))
    waves = torch.randn(3, 3, dtype=torch.cfloat, device=device)
    heads = torch.randn(1, 2, 4, 8, dtype=torch.float16, device=device, requires_grad=True)

    def calls():
        attended = functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True, scale=0.5)
        return waves @ waves, torch.mm(waves, waves, out=waves.clone()), torch.autograd.grad(attended.sum(), heads)

    expected = calls()
    with enabled(lib) as routing:
        torch.testing.assert_close([calls(), calls()], [expected] * 2)
    assert sorted(routing.left.values()) == [2, 4] and not routing.taken and [*routing.reasons] == [*routing.left]
    reset()
    assert "tilewright" not in torch._C._dispatch_dump("aten::mm")


def test_python_gets_the_arguments_that_pytorch_would_give_it(lib, monkeypatch):
    a, waves, image = torch.ones(8, 8), torch.ones(2, 2).cfloat(), torch.ones(1, 1, 2, 2, requires_grad=True)
    seen = []

    def note(_library, _replacement, arguments, keywords, *_):
        values = *arguments, *keywords, *keywords.values()
        seen.append([each.shape if isinstance(each, torch.Tensor) else repr(each) for each in values])
        return "left"

    monkeypatch.setattr(dispatch.runners, "run", note)

    def calls():
        for scalars in {}, {"beta": 1.0}, {"alpha": -(2**40)}, {"beta": 0, "alpha": 0.5, "out": a.clone()}:
            torch.addmm(a, a, a, **scalars)
        torch.addmm(waves, waves, waves, alpha=1j)
        torch._addmm_activation(a[0], a, a, use_gelu=True)
        for out_dtype in None, torch.float32:
            torch._grouped_mm(a[None], a[None], out_dtype=out_dtype)
        torch.autograd.grad(functional.conv2d(image, image.detach(), padding=(1, 2)).sum(), image)

    with enabled(lib):
        calls()
    from_cpp, seen[:] = seen[:], []
    monkeypatch.setenv("TILEWRIGHT_CPP_CALLS", "0")
    with enabled(lib, in_cpp=False):
        calls()
    assert from_cpp == seen and len(seen) >= 10


@pytest.mark.skipif(not hasattr(torch.Tensor, "has_names"), reason="PyTorch 2.13 has no named tensors")
@pytest.mark.filterwarnings("ignore:Named tensors")
def test_named_axes_are_kept_after_plain_calls_of_the_same_shape(lib):
    a = torch.ones(2, 2)
    with enabled(lib) as routing:
        a @ a, a @ a, a @ a
        assert torch.mm(a.refine_names("rows", None), a).names == ("rows", None)
    assert routing.taken == {"mm": 3} and "named" in routing.reasons["mm"]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), ZeroDivisionError("ours")])
def test_an_exception_arrives_as_itself(lib, monkeypatch, error):
    def fail(*_):
        raise error

    a = torch.ones(2, 2)
    with enabled(lib) as routing:
        references = sys.getrefcount(a)
        with monkeypatch.context() as patch, pytest.raises(type(error)) as caught:
            patch.setattr(dispatch.runners, "_prepare", fail)
            a @ a
        assert caught.value is error and traceback.extract_tb(error.__traceback__)[-1].name == "fail"
        traceback.clear_frames(error.__traceback__)
        assert (a @ a).tolist() == [[2, 2]] * 2 and sys.getrefcount(a) == references
    assert (routing.taken, routing.left) == ({"mm": 1}, {})


def test_without_a_compiler_the_python_kernels_serve(lib, monkeypatch):
    monkeypatch.setattr(dispatch.boxed_kernels, "_load", dispatch.boxed_kernels._load.__wrapped__)
    monkeypatch.setattr(extensions, "_COMPILER", "absent")
    monkeypatch.setattr(extensions, "_FLAGS", ())  # so that the cache has none
    a, waves = torch.ones(2, 2), torch.ones(2, 2).cfloat()
    with enabled(lib, in_cpp=False) as routing:
        assert all((each @ each).tolist() == [[2, 2]] * 2 for each in (a, waves) * 3)
    assert routing.taken == routing.left == {"mm": 3}


def test_a_source_that_does_not_compile_is_tried_once_for_each_version(monkeypatch, tmp_path):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path))
    run_tool, commands = extensions.run_tool, []
    monkeypatch.setattr(extensions, "run_tool", lambda *given: commands.append(given[0]) or run_tool(*given))
    for version in "1", "1", "2":
        with pytest.raises(CompileError, match="nonsense"):
            extensions.compile_extension("nonsense", flags=[], headers=tmp_path, libraries=[], version=version)
    assert sum("code.cpp" in command for command in commands) == 2
