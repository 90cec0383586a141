"""Loads a Hugging Face folder as a model that runs on a library.

transformers builds the model and loads it, so that its own renaming and tying apply. Each quantised weight goes in as a
stand-in of one element, and whichever layer ends up with that stand-in is then replaced.
"""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..dtypes import ARRAY_NAMES, dtype_name
from ..errors import ArgumentError, Error, TilewrightWarning
from ..library import Library
from ..settings import user_path
from ..weights import Weight
from ..weights.joining import common_storage, stacked
from .expert_gates import gate_of
from .libraries import handle_of, library_of
from .operators import NAMESPACE
from .quantised_experts import QuantisedExperts, SeparateExperts
from .quantised_layers import QuantisedLinear
from .routing import accelerate

#: One expert's layer in a checkpoint. transformers joins all the experts' layers into two tensors.
_EXPERT_LAYER = re.compile(r"(.*experts)\.(\d+)\.(\w+)\.weight")
_GATE_UP, _UP, _DOWN = "gate_up_proj", "up_proj", "down_proj"
_EXPERT_ROLES = {"gate_proj": 0, "w1": 0, "up_proj": 1, "w3": 1, "down_proj": 2, "w2": 2}

#: What one tensor of the model stands for: one weight, or for each expert those that stand side by side.
Held = Weight | list[list[Weight]]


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
        _run_experts_in_one_call(model)
        accelerate(model.to(device), library)
        return model

    check_settings(path / "config.json", settings)
    weights, tensors = read_checkpoint(path, settings, library)
    with torch.device("meta"):
        outline = model_class.from_config(config) if hasattr(model_class, "from_config") else model_class(config)
    held = _add_stand_ins(path, outline, weights, tensors, dtype)
    weights.clear()  # so that a layer's separate experts are freed as soon as they are joined
    loaded = type(outline).from_pretrained(
        None, config=config, state_dict=tensors, dtype=dtype, output_loading_info=True
    )
    model = _whole(path, loaded[0], loaded[1], strictly=True)
    _replace_layers(path, model, held, library)
    if (path / "generation_config.json").is_file() and model.can_generate():
        model.generation_config = transformers.GenerationConfig.from_pretrained(path)
    _run_experts_in_one_call(model)
    for layer in model.modules():
        if type(layer) is nn.Linear or _are_experts(layer):
            accelerate(layer, library)
    return model.requires_grad_(False).eval().to(device)


def _run_experts_in_one_call(model: nn.Module) -> None:
    """Those that are not quantised."""
    if any(map(_are_experts, model.modules())):
        model.set_experts_implementation(NAMESPACE)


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
    joins_experts = any(map(_are_experts, layers.values()))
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
            add(name, weight.shape, weight)
        else:
            layer = layers.get(f".{name}") or next(
                (each for key, each in layers.items() if key.endswith(f".{name}")), None
            )
            add(name, weight.shape if _is_conv1d(layer) else weight.shape[::-1], weight)
            if layer is not None and getattr(layer, "bias", None) is None:
                _drop_empty_bias(tensors, name)
    for name, found in experts.items():
        count, sides = 1 + max(expert for expert, _ in found), (0, 1) if (0, 0) in found else (1,)
        if found.keys() != {(expert, role) for expert in range(count) for role in (*sides, 2)}:
            raise ArgumentError(f"{path}: {name} must have the same quantised layers for every expert, and some lack")
        hidden, inner = found[0, 1].shape
        if any(each.shape != ((inner, hidden) if role == 2 else (hidden, inner)) for (_, role), each in found.items()):
            raise ArgumentError(f"{path}: the layers of {name} must all have {hidden} and {inner} as their sizes")
        ups = [[found[at, role] for role in sides] for at in range(count)]
        add(f"{name}.{_GATE_UP if 0 in sides else _UP}", (count, len(sides) * inner, hidden), ups)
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
        if (type(layer) is nn.Linear or _is_conv1d(layer)) and (weight := take(layer, "weight")):
            assert not isinstance(weight, list)
            model.set_submodule(name, QuantisedLinear(weight, layer.bias, library))
        elif _are_experts(layer) and not getattr(layer, "has_post_expert_norm", False):
            names = _GATE_UP if layer.has_gate else _UP, _DOWN
            if (ups := take(layer, names[0])) and (downs := take(layer, names[1])):
                model.set_submodule(name, _experts(layer, names, ups, downs, library))
    left = [name for name, _ in held.values()]
    left += [stand_ins[each.data_ptr()] for each in model.parameters() if each.data_ptr() in stand_ins]
    if left:
        raise ArgumentError(f"{path}: {left[0]} is quantised, but is no plain linear layer or expert of the model")


def _are_experts(layer: nn.Module) -> bool:
    return hasattr(layer, "_apply_gate")


def _experts(original: nn.Module, names: tuple[str, str], ups: Held, downs: Held, library: Library) -> nn.Module:
    biases = [getattr(original, f"{name}_bias", None) for name in names]
    gate = gate_of(original, getattr(original, names[0]).shape[2 if original.is_transposed else 1])
    activation = original._apply_gate if original.has_gate else original.act_fn
    original._parameters.clear()  # only its activation is still used
    split = [_by_expert(ups), _by_expert(downs)]
    if gate and (storage := common_storage(*split)):
        matrices = [stacked(each, storage) if isinstance(each, list) else each for each in (ups, downs)]
        return QuantisedExperts(matrices, biases, gate, activation, library)

    def layers(weights: list[Weight], bias: Tensor | None, expert: int) -> list[QuantisedLinear]:
        own = [None] * len(weights) if bias is None else bias[expert].chunk(len(weights))
        return [QuantisedLinear(weight, part, library) for weight, part in zip(weights, own, strict=True)]

    reason = "their weights differ in bits, groups or act-order" if gate else "the library has no formula for the gate"
    warnings.warn(f"quantised experts run one at a time: {reason}", TilewrightWarning, stacklevel=4)
    pairs = enumerate(zip(*split, strict=True))
    return SeparateExperts(
        [layers(up, biases[0], at) + layers(down, biases[1], at) for at, (up, down) in pairs], activation
    )


def _by_expert(held: Held) -> list[list[Weight]]:
    return held if isinstance(held, list) else [[held[expert]] for expert in range(held.shape[0])]
