"""What the backend makes of a graph, and that the result is PyTorch's. Inductor generates no code here."""

import math

import pytest

from tilewright import parse_problem

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def random(*shapes, dtype=torch.float32):
    return [(torch.randn(shape) / 2).to(dtype) for shape in shapes]


def problems(report):
    return [parse_problem(each.problem) for each in report.decisions if each.instance]


def new_gelu(x):
    return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))))


def test_spelled_out_activations_run_on_the_plain_kernels(check):
    functions = F.relu, F.silu, F.gelu, lambda x: F.gelu(x, approximate="tanh"), new_gelu, lambda x: x.sigmoid() * x

    def layers(x, w, bias):
        for function in functions:
            x = function(F.linear(x, w, bias))
        return torch.relu(x @ w * 0.25 + bias)

    found = problems(check(layers, *random((2, 5, 16), (16, 16), 16)))
    assert [each.activation for each in found] == ["relu", "silu", "gelu", "gelu_tanh", "gelu_tanh", "silu", "relu"]
    assert all(each.bias and not each.epilogue for each in found) and found[-1].alpha == 0.25


@pytest.mark.parametrize(
    ("function", "shape", "formula", "kinds"),
    [
        (lambda y, t: torch.relu(t + y), (2, 5, 24), "relu(x0 + acc)", "full"),
        (lambda y, t: y.add_(t).relu_(), (5, 24), "relu(acc + x0)", "full"),
        (lambda y, t: 30 * torch.tanh(y * t / 30), (24,), "tanh(acc * x0 / x1) * x1", "column scalar"),
        (
            lambda y, t: F.leaky_relu(t - y, 0.1),
            (2, 5, 1),
            "where(x0 - acc > x1, x0 - acc, (x0 - acc) * x2)",
            "row scalar scalar",
        ),
        (lambda y, t: torch.sub(F.relu6(y).square(), t, alpha=2), (), None, "scalar scalar scalar scalar"),
        (
            lambda y, t: y.masked_fill(y < 0, -math.inf) * t,
            (2, 1, 24),
            "where(acc < x0, x1, acc) * x2",
            "scalar scalar column",
        ),
    ],
)
def test_pointwise_work_becomes_the_formula(check, function, shape, formula, kinds):
    report = check(lambda x, w, t: function(F.linear(x, w), t), *random((2, 5, 16), (24, 16), shape))
    (problem,) = problems(report)
    assert problem.epilogue == (formula or problem.epilogue)
    assert [each.kind for each in problem.formula_operands] == kinds.split()


def test_the_addend_of_addmm_and_a_batch(check):
    def function(c, a, b):
        return (
            torch.addmm(c[0], a[0], b[0], beta=0.5, alpha=2),
            torch.baddbmm(c, a, b).relu(),
            torch.addmm(c[0] * math.nan, a[1], b[1], beta=0),
        )

    found = problems(check(function, *random((3, 5, 24), (3, 5, 16), (3, 16, 24))))
    assert [(each.batch, each.epilogue) for each in found] == [(1, "acc + x0 * x1"), (3, "relu(acc + x0)"), (1, "")]


def test_an_epilogue_ends_at_a_value_that_is_needed_elsewhere(check):
    def function(x, w, skip):
        hidden = F.linear(x, w) + skip
        normed = hidden * torch.rsqrt(hidden.square().mean(-1, keepdim=True))
        product = F.linear(normed, w)
        return normed, product, product.relu(), F.linear(hidden, w).softmax(-1) + 1, torch.sin(F.linear(skip, w).relu())

    found = problems(check(function, *random((5, 16), (16, 16), (5, 16))))
    assert sorted((each.epilogue, each.activation) for each in found) == [
        ("", "none"),
        ("", "none"),
        ("", "relu"),
        ("acc + x0", "none"),
    ]


def test_writes_and_aliases_keep_their_meaning(check):
    def function(x, w, skip):
        y = x @ w
        x.mul_(2)
        skip.add_(y)
        z = skip @ w
        view = z[1:]
        z.relu_()
        w.add_(1)
        return view, x @ w + x

    assert check(function, *random((5, 16), (16, 16), (5, 16))).fused == {"epilogue": 3}


def test_an_operand_that_is_the_input_at_first_need_not_be_later(check):
    def function(x, w):
        return (((x @ w + x) @ w + x) @ w + x).sum(0)

    assert check(function, *random((16, 16), (16, 16))).fused == {"epilogue": 3}


def test_rounding_that_the_program_asks_for_is_kept(compiled):
    def function(x, w, mask):
        y = (x @ w).relu().bfloat16().float() * 3
        return y, (w @ w).to(torch.int32) + 1, (x @ w.T == y).float(), (x.flip(0) @ w) * mask

    x, w = torch.randint(-40, 40, (2, 16, 16)).float()
    fused, report = compiled(function)
    for ours, theirs in zip(fused(x, w, x > 0), function(x, w, x > 0), strict=True):
        assert torch.equal(ours, theirs) and ours.dtype == theirs.dtype
    assert not any(each.epilogue for each in problems(report))


def test_autocast_with_a_wider_residual(compiled):
    layer, (x, skip) = nn.Linear(16, 24), random((5, 16), (5, 24))
    fused, report = compiled(lambda x: F.gelu(layer(x)) + skip)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(fused(x), F.gelu(layer(x)) + skip, rtol=0.02, atol=0.02)
    assert [(each.dtype, each.out_dtype, each.epilogue) for each in problems(report)] == [
        ("bf16", "f32", "gelu(acc) + x0")
    ]


def test_gates_of_two_weights_and_of_one(check):
    def function(x, w_gate, w_up, joined, bias):
        first = F.linear(x, w_up) * F.silu(F.linear(x, w_gate, bias[:24]))
        gate, up = F.linear(x, joined, bias).chunk(2, -1)
        pairs = F.linear(x, joined)
        return first, F.gelu(gate) * up, F.relu(pairs[..., ::2]) * pairs[..., 1::2]

    report = check(function, *random((2, 5, 16), (24, 16), (24, 16), (48, 16), 48))
    assert report.fused == {"gate": 3} and not report.left
    assert [(each.parts, each.gating, each.epilogue, each.bias) for each in problems(report)] == [
        ((24, 24), "halves", "up * silu(gate)", True),
        ((), "halves", "gelu(gate) * up", True),
        ((), "pairs", "relu(gate) * up", False),
    ]


def test_other_splits_are_no_gates(check):
    def function(x, w):
        y, z, (gate, up) = x @ w, x.flip(0) @ w, (x.flip(1) @ w).chunk(2, 0)
        return y[:, :8].relu() * y[:, 4:12], z[:, :8].relu() * z[:, 1::2], gate.relu() * up

    assert check(function, *random((16, 16), (16, 16))).fused == {"product": 3}


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = nn.Linear(32, 32), nn.Linear(32, 16, bias=False), nn.Linear(32, 16)

    def forward(self, x):
        q, k, v = (layer(x).view(*x.shape[:2], -1, 8).transpose(1, 2) for layer in (self.q, self.k, self.v))
        return F.scaled_dot_product_attention(q, k, v, enable_gqa=True), v


def test_products_that_share_their_input_are_one_launch(check, compiled):
    model, (x,) = Attention(), random((2, 5, 32))
    report = check(model, x)
    assert [(each.kind, each.layers) for each in report.decisions] == [("join", ("q", "k", "v"))]
    assert problems(report)[0].parts == (32, 16, 16)

    fused = compiled(model)[0]
    assert fused(x)[1].stride() == model(x)[1].stride()
    model.k.weight.mul_(-3)
    model.v.weight = nn.Parameter(torch.randn(16, 32))
    torch.testing.assert_close(fused(x), model(x))


def test_products_are_not_joined_where_that_would_change_the_result(check):
    def function(x, w):
        first = x @ w
        strided = (x.flip(0) @ w).as_strided((4, 4), (16, 2)), x.flip(0) @ w.T
        return first.sum(0), (x @ first).sum(0), *strided

    assert check(function, *random((16, 16), (16, 16))).fused == {"product": 4}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv2d(8, 16, 3, 2, 1, bias=False), nn.BatchNorm2d(16)
        self.second, self.shortcut = nn.Conv2d(16, 16, 1), nn.Conv2d(8, 16, 1, 2)
        self.back = nn.ConvTranspose2d(16, 8, 3, 2, 1, 1)
        for each in (self.norm.weight, self.norm.bias, self.norm.running_mean, self.norm.running_var):
            nn.init.uniform_(each, 0.5, 2)

    def forward(self, x):
        y = self.second(self.norm(self.first(x)).relu_())
        y += self.shortcut(x)
        return F.adaptive_avg_pool2d(self.back(y.relu_()).relu(), 1)


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
def test_a_convolutions_norm_and_residual(check, order):
    model, x = Block().eval().to(memory_format=order), torch.randn(2, 8, 6, 10).to(memory_format=order)
    found = problems(check(model, x))
    assert [each.epilogue or each.activation for each in found] == [
        "relu(acc * x0 + x1)",
        "relu(acc + x0)",
        "none",
        "relu",
    ]


def test_dynamic_sizes_need_one_graph(compiled):
    def function(x, w_gate, w_up, scale):
        hidden = F.silu(x @ w_gate) * (x @ w_up)
        y = x + hidden @ w_up.T * scale
        return (y @ w_gate).softmax(-1), (y @ w_up).softmax(-1)

    weights = [nn.Parameter(each) for each in random((16, 24), (16, 24))]
    fused, report = compiled(function, dynamic=True)
    for batch, tokens in ((2, 5), (3, 7), (4, 33)):
        x, scale = random((batch, tokens, 16), (batch, 1, 16))
        torch.testing.assert_close(fused(x, *weights, scale), function(x, *weights, scale), rtol=1e-4, atol=1e-4)
    assert report.fused == {"gate": 1, "epilogue": 1, "join": 1}


def test_training_is_left_to_inductor(compiled):
    model, (x,) = nn.Sequential(nn.Linear(16, 8), nn.ReLU()), random((5, 16))
    fused, report = compiled(model)
    with torch.enable_grad():
        gradients = [torch.autograd.grad(each(x).square().sum(), [*model.parameters()]) for each in (fused, model)]
    torch.testing.assert_close(*gradients)
    assert not report.fused and "gradient" in report.left[0].reason


def test_only_a_gain_is_fused(compiled):
    def function(x, w):
        return (x @ w).relu(), x.flip(0) @ w, (x.double() @ w.double()).relu()

    fused, report = compiled(function, fuse_all=False)
    fused(*random((64, 16), (16, 64)))
    assert report.fused == {"epilogue": 1}
    assert [each.reason for each in report.left] == [
        "no pointwise work follows it",
        "only float32, float16 and bfloat16 are fused, not torch.float64",
    ]


def test_a_residual_sum_that_inductor_keeps_in_f32_is_not_rounded(compiled):
    def function(x, w):
        hidden = x + x @ w
        return x + F.rms_norm(hidden, [64]) @ w

    fused, report = compiled(function, fuse_all=False)
    fused(*random((64, 64), (64, 64), dtype=torch.bfloat16))
    assert report.fused == {"epilogue": 1}  # the last sum is stored in any case
    assert ["keeps this residual sum in f32" in each.reason for each in report.left] == [True]
