"""Small models of transformers, saved in each format, give the logits of their dequantised twins."""

import json
import re
import zlib

import numpy as np
import pytest

import tilewright_codegen
from tilewright import ArgumentError, TilewrightWarning

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from safetensors.torch import load_file, save_file  # noqa: E402

from tilewright.torch import QuantisedLinear, from_pretrained  # noqa: E402

SIZES = {"vocab_size": 50, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
ATTENTION = {"num_key_value_heads": 1, "head_dim": 32, "intermediate_size": 96}
MODELS = {
    "llama": {**ATTENTION, "tie_word_embeddings": True, "mlp_bias": True},
    "gpt2": {"bos_token_id": 0, "eos_token_id": 0},
    "mixtral": {**ATTENTION, "num_local_experts": 3},
    "qwen3_moe": {**ATTENTION, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 40},
    "gpt_oss": {**ATTENTION, "num_local_experts": 3, "num_experts_per_tok": 2},
}
METHODS = {
    "gptq_v2": "gptq",
    "compressed_tensors": "compressed-tensors",
    "int8": "compressed-tensors",
    "fp8_block": "fp8",
}
TOKENS = torch.arange(14).reshape(2, 7)


@pytest.fixture
def saved(tmp_path, checkpoint, as_torch):
    """`saved(model_type, format)` gives a quantised folder, and the model that transformers loads from its numbers."""

    def save(model_type, format, settings=(), shares_order=True, **options):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(model_type, **SIZES, **MODELS[model_type])
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
        dense, quantised = load_file(tmp_path / "model.safetensors"), {}
        for seed, (name, tensor) in enumerate(dense.items()):
            if "bias" in name:
                tensor.normal_(std=0.1)
            if format == "mxfp4" and tensor.ndim == 3:
                scales = np.arange(120, 123, dtype=np.uint8)
                tensors, matrix = checkpoint(format, *tensor.shape[1:], len(tensor), seed, scales=scales)
                stem = f"{name}_"
            elif format != "mxfp4" and re.search(r"(_proj|c_attn|c_fc|\.w\d)\.weight", name):
                shape = tensor.shape if model_type == "gpt2" else tensor.shape[::-1]
                # Layers that read the same input have the same act-order.
                order = zlib.crc32(re.sub(r"w[13]|gate_proj|up_proj", "", name).encode()) if shares_order else None
                tensors, matrix = checkpoint(format, *shape, seed=seed, order_seed=order, **options)
                scale = next(key for key in tensors if "scale" in key)
                tensors[scale], stem = tensors[scale] / 128, name.removesuffix("weight")
                matrix = matrix / 128 if model_type == "gpt2" else matrix.T / 128
            else:
                quantised[name] = tensor
                continue
            tensor.copy_(torch.from_numpy(matrix))
            quantised |= {stem + key: as_torch(each) for key, each in tensors.items()}
        save_file(dense, tmp_path / "model.safetensors")
        twin = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
        folder = tmp_path / "quantised"
        folder.mkdir(exist_ok=True)
        save_file(quantised, folder / "model.safetensors")
        settings = {"quant_method": METHODS.get(format, format), **dict(settings)}
        config = json.loads((tmp_path / "config.json").read_text()) | {"quantization_config": settings}
        (folder / "config.json").write_text(json.dumps(config))
        return folder, twin

    return save


def change_tensors(folder, change):
    tensors = {name: each.clone() for name, each in load_file(folder / "model.safetensors").items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("model_type", "format", "options"),
    [
        ("llama", "gptq", {"act_order": True}),
        ("llama", "gptq_v2", {"settings": {"checkpoint_format": "gptq_v2"}}),
        ("llama", "awq", {"settings": {"version": "GEMM", "group_size": 32}}),
        ("llama", "compressed_tensors", {"zeros": False}),
        ("llama", "int8", {}),
        ("llama", "fp8_block", {}),
        ("gpt2", "gptq", {}),
    ],
)
def test_logits_are_those_of_the_dequantised_model(saved, lib, model_type, format, options):
    folder, twin = saved(model_type, format, **options)
    model = from_pretrained(folder, lib)
    torch.testing.assert_close(model(TOKENS).logits, twin(TOKENS).logits, rtol=1e-4, atol=1e-5)
    assert sum(each.numel() for each in model.parameters()) < 0.6 * sum(each.numel() for each in twin.parameters())


def logged_operations(model, log, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_LOG", str(log))
    with torch.no_grad():
        logits = model(TOKENS).logits
    return logits, [line.split()[0] for line in log.read_text().splitlines() if not line.startswith("#")]


@pytest.mark.parametrize(
    ("model_type", "format", "options"),
    [
        ("mixtral", "gptq", {"act_order": True}),
        ("mixtral", "awq", {}),
        ("qwen3_moe", "compressed_tensors", {"zeros": False, "group": None}),
        ("qwen3_moe", "fp8_block", {}),
        ("gpt_oss", "mxfp4", {}),
    ],
)
def test_quantised_experts_are_one_call(saved, lib, tmp_path, monkeypatch, model_type, format, options):
    folder, twin = saved(model_type, format, **options)
    logits, operations = logged_operations(from_pretrained(folder, lib), tmp_path / "log", monkeypatch)
    torch.testing.assert_close(logits, twin(TOKENS).logits, rtol=1e-4, atol=1e-5)
    assert operations.count("experts") == 1


def test_dense_experts_are_one_call_too(saved, root, tmp_path, monkeypatch):
    folder, twin = saved("mixtral", "awq")
    model = from_pretrained(folder.parent, tilewright_codegen.on_demand(root / "instance_specs/experts/cpu.yaml"))
    logits, operations = logged_operations(model, tmp_path / "log", monkeypatch)
    torch.testing.assert_close(logits, twin(TOKENS).logits)
    assert operations == ["experts"]


def test_experts_that_no_call_takes_run_one_at_a_time(saved, lib, root):
    folder, twin = saved("mixtral", "gptq", act_order=True, shares_order=False)
    with pytest.warns(TilewrightWarning, match="differ in bits, groups or act-order"):
        model = from_pretrained(folder, lib)
    torch.testing.assert_close(model(TOKENS).logits, twin(TOKENS).logits, rtol=1e-4, atol=1e-5)

    folder, twin = saved("gpt_oss", "mxfp4")
    model = from_pretrained(folder, tilewright_codegen.on_demand(root / "instance_specs/gemm/weights.yaml"))
    with pytest.warns(TilewrightWarning, match="one at a time"):
        torch.testing.assert_close(model(TOKENS).logits, twin(TOKENS).logits, rtol=1e-4, atol=1e-5)


def test_quantised_experts_are_one_node_of_a_graph(saved, lib):
    layer = from_pretrained(saved("gpt_oss", "mxfp4")[0], lib).model.layers[0].mlp.experts
    inputs = torch.randn(5, 64), torch.randint(3, (5, 2)), torch.rand(5, 2)
    assert torch.equal(torch.compile(layer, backend="eager", fullgraph=True)(*inputs), layer(*inputs))


def test_a_layer_follows_buffers_that_are_assigned(lib, checkpoint):
    tensors, dense = zip(*(checkpoint("awq", 64, 8, seed=seed) for seed in (0, 1)), strict=True)
    layer, other = (QuantisedLinear(lib.import_weight("awq", **each), library=lib) for each in tensors)
    layer.load_state_dict(other.state_dict(), assign=True)
    assert (layer(torch.eye(64)).numpy() == dense[1]).all()


def test_a_model_generates_and_keeps_its_weights_through_a_cast(saved, lib):
    folder, twin = saved("llama", "awq")
    model = from_pretrained(folder, lib).double().float()
    assert torch.equal(*(each.generate(TOKENS, max_new_tokens=3, do_sample=False) for each in (model, twin)))
    layer = model.half().model.layers[0].mlp.down_proj
    assert isinstance(layer, QuantisedLinear)
    assert torch.equal(layer.weight.dequantize().T, twin.model.layers[0].mlp.down_proj.weight)
    with pytest.raises(ArgumentError, match="records no gradient"):
        layer(torch.ones(96, requires_grad=True))


def test_a_folder_that_is_not_quantised_loads_too(saved, lib):
    folder, twin = saved("llama", "awq")
    torch.testing.assert_close(from_pretrained(folder.parent, lib)(TOKENS).logits, twin(TOKENS).logits)


def test_gptqmodels_zero_of_0_wraps_round(saved, lib):
    folder, twin = saved("llama", "gptq_v2", {"meta": {"quantizer": ["gptqmodel:5.0.0"]}})

    def take_one_off(tensors):
        for name in (name for name in tensors if name.endswith("qzeros")):
            tensors[name] = sum(((tensors[name] >> shift) - 1 & 15) << shift for shift in range(0, 32, 4))

    change_tensors(folder, take_one_off)
    torch.testing.assert_close(from_pretrained(folder, lib)(TOKENS).logits, twin(TOKENS).logits, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({"quant_method": "bitsandbytes"}, None, "quant_method is bitsandbytes; the methods are gptq"),
        ({"version": "gemv"}, None, "awq's version is 'gemv'; it must be gemm"),
        ({"bits": 3}, None, "bits is 3"),
        ({"dynamic": {"mlp": {"group_size": 48}}}, None, "group_size is 48"),
        ({}, lambda each: each.pop("model.layers.0.mlp.up_proj.qzeros"), r"mlp\.up_proj: awq takes .* give qzeros"),
        ({}, lambda each: each.pop("model.norm.weight"), "the checkpoint lacks model.norm.weight"),
        (
            {},
            lambda each: each.update({"model.layers.0.mlp.act.scales": torch.ones(96)}),
            "unknown tensor .*act.scales",
        ),
    ],
)
def test_what_would_load_wrongly_is_refused(saved, lib, settings, change, message):
    folder = saved("llama", "awq", settings)[0]
    if change:
        change_tensors(folder, change)
    with pytest.raises((ArgumentError, TypeError), match=message):
        from_pretrained(folder, lib)


def test_scales_are_not_dropped_when_the_config_says_nothing_of_them(saved, lib):
    folder = saved("llama", "fp8_block")[0]
    (folder / "config.json").write_bytes((folder.parent / "config.json").read_bytes())
    with pytest.raises(ArgumentError, match=r"unknown tensor .*weight_scale_inv"):
        from_pretrained(folder, lib)


def test_missing_and_damaged_files_are_named(saved, lib):
    folder = saved("llama", "awq")[0]
    with pytest.raises(ArgumentError, match=r"has no config\.json"):
        from_pretrained(folder / "absent", lib)
    file = folder / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(ArgumentError, match=r"model\.safetensors is missing or damaged"):
        from_pretrained(folder, lib)
