"""`_grouped_mm` and transformers' layers of experts on a library."""

import pytest

torch = pytest.importorskip("torch")

from tilewright import TilewrightWarning  # noqa: E402
from tilewright.torch import accelerate, enable, libraries  # noqa: E402

SHAPES = {"rows": ((24, 16), (3, 16, 8)), "weights": ((16, 24), (24, 8)), "columns": ((3, 8, 16), (16, 24))}
TINY = {
    "vocab_size": 64, "hidden_size": 32, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2,
    "num_key_value_heads": 2, "head_dim": 16, "num_local_experts": 5, "num_experts_per_tok": 2,
    "initializer_range": 0.3,
}  # fmt: skip


def tiny_model(kind, device, **changes):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **TINY | changes, experts_implementation="eager")
    model = transformers.AutoModelForCausalLM.from_config(config).to(device)
    for name, parameter in model.named_parameters():
        if name.endswith("proj_bias"):
            torch.nn.init.normal_(parameter)
    return model.eval(), torch.arange(11, device=device)[None]


@pytest.mark.parametrize("shapes", SHAPES.values(), ids=SHAPES)
def test_grouped_mm_and_its_gradients_are_pytorchs(lib, device, shapes):
    torch.manual_seed(0)
    operands = [torch.randint(-2, 3, shape).bfloat16() for shape in shapes]

    def step(ends, device):
        a, b = (each.detach().to(device).requires_grad_() for each in operands)
        out = torch._grouped_mm(a, b, torch.tensor(ends, dtype=torch.int32, device=device))
        return out, *torch.autograd.grad(out, (a, b), out.detach().sign())

    for ends in ([5, 16, 24], [16, 16, 24]):
        with enable(lib) as routing:
            found = step(ends, device)
        assert (routing.taken, routing.left) == ({"_grouped_mm": 3}, {})
        for ours, theirs in zip(found, step(ends, "cpu"), strict=True):
            assert torch.equal(ours.cpu(), theirs) and ours.stride() == theirs.stride()


@pytest.mark.parametrize(
    ("kind", "changes"), [("granitemoe", {"hidden_act": "gelu"}), ("gpt_oss", {"swiglu_limit": 2.0})]
)
def test_a_models_experts_are_one_call_each(lib, device, kind, changes):
    model, tokens = tiny_model(kind, device, **changes)
    with torch.no_grad():
        wanted = model(tokens).logits
        model.set_experts_implementation("tilewright")
        with enable(lib) as routing:
            found = model(tokens).logits
    assert (routing.taken["experts"], routing.taken["_grouped_mm"]) == (2, 0)
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)


def test_training_takes_the_two_products_and_their_gradients(lib, device):
    model, tokens = tiny_model("granitemoe", device)
    wanted = torch.autograd.grad(model(tokens, labels=tokens).loss, list(model.parameters()))
    model.set_experts_implementation("tilewright")
    with enable(lib) as routing:
        found = torch.autograd.grad(model(tokens, labels=tokens).loss, list(model.parameters()))
    assert (routing.taken["_grouped_mm"], routing.left["experts"]) == (12, 2)
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)


def test_the_library_may_be_the_default_or_that_of_accelerate(lib, monkeypatch):
    model, tokens = tiny_model("granitemoe", "cpu")
    wanted = model.requires_grad_(False)(tokens).logits
    model.set_experts_implementation("tilewright")
    routing = accelerate(model, lib)
    torch.testing.assert_close(model(tokens).logits, wanted, rtol=1e-4, atol=1e-4)
    assert routing.taken["experts"] == 2
    routing.remove()

    monkeypatch.setitem(libraries._libraries, libraries.DEFAULT, lib)
    layer, graphs = model.model.layers[0].block_sparse_moe, []
    x = torch.randn(1, 3, TINY["hidden_size"])
    compiled = torch.compile(layer, fullgraph=True, backend=lambda graph, _: graphs.append(graph.code) or graph)
    assert torch.equal(compiled(x), layer(x)) and "tilewright.experts" in graphs[0]


def test_an_unknown_gate_runs_in_steps_with_a_warning(lib, monkeypatch):
    model, tokens = tiny_model("granitemoe", "cpu", hidden_act="mish")
    wanted = model.requires_grad_(False)(tokens).logits
    model.set_experts_implementation("tilewright")
    monkeypatch.setitem(libraries._libraries, libraries.DEFAULT, lib)
    with pytest.warns(TilewrightWarning, match="no formula for its gate"):
        torch.testing.assert_close(model(tokens).logits, wanted, rtol=1e-4, atol=1e-4)
