"""Saves a small Qwen3 mixture of experts with random weights, as a GPTQ checkpoint of 4 bits.

python examples/small_mixture.py FOLDER
"""

import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, Qwen3MoeConfig

GROUP = 64


def words(codes: torch.Tensor) -> torch.Tensor:
    """Each 8 codes of a row as one word, the first in its lowest bits."""
    return (codes.int().unflatten(1, (-1, 8)) << torch.arange(0, 32, 4, dtype=torch.int32)).sum(-1, dtype=torch.int32)


def quantised(weight: torch.Tensor) -> dict[str, torch.Tensor]:
    """Rounds to the nearest code, round a zero point of 8. GPTQ stores that as 7."""
    groups = weight.float().unflatten(1, (-1, GROUP))
    scales = (groups.abs().amax(2) / 7).half()
    codes = (groups / scales[..., None]).round().flatten(1) + 8
    return {"qweight": words(codes).T, "qzeros": words(torch.full_like(scales.T, 7)), "scales": scales.T}


def main(folder: Path) -> None:
    torch.manual_seed(0)
    config = Qwen3MoeConfig(
        vocab_size=256, hidden_size=128, num_hidden_layers=2, num_attention_heads=2, num_key_value_heads=2,
        num_experts=8, num_experts_per_tok=2, moe_intermediate_size=192,
    )  # fmt: skip
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    tensors = {name: each.clone() for name, each in load_file(folder / "model.safetensors").items()}
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        layer = name.removesuffix("weight")
        tensors |= {layer + key: each.contiguous() for key, each in quantised(tensors.pop(name)).items()}
    save_file(tensors, folder / "model.safetensors")
    model.config.quantization_config = {"quant_method": "gptq", "bits": 4, "group_size": GROUP}
    model.config.save_pretrained(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
