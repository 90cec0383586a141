"""Every format is read as its description says, and tensors that do not fit together are named."""

import ml_dtypes
import numpy as np
import pytest

from tilewright import ArgumentError, ArgumentTypeError, DeviceError
from tilewright.weights import import_weight

F16_EXTREMES = np.array([0, -0.0, 6e-8, 6.1e-5, 0.3, -1.7, 65504], np.float16)
BF16_EXTREMES = np.array([0, 1e-40, 1.2e-38, 0.3, -1.7, 3e38], ml_dtypes.bfloat16)
F32_EXTREMES = np.array([0, 1e-45, 1.2e-38, 1 / 3, -1.7, 3e38], np.float32)


def in_f32(dense):
    with np.errstate(over="ignore"):
        return dense.astype(np.float32)


@pytest.mark.parametrize("scales", [F16_EXTREMES, BF16_EXTREMES, F32_EXTREMES], ids=lambda each: each.dtype.name)
@pytest.mark.parametrize(
    ("format", "k", "n", "options"),
    [
        *(("gptq", 256, 72, {"group": group}) for group in (32, 64, 128, None)),
        ("gptq", 200, 24, {"group": 64, "act_order": True}),
        ("gptq", 128, 40, {"bits": 8}),
        ("gptq_v2", 128, 40, {"act_order": True}),
        ("gptq_v2", 67, 9, {}),
        ("awq", 256, 72, {"group": 128}),
        ("awq", 101, 8, {"group": None}),
        ("compressed_tensors", 131, 37, {"group": 64}),
        ("compressed_tensors", 128, 16, {"zeros": False, "act_order": True}),
        ("compressed_tensors", 99, 18, {"bits": 8, "group": None}),
        ("fp8_block", 300, 130, {}),
        ("fp8", 130, 30, {}),
        ("int8", 130, 30, {}),
        ("gptq", 64, 24, {"experts": 3, "act_order": True}),
        ("awq", 64, 24, {"experts": 2}),
        ("compressed_tensors", 64, 20, {"experts": 2}),
        ("fp8_block", 130, 20, {"experts": 2}),
        ("int8", 30, 20, {"experts": 2}),
    ],
)
def test_dequantize_gives_the_formats_own_numbers(checkpoint, format, k, n, options, scales):
    tensors, dense = checkpoint(format, k, n, scales=scales, **options)
    weight = import_weight(format, **tensors)
    assert weight.shape == dense.shape
    np.testing.assert_array_equal(weight.dequantize(), in_f32(dense), strict=True)


def test_mxfp4_has_every_scale(checkpoint):
    tensors, dense = checkpoint("mxfp4", 96, 500, experts=2, scales=np.arange(256, dtype=np.uint8))
    assert len(np.unique(tensors["scales"])) == 256
    weight = import_weight("mxfp4", **tensors)
    np.testing.assert_array_equal(weight.dequantize(), in_f32(dense), strict=True)
    np.testing.assert_array_equal(weight[-1].dequantize(), in_f32(dense[1]), strict=True)


def test_mxfp4_and_fp8_blocks_agree_with_transformers(checkpoint, as_torch):
    torch, mxfp4 = pytest.importorskip("torch"), pytest.importorskip("transformers.integrations.mxfp4")
    tensors = checkpoint("mxfp4", 64, 200, experts=2, scales=np.arange(255, dtype=np.uint8))[0]
    tensors = {name: as_torch(each) for name, each in tensors.items()}
    theirs = mxfp4.convert_moe_packed_tensors(**tensors, dtype=torch.float32)
    assert torch.equal(import_weight("mxfp4", **tensors).dequantize(), theirs)

    fp8 = pytest.importorskip("transformers.integrations.finegrained_fp8")
    tensors = {name: as_torch(each) for name, each in checkpoint("fp8_block", 256, 384, scales=F32_EXTREMES)[0].items()}
    theirs = fp8.Fp8Dequantize(None)._dequantize_one(*tensors.values(), torch.float32)
    ours = import_weight("fp8_block", **tensors).dequantize()
    torch.testing.assert_close(ours, theirs.T, rtol=0, atol=0, equal_nan=True)


def test_int8_agrees_with_torchao(as_torch):
    torch, torchao = pytest.importorskip("torch"), pytest.importorskip("torchao.quantization")
    codes = torch.arange(-128, 128, dtype=torch.int8).repeat(len(F32_EXTREMES), 1)
    scales = as_torch(F32_EXTREMES)[:, None]
    theirs = torchao.dequantize_affine(codes, (1, 256), scales, None, torch.int8)
    ours = import_weight("int8", weight=codes, weight_scale=scales).dequantize()
    torch.testing.assert_close(ours, theirs.T, rtol=0, atol=0, equal_nan=True)


def test_tensors_of_pytorch_give_tensors_with_the_same_bytes(checkpoint, as_torch):
    torch = pytest.importorskip("torch")
    tensors, dense = checkpoint("compressed_tensors", 128, 24, act_order=True, scales=BF16_EXTREMES[:4])
    plain = import_weight("compressed_tensors", **tensors)
    tensors = {name: as_torch(each) for name, each in tensors.items()}
    tensors["weight_scale"] = torch.nn.Parameter(tensors["weight_scale"].T.contiguous().T)
    weight = import_weight("Compressed-Tensors", **tensors | {"weight_shape": torch.Size([24, 128])}).to("cpu")
    assert weight.buffers.keys() == {"b", "b_scales", "b_zeros", "b_order"}
    assert all(np.array_equal(weight.buffers[name].numpy(), array) for name, array in plain.buffers.items())
    assert torch.equal(weight.dequantize(torch.bfloat16), torch.from_numpy(dense).bfloat16())


@pytest.mark.parametrize(("format", "group", "bits"), [("awq", 64, 4.625), ("gptq", 128, 4.3125), ("mxfp4", 32, 4.25)])
def test_only_codes_scales_and_zeros_are_held(checkpoint, format, group, bits):
    tensors = checkpoint(format, 256, 32, group=group)[0]
    weight = import_weight(format, **tensors)
    assert weight.nbytes == 256 * 32 * bits / 8
    assert not any(np.shares_memory(ours, theirs) for ours in weight.buffers.values() for theirs in tensors.values())


@pytest.mark.parametrize(
    ("format", "name", "change", "message"),
    [
        ("gptq", "scales", np.transpose, r"scales has shape \(24, 4\), where \(4, 24\) for groups of 32 or \(2, 24\)"),
        ("gptq", "scales", lambda x: x[:, :16], r"scales has shape \(4, 16\), where \(4, 24\) is needed"),
        ("gptq", "qzeros", lambda x: x[:3], r"qzeros has shape \(3, 3\), where \(4, 3\) is needed"),
        ("gptq", "qzeros", lambda x: x[:, :2], r"qzeros .* \(4, 3\) for 4 bits or \(4, 6\) for 8 bits"),
        ("gptq", "qweight", np.ravel, r"qweight has shape \(384,\), where \(k / 8, n\) is needed"),
        ("gptq", "qweight", lambda x: x[:0], "qweight is empty"),
        ("gptq", "qweight", lambda x: x.astype(np.float32), "qweight must be int32 or uint32, not float32"),
        ("gptq", "g_idx", lambda x: x[:100], r"g_idx has shape \(100,\), where \(128,\) is needed"),
        ("gptq", "g_idx", lambda x: x + 1, "g_idx must name each of the groups 0 to 3 for 32 rows"),
        ("gptq", "g_idx", lambda x: x.tolist(), "g_idx must be an array of NumPy, PyTorch or CuPy, not list"),
        ("gptq", "qzeros", lambda _: None, "gptq takes qweight, qzeros, scales, and optionally g_idx; give qzeros too"),
        ("awq", "g_idx", lambda _: np.arange(128), "it has no g_idx"),
        ("awq", "group", lambda _: 64, r"scales has shape \(4, 24\), where \(2, 24\) for groups of 64 is needed"),
        ("awq", "group", lambda _: 40, "a group is all of k or a power of two from 32 up, not 40"),
        ("compressed_tensors", "weight_shape", lambda x: x[::-1], r"weight_packed .* where \(128, 3\) is needed"),
        ("compressed_tensors", "weight_zero_point", np.transpose, r"weight_zero_point .* where \(3, 4\) is needed"),
        ("mxfp4", "scales", lambda x: x[:, :3], r"scales has shape \(24, 3\), where \(24, 4\) is needed"),
        ("fp8_block", "weight", lambda x: x.view(ml_dtypes.float8_e4m3fnuz), "weight must be float8_e4m3fn, not"),
        ("fp8_block", "weight_scale_inv", lambda x: x.repeat(2, 1), r"weight_scale_inv .* where \(1, 1\) is needed"),
        ("int8", "weight_scale", lambda x: x[:20], r"weight_scale has shape \(20, 1\), where \(24, 1\) is needed"),
    ],
)
def test_a_tensor_that_does_not_fit_is_named(checkpoint, format, name, change, message):
    tensors = checkpoint(format, 128, 24)[0]
    with pytest.raises((ArgumentError, ArgumentTypeError), match=message):
        import_weight(format, **tensors | {name: change(tensors.get(name))})


def test_groups_of_96_are_not_taken_for_a_short_last_group(checkpoint):
    with pytest.raises(ArgumentError, match=r"k is 192, and the scales have 2 groups; .* not 96"):
        import_weight("awq", **checkpoint("awq", 192, 8, group=96)[0])
    with pytest.raises(ArgumentError, match="g_idx must name each of the groups"):
        import_weight("gptq", **checkpoint("gptq", 192, 8, group=96)[0])
    tensors, dense = checkpoint("awq", 192, 8, group=128)
    np.testing.assert_array_equal(import_weight("awq", group=128, **tensors).dequantize(), dense)


def test_unknown_formats_and_devices_are_refused(checkpoint, monkeypatch):
    with pytest.raises(ArgumentError, match="format must be one of gptq, gptq_v2, awq"):
        import_weight("gguf")
    weight = import_weight("awq", **checkpoint("awq", 32, 8)[0])
    with pytest.raises(ArgumentError, match="moves to cpu, or to a GPU"):
        weight.to("tpu")
    monkeypatch.setattr("tilewright.weights.homes.find_spec", lambda _: None)
    with pytest.raises(DeviceError, match="needs a GPU, and PyTorch or CuPy"):
        weight.to("cuda")
