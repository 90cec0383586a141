import threading

import ml_dtypes
import numpy as np
import pytest
import torch

import tilewright
from tilewright.devices import HOST
from tilewright.devices.cpu import CpuDevice


def integers(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-5, 6, shape).astype(dtype)


def scattered(array, random):
    """The same values with shuffled axes, random steps and signs, inside a buffer of NaN. Gives both."""
    order = random.permutation(array.ndim)
    steps = random.choice([1, 1, 2, -1, -3], array.ndim)
    buffer = np.full([array.shape[axis] * 3 + 2 for axis in order], np.nan, array.dtype)
    view = buffer.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]
    view = view[(*(slice(1, 1 + size) for size in array.shape), ...)]
    view[...] = array
    return view, buffer


SHAPES = [
    ((7, 5), (5, 9)),
    ((1, 5), (5, 1)),
    ((5,), (5, 3)),
    ((4, 5), (5,)),
    ((5,), (5,)),
    ((3, 4, 5), (5, 6)),
    ((3, 1, 5), (5, 6)),
    ((5,), (2, 5, 6)),
    ((2, 1, 4, 5), (3, 5, 6)),
    ((2, 3, 2, 4, 5), (2, 3, 2, 5, 6)),
    ((0, 5), (5, 3)),
    ((4, 0), (0, 3)),
    ((0, 4, 5), (5, 3)),
]


@pytest.mark.parametrize(("a_shape", "b_shape"), SHAPES)
def test_any_shapes_and_strides_match_matmul(lib, a_shape, b_shape):
    a, b, random = integers(*a_shape), integers(*b_shape, seed=1), np.random.default_rng(0)
    expected = np.asarray(a @ b)
    np.testing.assert_array_equal(lib.gemm(a, b), expected, strict=True)
    for _ in range(12):
        old = integers(*expected.shape, seed=2)
        out, buffer = scattered(old, random)
        assert lib.gemm(scattered(a, random)[0], scattered(b, random)[0], out=out, alpha=2, beta=-1) is out
        np.testing.assert_array_equal(out, 2 * expected - old)
        assert np.isnan(buffer).sum() == buffer.size - out.size


def test_zero_strides(lib):
    a, b = np.broadcast_to(integers(1, 6), (4, 6)), np.broadcast_to(np.float32(3), (6, 5))
    np.testing.assert_array_equal(lib.gemm(a, b), a @ b)


@pytest.mark.parametrize("order", "CF")
def test_bias_and_scales_follow_their_axes(lib, order):
    a, b = integers(2, 4, 5, dtype=np.int8), integers(5, 6, dtype=np.int8)
    bias, rows, columns = integers(12)[::2], integers(4, 1), integers(6)
    out = np.full((4, 6, 2), np.nan, np.float32, order).transpose(2, 0, 1)
    product = a.astype(np.float32) @ b
    lib.gemm(a, b, out=out, bias=bias, scale_a=rows, scale_b=columns, activation="relu")
    np.testing.assert_array_equal(out, np.maximum(rows * columns * product + bias, 0))
    np.testing.assert_array_equal(
        lib.gemm(a, b, scale_a=0.5, scale_b=columns[:1], out_dtype="f32"), product * columns[0] / 2
    )


def test_arrays_that_kernels_cannot_read_are_copied(lib):
    a, b = integers(4, 5), integers(5, 6)
    misaligned = np.zeros(a.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(a.shape)
    misaligned[...] = a
    np.testing.assert_array_equal(lib.gemm(misaligned, b.astype(">f4")), a @ b)
    negated = torch.complex(torch.zeros(4, 5), torch.from_numpy(a)).conj().imag
    assert negated.is_neg()
    np.testing.assert_array_equal(lib.gemm(negated, torch.from_numpy(b)), -a @ b)


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Sliceable(Foreign):
    """As TensorFlow's tensors, which have no assignment."""

    def __getitem__(self, index):
        return self


class Immutable(Sliceable):
    """As JAX's arrays."""

    def __setitem__(self, index, value):
        raise TypeError("immutable")


@pytest.mark.parametrize("kind", [Sliceable, Immutable])
def test_an_immutable_out_is_refused(lib, kind):
    a, out = integers(4, 4), np.zeros((4, 4), np.float32)
    lib.gemm(kind(a), a, out=Foreign(out))
    out[...] = 7
    for call in (lib.gemm, lib.plan("gemm m=4 n=4 k=4")):
        with pytest.raises(tilewright.ArgumentError, match="read-only"):
            call(kind(a), a, out=kind(out))
    assert (out == 7).all()


def test_each_kind_of_array(lib):
    a, b = integers(4, 5), integers(5, 6)
    expected = (a @ b).astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(lib.gemm(a.astype(expected.dtype), b.astype(expected.dtype)), expected, strict=True)
    tensors = torch.from_numpy(a).bfloat16(), torch.from_numpy(b.T.copy()).bfloat16().T
    assert torch.equal(lib.gemm(*tensors), tensors[0] @ tensors[1])
    np.testing.assert_array_equal(lib.gemm(*map(Foreign, tensors)), expected, strict=True)
    out = np.full((4, 6), np.nan, np.float32)
    wrapped = Foreign(out)
    assert lib.gemm(a, Foreign(b), out=wrapped) is wrapped
    np.testing.assert_array_equal(out, a @ b)


def test_autograd_sees_that_out_was_written(lib):
    weight, saved = torch.ones(2, 2, requires_grad=True), torch.ones(2, 2)
    loss = (weight * saved).sum()
    lib.gemm(torch.ones(2, 2), torch.ones(2, 2), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def read_only(array):
    array.flags.writeable = False
    return array


ONES = np.ones((4, 4), np.float32)
REFUSED = {
    "masked": ({"a": np.ma.array(ONES)}, TypeError, "masked"),
    "sparse": ({"a": torch.eye(4).to_sparse()}, TypeError, "sparse"),
    "meta": ({"a": torch.empty(4, 4, device="meta")}, TypeError, "meta"),
    "list": ({"a": [[1.0]]}, TypeError, "not list"),
    "none": ({"b": None}, TypeError, "not NoneType"),
    "f64 by f32": ({"a": np.ones((4, 4))}, TypeError, "f64"),
    "complex": ({"a": np.ones((4, 4), complex)}, TypeError, "complex128"),
    "mixed": ({"a": ONES.astype(np.float16)}, TypeError, "must agree"),
    "grad": ({"a": torch.ones(4, 4, requires_grad=True)}, ValueError, "tilewright.torch"),
    "depth": ({"a": ONES[:, :3]}, ValueError, "3 columns"),
    "out shape": ({"out": np.ones((4, 5), np.float32)}, ValueError, "shape"),
    "read-only": ({"out": read_only(ONES.copy())}, ValueError, "read-only"),
    "swapped out": ({"out": ONES.astype(">f4")}, ValueError, "byte-swapped"),
    "beta": ({"out": None, "beta": 1}, ValueError, "beta needs out"),
    "out_dtype": ({"out_dtype": "f16"}, ValueError, "out_dtype is f16"),
    "alias": ({"out": ONES.T}, ValueError, "shares memory with a"),
    "self": ({"out": torch.ones(4).expand(4, 4)}, ValueError, "itself"),
    "bias length": ({"bias": ONES[0, :3]}, ValueError, "bias has shape"),
    "bias type": ({"bias": np.ones(4, np.int8)}, TypeError, "bias must be f32"),
    "activation": ({"activation": ["tanh"]}, ValueError, "activation must be"),
    "alpha": ({"alpha": "2"}, TypeError, "real number"),
    "scale": ({"scale_a": 2.0}, ValueError, "8-bit"),
    "instance": ({"instance": "nothing"}, ValueError, "no instance"),
    "target": ({"target": "gfx942"}, ValueError, "no target"),
    "stream": ({"stream": "side"}, TypeError, "stream"),
}


@pytest.mark.parametrize(("change", "kind", "message"), REFUSED.values(), ids=REFUSED)
def test_bad_arguments_are_refused_before_anything_is_written(lib, change, kind, message):
    out = np.zeros((4, 4), np.float32)
    lib.gemm(ONES, ONES, out=out)
    out[...] = 7
    with pytest.raises(kind, match=message) as raised:
        lib.gemm(**{"a": ONES, "b": ONES, "out": out} | change)
    assert isinstance(raised.value, tilewright.Error)
    assert (out == 7).all()
    assert (ONES == 1).all()


def test_interleaved_slices_of_one_buffer_are_fine(lib):
    buffer = integers(4, 12)
    a, b, out = buffer[:, :4], buffer[:, 4:8], buffer[:, 8:]
    np.testing.assert_array_equal(lib.gemm(a, b, out=out), a @ b)
    with pytest.raises(ValueError, match="shares memory with b"):
        lib.gemm(a, b, out=buffer[:, 7:11])


def test_calls_from_several_threads(lib):
    wrong = []

    def work(seed):
        a, b = integers(70, 90, seed=seed)[:, ::2], integers(45, 80, seed=seed)
        wrong.extend(seed for _ in range(30) if not np.array_equal(lib.gemm(a, b), a @ b))

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong


def test_a_result_too_large_for_memory_is_our_error(lib):
    column = np.broadcast_to(np.float32(1), (2**23, 1))
    with pytest.raises(tilewright.DeviceError, match="the result could not be allocated"):
        lib.gemm(column, column.T)


def test_the_log_is_a_workload(lib, monkeypatch, capsys):
    monkeypatch.setenv("TILEWRIGHT_LOG", "1")
    for _ in range(2):
        lib.gemm(integers(4, 5), integers(6, 5).T, activation="silu")
    assert capsys.readouterr().err == "gemm m=4 n=6 k=5 dtype=f32 layout=rcr activation=silu\n" * 2


def test_a_plan_runs_its_problem_and_no_other(lib):
    a, b, bias = integers(4, 8), integers(6, 8).T, integers(6)
    plan = lib.plan("gemm m=4 n=6 k=8 layout=rcc alpha=2 bias=1")
    out = plan(a, b, bias=bias)
    assert out.flags.f_contiguous
    np.testing.assert_array_equal(out, 2 * a @ b + bias)
    np.testing.assert_array_equal(plan(a, b, out=out, bias=bias, alpha=1, beta=1), 3 * a @ b + 2 * bias)
    shifted = np.zeros(33, np.float32)[1:].reshape(4, 8)
    for other in (a[:3], np.asfortranarray(a), integers(4, 16)[:, :8], shifted, a.astype(np.float16)):
        with pytest.raises(tilewright.Error):
            plan(other, b, bias=bias)
    with pytest.raises(ValueError, match="the plan is for"):
        plan(a, b)
    with pytest.raises(ValueError, match="shares memory"):
        plan(a, b, out=a.reshape(-1)[:24].reshape(6, 4).T, bias=bias)


def test_an_executable_takes_the_addresses_of_its_buffers(lib, monkeypatch):
    seen = []
    monkeypatch.setattr(CpuDevice, "launcher", lambda *_: lambda addresses, stream: seen.append(addresses))
    executable = lib.executable(tilewright.parse_problem("gemm m=7 n=9 k=5"), HOST, None, None, True, False)
    executable((16, 32, 48), 0)
    assert (executable.buffers, seen) == (("out", "a", "b"), [(16, 32, 48)])
