"""Loads a real model that outside tools have quantised, and compares it with those tools' own reading of it.

auto-round writes GPTQ and AWQ, and compressed-tensors its own format, in groups of 64 by rounding to nearest. Each tool
also dequantises each layer. The model with those numbers, in transformers, gives the reference logits.

pip install auto-round compressed-tensors
python benchmarks/quantised_checkpoints.py --out FOLDER      # checkpoints that are already there are used again
"""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from tilewright.torch import QuantisedLinear, from_pretrained
from tilewright_codegen import on_demand

GROUP = 64
TEXT = "The capital of France is Paris, and the river that flows through it is the"


def scheme():
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme

    weights = QuantizationArgs(num_bits=4, group_size=GROUP, strategy="group", symmetric=False)
    return QuantizationScheme(targets=["Linear"], weights=weights)


def save_compressed_tensors(source: Path, folder: Path) -> None:
    from compressed_tensors.compressors import PackedQuantizationCompressor
    from compressed_tensors.quantization import QuantizationConfig
    from compressed_tensors.quantization.utils import calculate_qparams

    tensors = load_file(source / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        weight = tensors.pop(name)
        scale, zero = calculate_qparams(*weight.unflatten(1, (-1, GROUP)).aminmax(dim=-1), scheme().weights)
        layer = {"weight": weight, "weight_scale": scale, "weight_zero_point": zero}
        packed = PackedQuantizationCompressor.compress(layer, scheme())
        tensors |= {name.removesuffix("weight") + key: each.contiguous() for key, each in packed.items()}
    settings = QuantizationConfig(config_groups={"group_0": scheme()}, format="pack-quantized", ignore=["lm_head"])
    config = json.loads((source / "config.json").read_bytes()) | {
        "quantization_config": settings.model_dump(mode="json")
    }
    folder.mkdir(parents=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))


def saved(source: Path, out: Path, format: str) -> Path:
    if not (out / format).exists() and format == "compressed_tensors":
        save_compressed_tensors(source, out / format)
    elif not (out / format).exists():
        from auto_round import AutoRound

        tool = AutoRound(
            str(source), bits=4, group_size=GROUP, sym=format == "auto_gptq", iters=0, disable_opt_rtn=True
        )
        tool.quantize_and_save(str(out / format), format=format)
    return next((out / format).rglob("config.json")).parent


def their_matrix(format: str, tensors: Mapping[str, torch.Tensor], k: int, n: int) -> torch.Tensor:
    """(k, n) in f32. The scales go in as f32, so that the tool rounds nothing."""
    tensors = {name: each.float() if each.is_floating_point() else each for name, each in tensors.items()}
    if format == "compressed_tensors":
        from compressed_tensors.compressors import PackedQuantizationCompressor

        return PackedQuantizationCompressor.decompress(tensors, scheme())["weight"].T
    if format == "auto_awq":
        from auto_round.export.export_to_awq.utils import dequantize_gemm

        return dequantize_gemm(tensors["qweight"], tensors["qzeros"], tensors["scales"], 4, GROUP)
    from auto_round_extension.torch.qlinear_torch_zp import QuantLinear

    layer = QuantLinear(4, GROUP, k, n, bias=False)
    layer.qweight, layer.qzeros, layer.scales = (tensors[name] for name in ("qweight", "qzeros", "scales"))
    return layer(torch.eye(k))


@torch.no_grad()
def compare(source: Path, folder: Path, format: str) -> None:
    library, tokens = on_demand(), AutoTokenizer.from_pretrained(source)(TEXT, return_tensors="pt").input_ids
    ours, twin = (
        from_pretrained(folder, library, dtype="f32"),
        AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32),
    )
    tensors = {name: each for file in folder.glob("*.safetensors") for name, each in load_file(file).items()}
    twin.load_state_dict(tensors, strict=False)
    layers = {name: layer.weight for name, layer in ours.named_modules() if isinstance(layer, QuantisedLinear)}
    for name, weight in layers.items():
        own = {key.removeprefix(f"{name}."): each for key, each in tensors.items() if key.startswith(f"{name}.")}
        theirs = their_matrix(format, own, *weight.shape)
        if not torch.equal(weight.dequantize(), theirs):
            raise SystemExit(f"{format}: {name} differs from the tool's own reading")
        twin.get_submodule(name).weight.copy_(theirs.T)
    share = sum(each.nbytes for each in layers.values()) / sum(
        2 * each.shape[0] * each.shape[1] for each in layers.values()
    )
    exact = twin(tokens).logits
    print(f"{format}: all {len(layers)} layers equal the tool's reading, and take {share:.3f} of their bf16 memory")

    def error(model: torch.nn.Module) -> float:
        return float((model(tokens).logits.float() - exact).norm() / exact.norm())

    print(f"  error of the logits in f32: {error(ours):.1e}")
    ours = from_pretrained(folder, library, dtype="bf16")
    for parameter in twin.parameters():  # the rotary tables stay in f32
        parameter.data = parameter.data.bfloat16()
    print(f"  in bf16: {error(ours):.1e}, where the dequantised model in bf16 has {error(twin):.1e}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="the folder for the checkpoints")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--formats", nargs="+", default=["auto_gptq", "auto_awq", "compressed_tensors"])
    arguments = parser.parse_args()
    source = Path(snapshot_download(arguments.model, allow_patterns=["*.json", "model.safetensors", "*.txt"]))
    for format in arguments.formats:
        compare(source, saved(source, arguments.out, format), format)


if __name__ == "__main__":
    main()
