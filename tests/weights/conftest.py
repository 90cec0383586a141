"""Writes quantised matrices as checkpoints hold them, one code at a time and from the formats' descriptions alone."""

import ml_dtypes
import numpy as np
import pytest

import tilewright_codegen
from tilewright_codegen.spec.reader import shipped_folder

AWQ_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)
FP4_VALUES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def words(codes, axis, bits=4, order=None):
    codes, per_word = np.moveaxis(codes, axis, 0), 32 // bits
    packed = np.zeros((-(-len(codes) // per_word), *codes.shape[1:]), np.uint32)
    for index, row in enumerate(codes):
        place = order.index(index % per_word) if order else index % per_word
        packed[index // per_word] |= row.astype(np.uint32) << np.uint32(place * bits)
    return np.ascontiguousarray(np.moveaxis(packed, 0, axis)).view(np.int32)


def write(format, k, n, *, group=32, bits=4, act_order=False, zeros=True, scales=None, seed=0, order_seed=None):
    """A format's tensors, and the float64 matrix (k, n) that they stand for. By default scales are powers of two."""
    random = np.random.default_rng(seed)
    group = {"mxfp4": 32, "fp8_block": 128, "int8": k, "fp8": k}.get(format, group or k)
    count, groups = -(-k // group), np.arange(k, dtype=np.int32) // group
    if act_order:
        groups = (random if order_seed is None else np.random.default_rng(order_seed)).permutation(groups)
    drawn = random.choice(2.0 ** np.arange(-3, 1, dtype=np.float32) if scales is None else scales, (count, n))
    if format == "mxfp4":
        codes = random.integers(0, 16, (k, n), np.uint8)
        powers = (127 + np.log2(drawn)).astype(np.uint8) if scales is None else drawn
        blocks = (codes[0::2] | codes[1::2] << 4).T.reshape(n, count, 16)
        factors = np.where(powers == 255, np.nan, 2.0 ** (powers - 127.0))
        return {"blocks": blocks, "scales": powers.T.copy()}, FP4_VALUES[codes] * factors[groups]
    if format in ("fp8_block", "fp8", "int8"):
        if format == "int8" or scales is not None:
            codes = random.integers(0, 256, (n, k), np.uint8).view(
                "i1" if format == "int8" else ml_dtypes.float8_e4m3fn
            )
        else:
            codes = random.integers(-16, 17, (n, k)).astype(ml_dtypes.float8_e4m3fn)
        if format != "fp8_block":
            return {"weight": codes, "weight_scale": drawn.T.copy()}, codes.T.astype(float) * drawn.astype(float)
        blocks = drawn[:, ::128]
        dense = codes.T.astype(float) * blocks.astype(float)[groups][:, np.arange(n) // 128]
        return {"weight": codes, "weight_scale_inv": blocks.T.copy()}, dense

    codes, offset = random.integers(0, 1 << bits, (k, n)), int(format == "gptq")
    points = random.integers(offset, (1 << bits) + offset * (bits == 4), (count, n))
    points = points if zeros else np.full_like(points, 1 << bits - 1)
    dense = (codes - points[groups]) * drawn.astype(float)[groups]
    if format == "awq":
        return {
            "qweight": words(codes, 1, 4, AWQ_ORDER),
            "qzeros": words(points, 1, 4, AWQ_ORDER),
            "scales": drawn,
        }, dense
    if format.startswith("gptq"):
        tensors = {"qweight": words(codes, 0, bits), "qzeros": words(points - offset, 1, bits), "scales": drawn}
        return tensors | {"g_idx": groups}, dense
    tensors = {
        "weight_packed": words(codes.T, 1, bits),
        "weight_scale": drawn.T.copy(),
        "weight_shape": np.array([n, k]),
    }
    tensors |= {"weight_zero_point": words(points.T, 0, bits)} if zeros else {}
    return tensors | ({"weight_g_idx": groups} if act_order else {}), dense


@pytest.fixture(scope="session")
def checkpoint():
    """`checkpoint(format, k, n, experts=None, **options)` gives the tensors and their float64 matrix."""

    def make(format, k, n, experts=None, seed=0, **options):
        if experts is None:
            return write(format, k, n, seed=seed, **options)
        tensors, dense = zip(*(write(format, k, n, seed=seed + at, **options) for at in range(experts)), strict=True)
        return {name: np.stack([each[name] for each in tensors]) for name in tensors[0]}, np.stack(dense)

    return make


@pytest.fixture(scope="session")
def as_torch():
    torch = pytest.importorskip("torch")

    def convert(array):
        raw = torch.from_numpy(np.ascontiguousarray(array).view(np.uint8).copy())
        return raw.view(getattr(torch, array.dtype.name))

    return convert


@pytest.fixture(scope="session")
def lib():
    """The shipped instances for weights on this CPU, compiled as they are needed."""
    return tilewright_codegen.on_demand(sorted(shipped_folder().glob("*/weights.yaml")), targets="cpu")
