import ml_dtypes
import numpy as np
import pytest

NARROW = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f8e4m3": ml_dtypes.float8_e4m3fn,
    "f8e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every_value(name):
    size = np.dtype(NARROW[name]).itemsize
    return np.arange(256**size).astype(f"u{size}").view(NARROW[name])


def neighbours_and_ties(name):
    values = every_value(name).astype(np.float64)
    finite = np.unique(values[np.isfinite(values)])
    return finite[:-1], (finite[:-1] + finite[1:]) / 2, finite[1:]


def assert_same(actual, expected):
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    zero = expected == 0
    np.testing.assert_array_equal(np.signbit(actual[zero]), np.signbit(expected[zero]))


@pytest.mark.parametrize("name", NARROW)
def test_every_value_widens_exactly(elementwise, name):
    values = every_value(name)
    assert_same(elementwise("to_f32(x)", values, name, "f32", np.float32), values)


@pytest.mark.parametrize("name", NARROW)
def test_narrowing_rounds_to_nearest_even(elementwise, name):
    ties = neighbours_and_ties(name)[1].astype(np.float32)
    random = np.random.default_rng(0).integers(0, 2**32, 50_000, dtype=np.uint32).view(np.float32)
    special = np.array([0x7F800000, 0xFF800000, 0x7F800001, 0xFFFFFFFF, 0x80000000], np.uint32).view(np.float32)
    values = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), random, special])
    largest = float(ml_dtypes.finfo(NARROW[name]).max) if name.startswith("f8") else np.inf
    expected = np.clip(values, -largest, largest).astype(NARROW[name])
    assert_same(elementwise(f"to_{name}(x)", values, "f32", name, NARROW[name]), expected)


@pytest.mark.parametrize("name", NARROW)
def test_f64_is_rounded_once(elementwise, name):
    below, ties, above = neighbours_and_ties(name)
    values = np.concatenate([np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf)])
    results = elementwise(f"to_{name}(x)", values, "f64", name, NARROW[name])
    np.testing.assert_array_equal(results.astype(np.float64), np.concatenate([below, above]))


def test_integers_round_to_even_and_saturate(elementwise):
    values = [0.5, 1.5, -2.5, 126.5, 127.5, 200, -129, 2**24 + 1, 2**31, -1e300, np.inf, np.nan]
    as_i8 = [0, 2, -2, 126, 127, 127, -128, 127, 127, -128, 127, 0]
    as_i32 = [0, 2, -2, 126, 128, 200, -129, 2**24 + 1, 2**31 - 1, -(2**31), 2**31 - 1, 0]
    assert elementwise("to_i8(x)", values * 9, "f64", "i8", np.int8).tolist() == as_i8 * 9
    assert elementwise("to_i32(x)", values * 9, "f64", "i32", np.int32).tolist() == as_i32 * 9
    assert elementwise("to_i8(x)", np.int32([200, -200, 5]), "i32", "i8", np.int8).tolist() == [127, -128, 5]
