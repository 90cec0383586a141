"""Small models with random weights, on the paths that real programs take through them."""

import copy
from contextlib import contextmanager

import pytest

torch = pytest.importorskip("torch")
tilewright_torch = pytest.importorskip("tilewright.torch")
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
nn = torch.nn


@contextmanager
def accelerated(model, lib):
    routing = tilewright_torch.accelerate(model, lib)
    yield routing
    routing.remove()


@pytest.fixture(params=["enable", "accelerate"])
def route(request, lib):
    torch.manual_seed(0)
    return lambda model: tilewright_torch.enable(lib) if request.param == "enable" else accelerated(model, lib)


def test_a_torchao_int8_model(route, request):
    quantization = pytest.importorskip("torchao.quantization")
    model, x = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 8)), torch.randn(5, 32)
    quantization.quantize_(model, quantization.Int8WeightOnlyConfig())
    with torch.no_grad():
        expected = model(x)
        with route(model) as routing:
            torch.testing.assert_close(model(x), expected)
    if "enable" in request.node.name:
        assert (routing.taken, routing.left) == ({"mm": 2}, {})
    else:
        assert (routing.taken, routing.left) == ({}, {"linear": 2}) and "subclass" in routing.reasons["linear"]


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpointed_training_step(lib, device, reentrant):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4), nn.Tanh()).to(device)
    x = torch.randn(5, 8, device=device, requires_grad=True)

    def step(model):
        checkpoint(model, x, use_reentrant=reentrant).square().sum().backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
        return list(model.parameters())

    expected = step(copy.deepcopy(model))
    with tilewright_torch.enable(lib) as routing:
        torch.testing.assert_close(step(model), expected)
    assert (routing.taken, routing.left) == ({"addmm": 4, "mm": 4}, {})


def test_t5_generates(route):
    transformers = pytest.importorskip("transformers")
    config = transformers.T5Config(
        vocab_size=64, d_model=32, d_kv=8, d_ff=64, num_layers=1, num_heads=4, decoder_start_token_id=0
    )
    model, tokens = transformers.T5ForConditionalGeneration(config).eval(), torch.randint(2, 64, (2, 6))
    options = {"min_new_tokens": 3, "max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    calls = []
    hooks = [
        each.register_forward_hook(lambda *_: calls.append(1)) for each in model.modules() if type(each) is nn.Linear
    ]
    expected = model.generate(tokens, **options)
    for hook in hooks:
        hook.remove()
    with route(model) as routing:
        got = model.generate(tokens, **options)
    torch.testing.assert_close((got.sequences, got.logits), (expected.sequences, expected.logits))
    assert routing.taken["mm"] + routing.taken["linear"] == len(calls)
    assert all("attention" in name for name in routing.left)


def test_a_vae_decodes(route):
    diffusers = pytest.importorskip("diffusers")
    vae, z = diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4).eval(), torch.randn(1, 4, 6, 6)
    with torch.no_grad():
        expected = vae.decode(z).sample
        with route(vae) as routing:
            torch.testing.assert_close(vae.decode(z).sample, expected, rtol=1e-4, atol=1e-4)
    convolutions = 1 + sum(isinstance(each, nn.Conv2d) for each in vae.decoder.modules())
    assert routing.taken["convolution"] + routing.taken["conv2d"] == convolutions
    assert routing.taken.total() == convolutions + 4
    assert all("attention" in name for name in routing.left)
