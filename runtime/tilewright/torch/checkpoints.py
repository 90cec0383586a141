"""Reads a quantised Hugging Face checkpoint: which of its tensors make up each weight, and in which format."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ..errors import ArgumentError, ArgumentTypeError, Error
from ..library import Library
from ..weights import Weight
from ..weights.storage import LEAST_GROUP

_METHODS = ("gptq", "awq", "compressed-tensors", "fp8", "fbgemm_fp8", "mxfp4")
#: The values that each setting may have, where a configuration gives it.
_SUPPORTED: dict[str, dict[str, tuple[Any, ...]]] = {
    "gptq": {"format": ("gptq", "gptq_v2"), "checkpoint_format": ("gptq", "gptq_v2"), "is_marlin_format": (False,)},
    "awq": {"version": ("gemm",), "format": ("gemm",), "checkpoint_format": ("gemm",)},
    "compressed-tensors": {"transform_config": ({},), "sparsity_config": ({},)},
}
_INDEX, _SINGLE = "model.safetensors.index.json", "model.safetensors"
_LINEAR_TENSORS = (
    *("qweight", "qzeros", "scales", "g_idx"),
    *("weight", "weight_packed", "weight_shape", "weight_scale", "weight_scale_inv"),
    *("weight_zero_point", "weight_g_idx"),
)
#: A layer that has one of these is quantised.
_SIGNS = ("qweight", "weight_packed", "weight_scale", "weight_scale_inv")
#: These would quantise activations or the cache of keys and values, which stay as they are here.
_UNUSED = ("input_scale", "input_scale_ub", "input_zero_point", "activation_scale", "q_scale", "k_scale", "v_scale")


def check_settings(where: Path, settings: Mapping[str, Any]) -> None:
    """Refuses the schemes whose tensors have the shapes of a supported one, and another meaning."""
    method = str(settings.get("quant_method")).lower()
    if method not in _METHODS:
        raise ArgumentError(f"{where}: quant_method is {method}; the methods are {', '.join(_METHODS)}")
    for key, values in _SUPPORTED.get(method, {}).items():
        if (value := settings.get(key)) is not None and (
            value.lower() if isinstance(value, str) else value
        ) not in values:
            wanted = f"it must be {' or '.join(values)}" if isinstance(values[0], str) else "that is not supported"
            raise ArgumentError(f"{where}: {method}'s {key} is {value!r:.60}; {wanted}")
    for key, value in _weight_settings(settings):
        if key in ("bits", "num_bits") and value not in (4, 8, 16):
            raise ArgumentError(f"{where}: {key} is {value}; weights of 4 and of 8 bits are supported")
        if key == "group_size" and value > 0 and (value < LEAST_GROUP or value.bit_count() > 1):
            raise ArgumentError(
                f"{where}: group_size is {value}; it must be -1 or a power of two from {LEAST_GROUP} up"
            )


def _weight_settings(settings: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
    """The whole numbers at any depth, since layers may have settings of their own."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and "activations" not in key:
            yield from _weight_settings(value)
        elif type(value) is int:
            yield key, value


def read_checkpoint(
    folder: Path, settings: Mapping[str, Any], library: Library
) -> tuple[dict[str, Weight], dict[str, Tensor]]:
    """The imported weights, each under the name that it would have if it were dense, and all other tensors."""
    files = _files(folder)
    weights = {}
    for name in [*files]:
        layer, _, last = name.rpartition(".")
        if name not in files:
            continue
        if last in _SIGNS:
            key, names = f"{layer}.weight", {each: f"{layer}.{each}" for each in _LINEAR_TENSORS}
        elif last.endswith("_blocks") or last == "blocks":
            key, names = name[: -len("_blocks")], {"blocks": name, "scales": name.removesuffix("blocks") + "scales"}
        else:
            continue
        tensors = {role: files.pop(each).get_tensor(each) for role, each in names.items() if each in files}
        try:
            format, tensors = _format_of(tensors, settings)
            weights[key] = library.import_weight(format, **tensors)
        except (Error, ValueError, TypeError) as error:
            kind = ArgumentTypeError if isinstance(error, TypeError) else ArgumentError
            raise kind(f"{folder}: {key.removesuffix('.weight')}: {error}") from None
    others = (name for name in files if name.rpartition(".")[2] not in _UNUSED)
    # As copies, they are aligned, and do not keep the files mapped.
    return weights, {name: files[name].get_tensor(name).clone() for name in others}


def _files(folder: Path) -> dict[str, Any]:
    """The open file that holds each tensor."""
    path = folder / _INDEX
    try:
        if path.is_file():
            paths = [folder / name for name in sorted(set(json.loads(path.read_bytes())["weight_map"].values()))]
        else:
            paths = [folder / _SINGLE] if (folder / _SINGLE).is_file() else sorted(folder.glob("*.safetensors"))
            if len(paths) != 1:
                raise ArgumentError(f"{folder} needs one .safetensors file, or {_INDEX} for several")
        found: dict[str, Any] = {}
        for path in paths:
            file = safe_open(path, "pt")
            found |= dict.fromkeys(file.keys(), file)
    except ArgumentError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, SafetensorError) as error:
        raise ArgumentError(f"{path} is missing or damaged ({error}); download it again") from None
    return found


def _format_of(tensors: dict[str, Tensor], settings: Mapping[str, Any]) -> tuple[str, dict[str, Tensor]]:
    if "qweight" in tensors:
        return ("awq", tensors) if settings["quant_method"].lower() == "awq" else _gptq(tensors, settings)
    if "blocks" in tensors:
        return "mxfp4", tensors
    if "weight" not in tensors:
        return "compressed_tensors", tensors
    if tensors["weight"].dtype == torch.int8:
        return "int8", tensors
    # Either name is used for the scales of blocks, of outputs and of the whole weight.
    scales = tensors.pop("weight_scale" if "weight_scale" in tensors else "weight_scale_inv")
    if scales.numel() in (1, len(tensors["weight"])) and scales.shape[1:] in ((), (1,)):
        return "fp8", {**tensors, "weight_scale": scales}
    return "fp8_block", {**tensors, "weight_scale_inv": scales}


def _gptq(tensors: dict[str, Tensor], settings: Mapping[str, Any]) -> tuple[str, dict[str, Tensor]]:
    format = str(settings.get("checkpoint_format") or settings.get("format") or "gptq").lower()
    zeros = tensors.get("qzeros")
    is_4_bit = zeros is not None and zeros.dtype == torch.int32 and zeros.shape[-1] * 8 == tensors["qweight"].shape[-1]
    if format == "gptq" and zeros is not None and is_4_bit and "gptqmodel" in str(settings.get("meta")).lower():
        # GPTQModel lets a zero of 0 wrap round to 15 as it takes 1 off. This adds 1 to each nibble, with no carry.
        return "gptq_v2", {**tensors, "qzeros": (zeros & 0x77777777) + 0x11111111 ^ zeros & ~0x77777777}
    return format, tensors
