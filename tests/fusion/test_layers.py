"""Layers of experts and quantised layers, inside the graph."""

import copy

import pytest

from tilewright import parse_problem

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

from tilewright.torch import QuantisedLinear, accelerate  # noqa: E402


def experts_of(kind, dtype):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 24, "moe_intermediate_size": 24, "num_local_experts": 5}
    config = transformers.AutoConfig.for_model(kind, **sizes, experts_implementation="grouped_mm")
    name = {"qwen3_moe": "Qwen3MoeExperts", "gpt_oss": "GptOssExperts"}[kind]
    modeling = pytest.importorskip(f"transformers.models.{kind}.modeling_{kind}")
    layer = getattr(modeling, name)(config)
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.5)
    return layer.to(dtype)


@pytest.mark.parametrize(("kind", "dtype"), [("qwen3_moe", torch.bfloat16), ("gpt_oss", torch.float32)])
def test_a_layer_of_transformers_is_one_call(compiled, kind, dtype):
    layer = experts_of(kind, dtype)
    exact = copy.deepcopy(layer).double()
    exact.config._experts_implementation = "eager"
    fused, report = compiled(layer, dynamic=kind == "qwen3_moe", fuse_all=False)
    for tokens in (7, 7 if kind == "gpt_oss" else 12):
        x, (weights, ids) = torch.randn(tokens, 32).to(dtype), torch.rand(tokens, 5).to(dtype).topk(2)
        wanted = exact(x.double(), ids, weights.double())
        ours, theirs = ((each(x, ids, weights) - wanted).norm() / wanted.norm() for each in (fused, layer))
        assert ours <= max(1.1 * theirs, 1e-6)
    assert report.fused == {"experts": 1} and not report.left


def written_out(x, ids, weights, gate_up, down, fault=None):
    """As older versions of transformers have it, with the weights applied before the rows return to their order."""
    sorted_ids, order = ids.flatten().sort(descending=fault == "descending")
    offsets = sorted_ids.float().histc(4, 0, 4 if fault == "bins" else 3).cumsum(0, dtype=torch.int32)
    rows = x[order % len(x) if fault == "tokens" else order // 2].masked_fill((sorted_ids >= 4)[:, None], 0)
    gate, up = torch._grouped_mm(rows, gate_up, offsets).chunk(2, -1)
    rows = torch._grouped_mm(F.silu(gate) * up, down, offsets).masked_fill((sorted_ids >= 4)[:, None], 0)
    rows = rows * (weights.flatten() if fault == "weights" else weights.flatten()[order])[:, None]
    inverse = torch.empty_like(order)
    inverse[order] = torch.arange(len(order))
    rows = rows[order if fault == "order" else inverse]
    return rows.view(2, len(x), -1).sum(0) if fault == "sum" else rows.view(len(x), 2, -1).sum(1)


@pytest.mark.parametrize("fault", [None, "descending", "bins", "tokens", "weights", "order", "sum"])
def test_only_a_true_layer_of_experts_is_taken(compiled, fault):
    x, gate_up, down = (torch.randn(shape).bfloat16() / 2 for shape in ((6, 16), (4, 16, 32), (4, 16, 16)))
    inputs = x, torch.randint(4 if fault else 5, (6, 2)), torch.rand(6, 2).bfloat16(), gate_up, down, fault
    fused, report = compiled(written_out)
    torch.testing.assert_close(fused(*inputs), written_out(*inputs), rtol=0.03, atol=0.03)
    assert (report.fused, len(report.left)) == (({}, 2) if fault else ({"experts": 1}, 0))


class Quantised(nn.Module):
    def __init__(self, lib):
        super().__init__()

        def layer(n, groups, bias=None):
            tensors = {"qweight": (8, n), "qzeros": (2, n // 8)}
            tensors = {
                name: torch.randint(-(2**31), 2**31, shape, dtype=torch.int32) for name, shape in tensors.items()
            }
            weight = lib.import_weight("gptq_v2", **tensors, scales=torch.rand(2, n) / 32, g_idx=groups)
            return QuantisedLinear(weight, bias, lib)

        first, second = (torch.randperm(64, dtype=torch.int32) // 32 for _ in range(2))
        self.q, self.k, self.v = layer(32, first, torch.randn(32)), layer(32, first), layer(64, second)
        self.gate, self.up, self.down = layer(64, first), layer(64, first), layer(64, None)
        self.head = nn.Linear(64, 8)

    def forward(self, x):
        x = torch.cat([self.q(x), self.k(x)], -1) + self.v(x).softmax(-1)
        return self.head(x + self.down(F.silu(self.gate(x)) * self.up(x))).relu()


def test_quantised_layers_stay_quantised_in_one_graph(compiled, lib):
    model, x = Quantised(lib), torch.randn(2, 3, 64)
    routing = accelerate(model.head, lib)  # as `from_pretrained` does
    fused, report = compiled(model)
    for _ in range(2):
        torch.testing.assert_close(fused(x), model(x), rtol=1e-4, atol=1e-4)
        model.up.packed.bitwise_not_()
    routing.remove()
    found = [(each.kind, each.layers, parse_problem(each.problem).weight) for each in report.decisions]
    assert found == [
        ("gate", ("gate", "up"), "u4"),
        ("join", ("q", "k"), "u4"),  # v has its rows in another order
        ("product", ("v",), "u4"),
        ("epilogue", ("down",), "u4"),
        ("epilogue", ("head",), ""),
    ]
