"""Loads a Hugging Face folder as a model that runs on a library.

transformers builds the model and loads it, so that its own renaming and tying apply. Each quantised weight goes in as a
stand-in of one element, and whichever layer ends up with that stand-in is then replaced.
"""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..dtypes import ARRAY_NAMES, dtype_name
from ..errors import ArgumentError, Error
from ..library import Library
from ..settings import user_path
from ..weights import Weight
from .libraries import handle_of, library_of
from .quantised_layers import QuantisedExperts, QuantisedLinear
from .routing import accelerate

#: One expert's layer in a checkpoint. transformers joins all the experts' layers into two tensors.
_EXPERT_LAYER = re.compile(r"(.*experts)\.(\d+)\.(\w+)\.weight")
_GATE_UP, _DOWN = "gate_up_proj", "down_proj"
_EXPERT_ROLES = {"gate_proj": 0, "w1": 0, "up_proj": 1, "w3": 1, "down_proj": 2, "w2": 2}

#: For each expert, the weights that one tensor of the model stands for. A linear layer is one expert.
Held = list[list[Weight]]


def from_pretrained(
    folder: str | os.PathLike[str],
    library: Library | None = None,
    *,
    dtype: Any = None,
    device: Any = "cpu",
    model_class: Any = None,
) -> nn.Module:
    """The folder's model, ready for inference. Quantised layers hold imported weights, and nothing is dequantised.

    By default the type and the class are those that `config.json` names.
    """
    try:
        import transformers
    except ImportError:
        raise Error("from_pretrained needs transformers 5 or later; install it") from None
    from .checkpoints import check_settings, read_checkpoint

    path, library = user_path(folder), library_of(handle_of(library))
    if not (path / "config.json").is_file():
        raise ArgumentError(f"{path} has no config.json; give a model's folder, such as `snapshot_download` returns")
    try:
        config = transformers.AutoConfig.from_pretrained(path, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise ArgumentError(f"{path / 'config.json'}: {error}") from None
    model_class = model_class or _named_class(transformers, config, path)
    dtype = getattr(torch, ARRAY_NAMES[dtype_name(dtype or config.dtype or "f32")])
    settings = vars(config).pop("quantization_config", None)
    if not settings:
        model = _whole(path, *model_class.from_pretrained(path, config=config, dtype=dtype, output_loading_info=True))
        accelerate(model.to(device), library)
        return model

    check_settings(path / "config.json", settings)
    weights, tensors = read_checkpoint(path, settings, library)
    with torch.device("meta"):
        outline = model_class.from_config(config) if hasattr(model_class, "from_config") else model_class(config)
    held = _add_stand_ins(path, outline, weights, tensors, dtype)
    loaded = type(outline).from_pretrained(
        None, config=config, state_dict=tensors, dtype=dtype, output_loading_info=True
    )
    model = _whole(path, loaded[0], loaded[1], strictly=True)
    _replace_layers(path, model, held, library)
    if (path / "generation_config.json").is_file() and model.can_generate():
        model.generation_config = transformers.GenerationConfig.from_pretrained(path)
    for layer in model.modules():
        if type(layer) is nn.Linear:
            accelerate(layer, library)
    return model.requires_grad_(False).eval().to(device)


def _named_class(transformers: Any, config: Any, path: Path) -> Any:
    name = (config.architectures or ["AutoModelForCausalLM"])[0]
    found = getattr(transformers, name, None)
    if not hasattr(found, "from_pretrained"):
        raise ArgumentError(f"{path / 'config.json'} names {name!r:.60}, which transformers lacks; pass model_class")
    return found


def _whole(path: Path, model: nn.Module, report: Mapping[str, Any], strictly: bool = False) -> nn.Module:
    """transformers would only warn, and leave a missing weight random. An unknown tensor may be a further scale."""
    unknown = [name for name in report["unexpected_keys"] if strictly or ".weight_scale" in name]
    faults = {"lacks": report["missing_keys"], "has the unknown tensor": unknown}
    for fault, names in faults.items():
        if names:
            more = f" and {len(names) - 1} more" * (len(names) > 1)
            raise ArgumentError(f"{path}: the checkpoint {fault} {min(names)}{more}, for a {type(model).__name__}")
    return model


def _add_stand_ins(
    path: Path, outline: nn.Module, weights: Mapping[str, Weight], tensors: dict[str, Tensor], dtype: Any
) -> dict[int, tuple[str, Held]]:
    """Gives the name and the weights behind each stand-in, by its address."""
    layers = {f".{name}.weight": layer for name, layer in outline.named_modules()}
    joins_experts = any(hasattr(layer, "_apply_gate") for layer in layers.values())
    experts: dict[str, dict[tuple[int, int], Weight]] = defaultdict(dict)
    held = {}

    def add(name: str, shape: tuple[int, ...], behind: Held) -> None:
        tensors[name] = torch.zeros(1, dtype=dtype).expand(shape)
        held[tensors[name].data_ptr()] = name, behind

    for name, weight in weights.items():
        match = _EXPERT_LAYER.fullmatch(name)
        if match and joins_experts and match[3] in _EXPERT_ROLES:
            experts[match[1]][int(match[2]), _EXPERT_ROLES[match[3]]] = weight
            _drop_empty_bias(tensors, name)
        elif len(weight.shape) == 3:
            add(name, weight.shape, [[weight[expert]] for expert in range(weight.shape[0])])
        else:
            layer = layers.get(f".{name}") or next(
                (each for key, each in layers.items() if key.endswith(f".{name}")), None
            )
            add(name, weight.shape if _is_conv1d(layer) else weight.shape[::-1], [[weight]])
            if layer is not None and getattr(layer, "bias", None) is None:
                _drop_empty_bias(tensors, name)
    for name, found in experts.items():
        count = len(found) // 3
        if found.keys() != {(expert, role) for expert in range(count) for role in range(3)}:
            raise ArgumentError(f"{path}: {name} must have three quantised layers for every expert, and some lack")
        hidden, inner = found[0, 0].shape
        add(f"{name}.{_GATE_UP}", (count, 2 * inner, hidden), [[found[at, 0], found[at, 1]] for at in range(count)])
        add(f"{name}.{_DOWN}", (count, hidden, inner), [[found[at, 2]] for at in range(count)])
    return held


def _drop_empty_bias(tensors: dict[str, Tensor], weight: str) -> None:
    """Some tools write a bias of zeros for a layer that has none."""
    name = weight.removesuffix("weight") + "bias"
    if name in tensors and not tensors[name].any():
        del tensors[name]


def _is_conv1d(layer: nn.Module | None) -> bool:
    """GPT-2's linear layer, whose weight is (K, N)."""
    return type(layer).__name__ == "Conv1D"


def _replace_layers(path: Path, model: nn.Module, held: dict[int, tuple[str, Held]], library: Library) -> None:
    def take(layer: nn.Module, parameter: str) -> Held | None:
        tensor = layer._parameters.get(parameter)
        return held.pop(tensor.data_ptr())[1] if tensor is not None and tensor.data_ptr() in held else None

    stand_ins = {address: name for address, (name, _) in held.items()}
    for name, layer in [*model.named_modules()]:
        if (type(layer) is nn.Linear or _is_conv1d(layer)) and (weights := take(layer, "weight")):
            model.set_submodule(name, QuantisedLinear(weights[0][0], layer.bias, library))
        elif _are_plain_experts(layer) and (ups := take(layer, _GATE_UP)) and (downs := take(layer, _DOWN)):
            model.set_submodule(name, _experts(layer, ups, downs, library))
    left = [name for name, _ in held.values()]
    left += [stand_ins[each.data_ptr()] for each in model.parameters() if each.data_ptr() in stand_ins]
    if left:
        raise ArgumentError(f"{path}: {left[0]} is quantised, but is no plain linear layer or expert of the model")


def _are_plain_experts(layer: nn.Module) -> bool:
    return hasattr(layer, "_apply_gate") and not getattr(layer, "has_post_expert_norm", False)


def _experts(original: nn.Module, ups: Held, downs: Held, library: Library) -> QuantisedExperts:
    def layers(parameter: str, expert: int, weights: list[Weight]) -> list[QuantisedLinear]:
        biases = getattr(original, f"{parameter}_bias", None)
        own = [None] * len(weights) if biases is None else biases[expert].chunk(len(weights))
        return [QuantisedLinear(weight, bias, library) for weight, bias in zip(weights, own, strict=True)]

    experts = [layers(_GATE_UP, at, ups[at]) + layers(_DOWN, at, downs[at]) for at in range(len(ups))]
    original._parameters.clear()  # only its gate is still used
    return QuantisedExperts(experts, original._apply_gate)
