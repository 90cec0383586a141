"""The models of `compiled_models.py`. All but the pretrained ones have published sizes and random weights."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn

from tilewright import Library
from tilewright.torch import QuantisedLinear
from tilewright.weights import Storage, Weight

CACHE_TOKENS = 512
#: Decoding starts this far from the cache's end, so it may take as many steps before it is rewound.
SPARE_TOKENS = 64
GROUP = 128

QWEN3 = {"model_type": "qwen3", "hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28}
QWEN3 |= {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128, "tie_word_embeddings": True}
LLAMA = {"model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 4}
LLAMA |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
MIXTURE = {"model_type": "qwen3_moe", "hidden_size": 2048, "moe_intermediate_size": 768, "num_hidden_layers": 4}
MIXTURE |= {"num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128, "num_experts": 128}
MIXTURE |= {"num_experts_per_tok": 8, "norm_topk_prob": True, "experts_implementation": "grouped_mm"}
GEMMA = {"model_type": "gemma2", "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 4}
PHI = {"model_type": "phi", "hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 4}
PHI3 = {"model_type": "phi3", "num_hidden_layers": 4, "pad_token_id": 0}
#: What a dry run has in place of the sizes above.
SMALL = {"hidden_size": 256, "intermediate_size": 384, "moe_intermediate_size": 128, "num_hidden_layers": 2}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64, "num_experts": 16, "vocab_size": 1024}


class Setting(NamedTuple):
    dtype: torch.dtype
    small: bool = False


class Model(nn.Module):
    """Takes one tensor, which `draw` makes, and gives one."""

    def __init__(self, inner: nn.Module, draw: Callable[[], Tensor], call: Callable[[Any, Tensor], Any]) -> None:
        super().__init__()
        self.inner, self.draw, self.call = inner.eval().requires_grad_(False), draw, call

    def forward(self, x: Tensor) -> Tensor:
        return self.call(self.inner, x)[0]

    def rewind(self) -> None:
        """Undoes what calls have changed."""

    def in_f32(self) -> "Model":
        return copy.deepcopy(self).float()


class Decoder(Model):
    """Each call takes the next token, after a static cache of random keys and values."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        config, like = self.inner.config, next(self.parameters())
        self.cache, batch = transformers.StaticCache(config, CACHE_TOKENS), len(self.draw())
        width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        for layer in self.cache.layers:
            layer.update(*torch.randn(2, batch, config.num_key_value_heads, CACHE_TOKENS, width).to(like))
        self.rewind()

    def forward(self, x: Tensor) -> Tensor:
        return self.call(partial(self.inner, past_key_values=self.cache, use_cache=True), x)[0]

    def rewind(self) -> None:
        for layer in self.cache.layers:
            layer.cumulative_length.fill_(CACHE_TOKENS - SPARE_TOKENS)

    def in_f32(self) -> Model:
        wide = super().in_f32()
        for layer in wide.cache.layers:
            layer.keys, layer.values = layer.keys.float(), layer.values.float()
        return wide


@dataclass(frozen=True)
class Case:
    build: Callable[[Setting], Model]
    #: The least speed on an H100, in bf16, relative to Inductor's.
    goal: float | None = None
    #: The backend then gets the model in 4 bits, and Inductor gets the same numbers in the setting's type.
    is_quantised: bool = False


def language(sizes: dict[str, Any], tokens: int, setting: Setting, *, whole: bool = False, batch: int = 1) -> Model:
    """Unless it is `whole`, it has no embedding and no head. One token is decoded; more are a prompt."""
    sizes = sizes | ({} if whole else {"vocab_size": 8}) | (SMALL if setting.small else {})
    config = transformers.AutoConfig.for_model(**sizes, use_cache=False)
    kind = transformers.AutoModelForCausalLM if whole else transformers.AutoModel
    inner, shape = kind.from_config(config, dtype=setting.dtype), (batch, min(tokens, 64) if setting.small else tokens)
    wrapper = Decoder if tokens == 1 else Model
    if whole:
        return wrapper(inner, partial(torch.randint, config.vocab_size, shape), lambda model, x: model(x))
    draw = partial(torch.randn, *shape, config.hidden_size, dtype=setting.dtype)
    return wrapper(inner, draw, lambda model, x: model(inputs_embeds=x))


def t5(setting: Setting) -> Model:
    config = transformers.T5Config(num_layers=1 if setting.small else 6, use_cache=False)
    draw = partial(torch.randint, config.vocab_size, (1 if setting.small else 16, 128))
    return Model(transformers.T5Model(config).to(setting.dtype), draw, lambda model, x: model(x, decoder_input_ids=x))


def vision(inner: nn.Module, batch: int, setting: Setting) -> Model:
    side, batch = (64, 2) if setting.small else (224, batch)

    def draw() -> Tensor:
        return torch.randn(batch, 3, side, side).to(setting.dtype, memory_format=torch.channels_last)

    return Model(inner.to(setting.dtype, memory_format=torch.channels_last), draw, lambda model, x: model(x))


def settled(model: nn.Module) -> nn.Module:
    """Random weights need running statistics of their own, or the activations grow without bound."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    model.train()(torch.randn(8, 3, 96, 96))
    return model.eval()


def folded(model: nn.Module) -> nn.Module:
    """With each batch norm worked into the convolution before it."""
    for layer in [*model.eval().modules()]:
        if isinstance(getattr(layer, "normalization", None), nn.BatchNorm2d):
            conv, norm = layer.convolution, layer.normalization
            statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            conv.weight, conv.bias = nn.utils.fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
            layer.normalization = nn.Identity()
    return model


def resnet(setting: Setting) -> Model:
    config = transformers.ResNetConfig(num_labels=1000, depths=[2, 1, 1, 1] if setting.small else [3, 4, 6, 3])
    return vision(folded(settled(transformers.ResNetForImageClassification(config))), 64, setting)


def mobilenet(setting: Setting) -> Model:
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    return vision(settled(transformers.MobileNetV2ForImageClassification(config)), 64, setting)


def vit(setting: Setting) -> Model:
    sizes = {"num_hidden_layers": 2, "image_size": 64} if setting.small else {}
    return vision(transformers.ViTModel(transformers.ViTConfig(**sizes)), 32, setting)


def unet(setting: Setting) -> Model:
    from diffusers import UNet2DModel

    widths, shape = ((32, 64), (1, 3, 16, 16)) if setting.small else ((128, 256, 256, 256), (64, 3, 32, 32))
    down = ["DownBlock2D", "AttnDownBlock2D", "DownBlock2D", "DownBlock2D"][: len(widths)]
    up = [each.replace("Down", "Up") for each in reversed(down)]
    inner = UNet2DModel(block_out_channels=widths, down_block_types=down, up_block_types=up)

    def draw() -> Tensor:
        return torch.randn(shape).to(setting.dtype, memory_format=torch.channels_last)

    nn.Module.to(inner, setting.dtype, memory_format=torch.channels_last)
    return Model(inner, draw, lambda model, x: model(x, x.new_full((), 10)))


def pretrained_resnet(setting: Setting) -> Model:
    return vision(transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50"), 1, setting)


def pretrained_smollm2(tokens: int, setting: Setting) -> Model:
    name = "HuggingFaceTB/SmolLM2-135M"
    inner = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=setting.dtype, use_cache=False)
    draw = partial(torch.randint, inner.config.vocab_size, (1, tokens))
    model = (Decoder if tokens == 1 else Model)(inner, draw, lambda model, x: model(x))
    if tokens == 1:  # trained weights make chaos of random keys, so the cache gets a prompt's
        model.cache.reset()
        model(torch.randint(inner.config.vocab_size, (1, CACHE_TOKENS - SPARE_TOKENS)))
    return model


def quantised(model: Model, library: Library) -> Model:
    """A copy with its linear layers in 4 bits. The model's own weights are rounded to the same numbers."""
    twin = copy.deepcopy(model)
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Linear):
            twin.set_submodule(name, QuantisedLinear(_in_4_bits(layer.weight, library), layer.bias, library))
    return twin


def _in_4_bits(dense: Tensor, library: Library) -> Weight:
    n, k = dense.shape
    if dense.is_meta:  # a preview has no numbers to repack
        storage, types = Storage("u4", GROUP), {"i32": torch.int32, "f32": torch.float32}
        arrays = {
            key: torch.empty(each.shape, dtype=types[each.dtype]) for key, each in storage.operands(1, k, n).items()
        }
        return Weight(storage, (k, n), arrays)
    groups = dense.float().view(n, -1, GROUP)
    scales = (groups.abs().amax(-1, keepdim=True) / 7).log2().ceil().exp2()  # so that any type holds the products
    codes = (groups / scales).round()
    dense.copy_((codes * scales).view(n, k))
    words = ((codes.int() + 8).view(n, -1, 8) << torch.arange(0, 32, 4, dtype=torch.int32)).sum(-1, dtype=torch.int32)
    return library.import_weight(
        "compressed_tensors", weight_packed=words, weight_scale=scales[..., 0], weight_shape=(n, k)
    )


CASES = {
    "qwen3-decode": Case(partial(language, QWEN3, 1, whole=True), 1.12),
    "qwen3-prefill": Case(partial(language, QWEN3, 512, whole=True), 1.05),
    "llama-decode": Case(partial(language, LLAMA, 1), 1.12),
    "llama-prefill": Case(partial(language, LLAMA, 512), 1.05),
    "mixture-8": Case(partial(language, MIXTURE, 1, batch=8), 1.15),
    "mixture-4096": Case(partial(language, MIXTURE, 4096), 1.35),
    "resnet": Case(resnet, 1.3),
    "llama-4bit": Case(partial(language, LLAMA, 1), 2.0, is_quantised=True),
    "bert": Case(partial(language, {"model_type": "bert"}, 128, batch=32)),
    "gpt2": Case(partial(language, {"model_type": "gpt2"}, 512, whole=True)),
    "gemma": Case(partial(language, GEMMA, 512)),
    "phi": Case(partial(language, PHI, 512)),
    "phi3-decode": Case(partial(language, PHI3, 1)),
    "t5": Case(t5),
    "vit": Case(vit),
    "mobilenet": Case(mobilenet),
    "unet": Case(unet),
    "pretrained-resnet": Case(pretrained_resnet),
    "smollm2-decode": Case(partial(pretrained_smollm2, 1)),
    "smollm2-prefill": Case(partial(pretrained_smollm2, 128)),
}
