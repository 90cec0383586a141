"""No emulator runs `hopper`, but one runs the function that splits its f32 inputs."""

import struct

import ml_dtypes
import numpy as np

from tilewright_codegen.emulator.kernel import EmulatedKernel
from tilewright_codegen.source import render
from tilewright_codegen.source.rendering import prelude_for
from tilewright_codegen.support.limbs import LIMBS_DEFINITION
from tilewright_codegen.targets import find_target

KERNEL = """
TW_KERNEL(64, 1) kernel(const f32* all, u32* limbs, int count) {
    for (int i = thread_index(); i < count; i += 64) {
        const f32 values[2] = {all[2 * i], all[2 * i + 1]};
        u32 pairs[LIMBS][1];
        split_into_limbs(values, pairs);
        for (int limb = 0; limb < LIMBS; ++limb) limbs[limb * count + i] = pairs[limb][0];
    }
}
"""


def split(values):
    """The three limbs of each value, as f64, each times its factor."""
    target, limbs = find_target("sm_90a"), np.full((3, len(values)), np.nan, ml_dtypes.bfloat16)
    body = render(LIMBS_DEFINITION.template, target.name, **LIMBS_DEFINITION.context) + KERNEL
    spans = [(array.ctypes.data, array.ctypes.data + array.nbytes) for array in (values, limbs)]
    arguments = struct.pack("QQi", values.ctypes.data, limbs.ctypes.data, len(values) // 2)
    kernel = EmulatedKernel(prelude_for(body, target.kind) + body, "kernel", target)
    kernel.run((1, 1, 1), (64, 1, 1), 0, arguments, spans)
    return limbs.astype(np.float64) * [[1], [2.0**-8], [2.0**-16]]


def test_the_limbs_add_up_to_every_normal_number_exactly():
    limits = np.finfo(np.float32)
    drawn = np.random.default_rng(0).integers(0x00800000, 0x7F800000, 20_000, np.uint32).view(np.float32)
    values = np.array([0, limits.tiny, limits.max, np.nextafter(limits.max, np.float32(0)), *drawn], np.float32)
    values = np.concatenate([values, -values])
    np.testing.assert_array_equal(split(values).sum(0), values.astype(np.float64))


def test_what_is_not_finite_stands_in_the_low_limb_alone():
    values = np.array([np.inf, 1.5, -np.inf, np.nan], np.float32)
    high, middle, low = split(values)
    np.testing.assert_array_equal(high + middle + low, values)
    assert np.isfinite([high, middle]).all()
    assert np.sign(high[:3]).tolist() == [1, 1, -1]


def test_a_subnormal_number_keeps_a_high_limb_with_its_sign():
    """Or its product with an infinity would be NaN."""
    least = np.finfo(np.float32).smallest_subnormal
    values = np.array([1, -1, 12345, -70000], np.float32) * least
    limbs = split(values)
    np.testing.assert_array_equal(np.sign(limbs[0]), np.sign(values))
    np.testing.assert_allclose(limbs.sum(0), values.astype(np.float64), rtol=0, atol=float(least))
