"""The masks of fused attention: which are dropped, which are kept, and that no result changes."""

import math

import pytest

torch = pytest.importorskip("torch")
F, aten = torch.nn.functional, torch.ops.aten

from torch._inductor.decomposition import select_decomp_table  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

from tilewright.torch.fusion import attention, constants  # noqa: E402

TOKENS = 12
IN_PLACE = "read in place"


def heads(queries=TOKENS, keys=TOKENS, groups=4, width=16, **keywords):
    shapes = (4, queries), (groups, keys), (groups, keys)
    return [torch.randn(2, length, count, width, **keywords).transpose(1, 2) for count, length in shapes]


def lag(q, k):
    """How far each key lies before each query."""
    return torch.arange(q.shape[2], device=q.device)[:, None] - torch.arange(k.shape[2], device=q.device)


def filled(seen, fill=-math.inf):
    return torch.where(seen, 0.0, fill)


def repeated(x):
    batch, groups, length, width = x.shape
    return x[:, :, None].expand(batch, groups, 4 // groups, length, width).reshape(batch, 4, length, width)


def causal(q, k, v):
    return F.scaled_dot_product_attention(q, repeated(k), repeated(v), lag(q, k) >= 0)


def by_definition(q, k, v, mask, scale=None):
    k, v = (each.double().repeat_interleave(q.shape[1] // each.shape[1], 1) for each in (k, v))
    scores = q.double() @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    return (scores + (mask if mask.is_floating_point() else filled(mask))).softmax(-1) @ v


def assert_close(found, wanted, tolerance=1e-5):
    torch.testing.assert_close(found.double(), wanted.double(), rtol=tolerance, atol=tolerance)


def rewritten(function, *inputs):
    """The function's graph after the rewriting, and the reasons. It is much quicker than `torch.compile`."""
    module = make_fx(function, select_decomp_table(), tracing_mode="fake")(*inputs)
    decisions = attention.simplify_attention(module.graph)
    module.graph.lint()
    module.recompile()
    return module, [each.reason for each in decisions]


def operators(module):
    return {node.target for node in module.graph.nodes if node.op == "call_function"}


MASKS = {
    "boolean": (lambda lag: lag >= 0, "dropped: it is causal"),
    "tril": (lambda lag: torch.ones(lag.shape, dtype=torch.bool).tril(), "dropped: it is causal"),
    "triu": (lambda lag: torch.full(lag.shape, -math.inf).triu(1), "dropped: it is causal"),
    "least f32": (lambda lag: (1 - (lag >= 0).float()) * torch.finfo().min, "dropped: it is causal"),
    "least f16": (lambda lag: filled(lag >= 0, -65504.0), "dropped: it is causal"),
    "a window wider than the prompt": (lambda lag: (lag >= 0) & (lag < 999), "dropped: it is causal"),
    "all true": (lambda lag: lag > -999, "dropped: it hides nothing"),
    "a row of zeros": (lambda lag: torch.zeros(2, 1, 1, lag.shape[1]), "dropped: it hides nothing"),
    "a window that hides one key": (lambda lag: (lag >= 0) & (lag < len(lag) - 1), "not the plain"),
    "one key ahead": (lambda lag: lag >= -1, "not the plain"),
    "the upper triangle": (lambda lag: lag <= 0, "not the plain"),
    "a mild fill": (lambda lag: filled(lag >= 0, -10000.0), "not the plain"),
    "a slope": (lambda lag: filled(lag >= 0) - lag * 0.125, "not the plain"),
    "only the first head is causal": (lambda lag: lag >= -torch.arange(4).view(1, 4, 1, 1), "not the plain"),
    "only the first sample is open": (lambda lag: lag >= torch.arange(2).view(2, 1, 1, 1) * 999 - 999, "not the plain"),
    "one row for all queries": (lambda lag: lag[:1] >= 0, "as many queries as keys"),
    "chance": (lambda lag: (lag >= 0) & (torch.rand(lag.shape) < 2), "depends on aten.rand"),
    "unwritten memory": (lambda lag: (lag >= 0) & (torch.empty_like(lag) * 0 == 0), "depends on aten.empty"),
    "sums of floats": (lambda lag: (lag >= 0) & (torch.ones(lag.shape).cumsum(0) > 0), "depends on aten.cumsum"),
}


@pytest.mark.parametrize(("make", "reason"), MASKS.values(), ids=MASKS)
def test_only_a_causal_or_open_mask_is_dropped(make, reason):
    q, k, v = heads(300, 300)  # more rows than are compared at a time
    module, (found,) = rewritten(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, make(lag(q, k))), q, k, v)
    assert reason in found
    assert ("attn_mask" in module.code) == ("dropped" not in reason)
    assert_close(module(q, k, v), by_definition(q, k, v, make(lag(q, k))))


@pytest.mark.parametrize(("queries", "keys", "shift"), [(5, 9, 0), (5, 9, 4), (9, 5, 0), (1, 9, 8)])
def test_with_unequal_lengths_only_an_open_mask_is_dropped(queries, keys, shift):
    q, k, v = heads(queries, keys)
    module, (found,) = rewritten(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, lag(q, k) >= -shift), q, k, v)
    assert ("dropped" in found) == (queries == 1)
    assert_close(module(q, k, v), by_definition(q, k, v, lag(q, k) >= -shift))


@pytest.mark.parametrize("scale", [0.5, 0.0, -0.5])
def test_any_scale(scale):
    q, k, v = heads()
    module, _ = rewritten(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, lag(q, k) >= 0, scale=scale), q, k, v)
    assert_close(module(q, k, v), by_definition(q, k, v, lag(q, k) >= 0, scale))


def test_other_readers_and_results_are_served_and_equal_masks_are_worked_out_once(monkeypatch):
    def function(q, k, v):
        masks = [filled(lag(q, k) >= least) for least in (0, -1, 0, -99)]
        call = aten._scaled_dot_product_flash_attention_for_cpu
        return masks[2], [call(q, k, v, 0.0, mask is masks[3], attn_mask=mask) for mask in masks]

    inputs, evaluate, evaluations = heads(), constants._evaluate, []
    monkeypatch.setattr(constants, "_evaluate", lambda steps: evaluations.append(steps) or evaluate(steps))
    module, reasons = rewritten(function, *inputs)
    assert ["dropped" in each for each in reasons] == [True, False, True, True]
    assert len(evaluations) == 3
    torch.testing.assert_close(module(*inputs), function(*inputs))


def test_a_huge_mask_is_not_worked_out():
    def function(q, k, v):
        return aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, attn_mask=filled(lag(q, k) >= 0))

    assert "2,048 MiB are allowed" in rewritten(function, *heads(1 << 20, 1 << 20, device="meta"))[1][0]


@pytest.mark.parametrize(
    ("repeat", "groups", "is_in_place"),
    [
        (repeated, 2, True),
        (repeated, 1, True),
        (lambda x: x.repeat_interleave(2, 1), 2, True),
        (lambda x: x[:, None].expand(2, 2, 2, TOKENS, 16).reshape(2, 4, TOKENS, 16), 2, False),  # heads 0, 1, 0, 1
        (lambda x: x[:, :, None].expand(2, 2, 2, TOKENS, 16).reshape(2, 4, 16, TOKENS).mT.contiguous(), 2, False),
        (lambda x: repeated(x[:1].expand(2, -1, -1, -1)), 2, False),
        (lambda x: repeated(x.mT.contiguous().mT), 2, False),
        (lambda x: repeated(F.pad(x, (1, 7))[..., 1:17]), 2, False),
    ],
)
def test_grouped_keys_and_values_are_read_in_place(repeat, groups, is_in_place):
    def function(q, k, v):
        return F.scaled_dot_product_attention(q, repeated(k), repeat(v), lag(q, k) >= 0)

    q, k, v = heads(groups=groups)
    module, (found,) = rewritten(function, q, k, v)
    assert (IN_PLACE in found) == (aten.expand.default not in operators(module)) == is_in_place
    assert_close(module(q, k, v), by_definition(q, k, repeat(v), lag(q, k) >= 0))


@pytest.mark.parametrize("dropout", [0.0, 0.5])
@pytest.mark.parametrize("name", ["cudnn", "efficient"])
def test_the_operators_of_a_gpu(name, dropout):
    operator = getattr(aten, f"_scaled_dot_product_{name}_attention").default

    def function(q, k, v):  # what scaled_dot_product_attention does there
        bias = filled(lag(q, k) >= 0, -65504.0 if name == "cudnn" else -math.inf).to(q.dtype)
        bias = F.pad(bias, (0, 4))[..., :TOKENS].expand(2, 4, TOKENS, TOKENS)
        return operator(q, repeated(k), repeated(v), bias, False, dropout, scale=0.5)[0]

    inputs = heads(groups=2, device="meta", dtype=torch.bfloat16)
    module, _ = rewritten(function, *inputs)
    (call,) = module.graph.find_nodes(op="call_function", target=operator)
    _, key, value, bias, *rest = call.args
    assert module(*inputs).shape == inputs[0].shape and call.kwargs == {"scale": 0.5}
    if dropout:
        assert bias is not None and rest == [False, dropout]
    else:
        assert bias is None and rest[:3] == [False, 0.0, True] and aten.where.self not in operators(module)
        assert {each.meta["val"].shape[1] for each in (key, value)} == {2 if name == "cudnn" else 4}


def test_a_mask_from_an_input_or_a_buffer_is_kept(compiled):
    class Layer(torch.nn.Module):
        def forward(self, q, k, v, is_token):
            masks = self.seen, (lag(q, k) >= 0) & is_token
            return [F.scaled_dot_product_attention(q, k, v, each) for each in masks]

    (q, k, v), is_token, layer = heads(), torch.ones(TOKENS, dtype=torch.bool), Layer()
    layer.register_buffer("seen", lag(q, k) >= 0)
    fused, report = compiled(layer)
    fused(q, k, v, is_token)
    layer.seen[:, 3] = is_token[5] = False
    torch.testing.assert_close(fused(q, k, v, is_token), layer(q, k, v, is_token))
    assert [(each.kind, "an input" in each.reason) for each in report.decisions] == [("mask", True)] * 2
    assert not report.attention and not report.left


def test_a_mask_of_dynamic_sizes_is_kept(compiled):
    def windowed(q, k, v):  # causal at the first length only
        return F.scaled_dot_product_attention(q, k, v, (lag(q, k) >= 0) & (lag(q, k) < 8))

    fused, report = compiled(windowed, dynamic=True)
    for inputs in (heads(6, 6), heads()):
        assert_close(fused(*inputs), windowed(*inputs))
    assert [each.reason for each in report.decisions] == ["its mask is kept: it has dynamic sizes"]


def test_inductor_compiles_it_and_its_cache_minds_the_switch(compiled):
    q, k, v = heads(groups=2)
    for is_on in (True, False):
        torch.compiler.reset()
        fused, report = compiled(causal, inductor=True, attention=is_on)
        assert_close(fused(q, k, v), by_definition(q, k, v, lag(q, k) >= 0))
        assert len(report.attention) == len(report.decisions) == is_on
        assert ("fused 0, left 0, attention 1\nattention: " in str(report)) == is_on


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [77, 512])
@pytest.mark.parametrize("kernel", ["CUDNN_ATTENTION", "EFFICIENT_ATTENTION"])
def test_on_a_gpu(compiled, kernel, tokens):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    backend = getattr(SDPBackend, kernel)

    def function(q, k, v):
        with sdpa_kernel(backend):  # in the graph, since the key of PyTorch's cache leaves the flags out
            return causal(q, k, v), F.scaled_dot_product_attention(q, repeated(k), repeated(v), lag(q, k) > -tokens)

    if kernel == "CUDNN_ATTENTION" and (torch.version.hip or torch.cuda.get_device_capability() < (8, 0)):
        pytest.skip("cuDNN has no attention for this GPU")
    fused, report = compiled(function, inductor=True, mode="reduce-overhead")
    for _ in range(3):  # a graph is recorded at the second call
        q, k, v = heads(tokens, tokens, groups=2, width=128, device="cuda", dtype=torch.float16)
        for found, least in zip(fused(q, k, v), (0, -tokens), strict=True):
            assert_close(found, by_definition(q, k, v, lag(q, k) >= least), 0.005)
    assert [IN_PLACE in each.reason for each in report.attention] == [kernel == "CUDNN_ATTENTION"] * 2
