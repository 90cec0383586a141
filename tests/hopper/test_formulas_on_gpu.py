"""Formulas on an H100, against PyTorch in float64: each way that the kernel pairs a gate or reads an operand.

The inputs are small integers, so the sums are exact, and a misplaced element changes the result by far more than the
one rounding that is allowed.
"""

import itertools

import pytest

from tilewright import UnservedError, parse_problem
from tilewright_codegen import on_demand

torch = pytest.importorskip("torch")
functional = torch.nn.functional
pytestmark = pytest.mark.gpu("sm_90a")

TARGET, DEVICE = "sm_90a", "cuda"
SPEC = """
defaults: {version: 1, kernel: hopper, dtypes: [f16], repack: true}
---
name: products
op: gemm
layouts: [rrr, rcr]
specializations: [mnk_padding]
tiles:
  - {m: 128, n: 256, k: 64}
  - {m: 128, n: 192, k: 64, pingpong: true}
  - {m: 160, n: 256, k: 64}
  - {m: 8, n: 64, k: 128}
  - {m: 64, n: 64, k: 128, sliced: true}
---
name: convolutions
op: conv
layouts: [nhwc]
specializations: [default]
directions: [forward, backward_data]
tiles:
  - {m: 128, n: 128, k: 64}
  - {m: 192, n: 64, k: 64, swap: true, pingpong: true}
"""
CLUSTERS = [(1, 1, 1), (2, 1, 1), (1, 2, 1), (4, 2, 1), (1, 1, 3), (2, 1, 2)]
SIZES = [(3, 16, 8), (300, 1056, 1040), (261, 518, 72), (2900, 3328, 136), (40, 64, 0)]
GUARD, POISON = 4096, 7.0


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("hopper") / "spec.yaml"
    path.write_text(SPEC)
    return on_demand(path, targets=TARGET)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def integers(*shape, dtype=torch.float16, most=2):
    return torch.randint(-most, most + 1, shape, device=DEVICE).to(dtype)


def weights(k, n, layout):
    return integers(k, n) if layout == "rrr" else integers(n, k).T


def plans(library, line, layout):
    """Each instance of the layout, in each cluster that it allows."""
    problem, found = parse_problem(line), []
    ours = [each for each in library.candidates(problem, TARGET) if each.layout == layout]
    for instance, cluster in itertools.product(ours, CLUSTERS):
        parameters = dict(zip(("cluster_m", "cluster_n", "split_k"), cluster, strict=True))
        try:
            found.append(library.plan(problem, instance=instance, parameters=parameters))
        except UnservedError:
            continue
    assert len(found) >= 2
    return found


def check(plan, expected, *inputs, dtype=torch.float16, old=None, in_place=None, **options):
    memory = torch.full((expected.numel() + 2 * GUARD,), POISON, device=DEVICE).to(dtype)
    out = memory[GUARD:-GUARD].view(expected.shape)
    if old is not None:
        out.copy_(old)
    if in_place:
        options["operands"] = {in_place: out}
    plan(*inputs, out, **options)
    where = f"{plan.instance} {plan.choice.solution.parameters}"
    assert (torch.cat([memory[:GUARD].float(), memory[-GUARD:].float()]) == POISON).all(), where
    rounding = torch.finfo(dtype).eps
    torch.testing.assert_close(
        out.double(), expected, rtol=rounding, atol=rounding / 16, equal_nan=True, msg=lambda text: f"{where}: {text}"
    )


@pytest.mark.parametrize("layout", ["rrr", "rcr"])
@pytest.mark.parametrize("case", ["fetched", "in_place", "f32", "transposed", "beta"])
def test_residual(library, layout, case):
    for m, n, k in SIZES:
        a, b, bias, old = integers(m, k), weights(k, n, layout), integers(n), integers(m, n)
        skip = integers(m, n, dtype=torch.float32 if case == "f32" else torch.float16, most=50)
        skip = skip.T.contiguous().T if case == "transposed" else skip
        held = {"f32": "f32", "transposed": f"f16:0x1x{m}"}.get(case, "f16")
        line = f'gemm m={m} n={n} k={k} dtype=f16 layout={layout} epilogue="relu(acc + skip)" operands=skip:full:{held}'
        acc, options = a.double() @ b.double(), {"operands": {"skip": skip}}
        if case == "beta":
            line, acc, options = f"{line} bias=1 beta=2", acc + bias + 2 * old, options | {"old": old, "bias": bias}
        if case == "in_place":
            options = {"old": skip, "in_place": "skip"}
        for plan in plans(library, line, layout):
            check(plan, (acc + skip).relu(), a, b, **options)


@pytest.mark.parametrize("layout", ["rrr", "rcr"])
@pytest.mark.parametrize("gating", ["halves", "pairs"])
def test_gate(library, layout, gating):
    for (m, n, k), biased in itertools.product(SIZES, [False, True]):
        a, b, bias = integers(m, k), weights(k, n, layout), integers(n, most=9)
        line = f'gemm m={m} n={n} k={k} dtype=f16 layout={layout} epilogue="silu(gate) * up" gating={gating}'
        acc = a.double() @ b.double()
        acc = acc / 4 + bias if biased else acc
        gate, up = acc.chunk(2, 1) if gating == "halves" else (acc[:, ::2], acc[:, 1::2])
        for plan in plans(library, line + " bias=1 alpha=0.25" * biased, layout):
            check(plan, functional.silu(gate) * up, a, b, bias=bias if biased else None)


@pytest.mark.parametrize(("layout", "gating"), [("rcr", "halves"), ("rrr", "pairs")])
def test_gate_with_operands_of_each_kind_into_fp8(library, layout, gating):
    m, n, k, fp8 = 300, 1056, 200, torch.float8_e4m3fn
    a, b = integers(m, k), weights(k, n, layout)
    operands = {"g": integers(n // 2), "r": integers(m, 1), "skip": integers(m, n // 2, dtype=fp8, most=16)}
    operands["g"][5], operands["r"][7] = float("nan"), float("inf")
    line = (
        f"gemm m={m} n={n} k={k} dtype=f16 out_dtype=f8e4m3 layout={layout} gating={gating} "
        'epilogue="(gate + r) * s + up * g + skip" operands=s:scalar:8,g:column:f16,r:row:f16,skip:full:f8e4m3'
    )
    acc, (g, r, skip) = a.double() @ b.double(), (each.double() for each in operands.values())
    gate, up = acc.chunk(2, 1) if gating == "halves" else (acc[:, ::2], acc[:, 1::2])
    expected = ((gate + r) * 8 + up * g + skip).clamp(-448, 448).to(fp8).double()
    for plan in plans(library, line, layout):
        check(plan, expected, a, b, dtype=fp8, operands=operands)


@pytest.mark.parametrize("layout", ["rrr", "rcr"])
@pytest.mark.parametrize("parts", [(768, 768, 200), (1536, 8), (40, 24, 8)])
def test_b_in_parts(library, layout, parts):
    m, k = 300, 520
    a, b = integers(m, k), tuple(weights(k, n, layout) for n in parts)
    line = f"gemm m={m} n={sum(parts)} k={k} dtype=f16 layout={layout} parts={'x'.join(map(str, parts))}"
    for plan in plans(library, line, layout):
        check(plan, a.double() @ torch.cat(b, 1).double(), a, b)


@pytest.mark.parametrize("direction", ["forward", "backward_data"])
@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (1, 2)])
def test_convolution(library, direction, size, stride):
    """With a 1x1 filter and a stride, no tap reaches most pixels of dx, and they still get the formula."""
    n, c, k, pad = 40, 72, 136, size // 2
    x, w = integers(n, 29, 27, c), integers(k, size, size, c)
    exact_x, exact_w = (each.permute(0, 3, 1, 2).double() for each in (x, w))
    acc = functional.conv2d(exact_x, exact_w, stride=stride, padding=pad)
    if direction == "backward_data":
        dy = integers(*acc.permute(0, 2, 3, 1).shape)
        x, acc = dy, torch.nn.grad.conv2d_input(exact_x.shape, exact_w, dy.permute(0, 3, 1, 2).double(), stride, pad)
    acc = acc.permute(0, 2, 3, 1).round()
    operands = {"skip": integers(*acc.shape, most=50), "g": integers(acc.shape[-1])}
    line = (
        f"conv n={n} c={c} k={k} image=29x27 filter={size}x{size} stride={stride} pad={pad} dtype=f16 layout=nhwc "
        f'direction={direction} epilogue="acc * g + skip" operands=g:column:f16,skip:full:f16'
    )
    for plan in plans(library, line, "nhwc"):
        check(plan, acc * operands["g"] + operands["skip"], x, w, operands=operands)
