"""Grouped products on an H100, against PyTorch in float64: ragged boxes and gathered rows.

The inputs are small integers, so every sum is exact.
"""

import itertools

import pytest

from tilewright_codegen import on_demand

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu("sm_90a")

TARGET, DEVICE = "sm_90a", "cuda"
TILES = "tiles: [{m: 256, n: 128, k: 64}, {m: 128, n: 192, k: 64, pingpong: true}, {m: 16, n: 64, k: 128}]"
SPEC = f"""
defaults: {{version: 1, kernel: hopper, dtypes: [f16], specializations: [mnk_padding], repack: true}}
---
{{name: rows, op: grouped_gemm, layouts: [rcr, rrr], {TILES}}}
---
{{name: weights, op: grouped_gemm, directions: [weights], layouts: [crr], {TILES}}}
---
{{name: layer, op: experts, layouts: [cc, rr], epilogues: ["relu(gate) * up"], {TILES}}}
"""
GROUPS = [[0, 0, 1, 63, 64, 65, 0, 129, 200, 300, 0], [5000], [3, 0, 17, 1] * 256, [0, 0]]
SIZES = [(200, 136), (67, 61), (64, 0)]
SPARE_ROWS, POISON = 8, 7.0


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("hopper") / "spec.yaml"
    path.write_text(SPEC)
    return on_demand(path, targets=TARGET)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def integers(*shape, most=2):
    return torch.randint(-most, most + 1, shape, device=DEVICE).half()


def stack(groups, k, n, order, most=2):
    return integers(groups, k, n, most=most) if order == "r" else integers(groups, n, k, most=most).mT


def ranges(sizes):
    ends = list(itertools.accumulate(sizes))
    return torch.tensor(ends, dtype=torch.int32, device=DEVICE), list(map(slice, [0, *ends], ends))


def instances(library, line, layout):
    found = [each for each in library.candidates(f"{line} dtype=f16 layout={layout}", TARGET) if each.layout == layout]
    assert found
    return found


def guarded(*shape):
    """An output, and the poisoned memory that it lies in the middle of."""
    memory = torch.full((3, *shape), POISON, device=DEVICE).half()
    return memory[1], memory


def assert_holds(memory, expected, instance):
    assert (memory[::2] == POISON).all(), instance
    assert torch.equal(memory[1], expected.half()), instance


@pytest.mark.parametrize("layout", ["rcr", "rrr"])
@pytest.mark.parametrize("residual", [False, True])
def test_rows(library, layout, residual):
    for sizes, (n, k) in itertools.product(GROUPS, SIZES):
        (offsets, groups), rows = ranges(sizes), sum(sizes) + SPARE_ROWS
        a, b, bias, skip = (
            integers(rows, k),
            stack(len(sizes), k, n, layout[1]),
            integers(len(sizes), n),
            integers(rows, n),
        )
        a[-SPARE_ROWS:] = float("nan")
        expected = torch.full((rows, n), POISON, device=DEVICE).double()
        for group, own in enumerate(groups):
            expected[own] = a[own].double() @ b[group].double() + (skip[own] + bias[group] if residual else 0)
        options = {"epilogue": "acc + skip", "operands": {"skip": skip}, "bias": bias} if residual else {}
        line = (
            f"grouped_gemm m={rows} n={n} k={k} groups={len(sizes)}"
            + ' epilogue="acc + skip" operands=skip:full' * residual
        )
        for instance in instances(library, line, layout):
            out, memory = guarded(rows, n)
            library.grouped_gemm(a, b, offsets, out, instance=instance, **options)
            assert_holds(memory, expected, instance)


def test_weights(library):
    """What lies past a group must count as zero in both operands, so the spare rows hold NaN."""
    for sizes, (m, n) in itertools.product(GROUPS, [(136, 200), (61, 67)]):
        (offsets, groups), rows = ranges(sizes), sum(sizes) + SPARE_ROWS
        a, b = integers(rows, m), integers(rows, n)
        a[-SPARE_ROWS:] = b[-SPARE_ROWS:] = float("nan")
        expected = torch.stack([a[own].T.double() @ b[own].double() for own in groups])
        for instance in instances(
            library, f"grouped_gemm m={m} n={n} k={rows} groups={len(sizes)} form=weights", "crr"
        ):
            out, memory = guarded(len(sizes), m, n)
            library.grouped_gemm(a.T, b, offsets, out, instance=instance)
            assert_holds(memory, expected, instance)


def test_one_captured_graph_follows_its_offsets(library):
    a, b, offsets = integers(400, 136), stack(4, 136, 200, "c"), ranges([100] * 4)[0]
    (out, memory), graph = guarded(400, 200), torch.cuda.CUDAGraph()
    library.grouped_gemm(a, b, offsets, out)
    with torch.cuda.graph(graph):
        library.grouped_gemm(a, b, offsets, out)
    for sizes in ([0, 0, 400, 0], [1, 130, 7, 262], [399, 0, 0, 1]):
        ends, groups = ranges(sizes)
        offsets.copy_(ends)
        graph.replay()
        assert_holds(memory, torch.cat([a[own].double() @ b[at].double() for at, own in enumerate(groups)]), sizes)


@pytest.mark.parametrize("layout", ["cc", "rr"])
def test_experts_gather_their_rows(library, layout):
    for tokens, hidden, inner in [(1, 64, 32), (700, 328, 104), (90, 75, 21), (6000, 1096, 96)]:
        experts, top = 6, 2
        x = integers(tokens, hidden, most=1) * (torch.rand(tokens, hidden, device=DEVICE) < 6 / hidden)
        gate_up, down = stack(experts, hidden, 2 * inner, layout[0], 1), stack(experts, inner, hidden, layout[1], 1)
        ids = torch.randint(-1, experts + 1, (tokens, top), device=DEVICE, dtype=torch.int32)
        weights, expected = integers(tokens, top, most=1).float(), 0
        for expert in range(experts):
            gate, up = (x.double() @ gate_up[expert].double()).chunk(2, 1)
            expected += (weights * (ids == expert)).sum(1, keepdim=True) * (gate.relu() * up @ down[expert].double())
        line = f"experts tokens={tokens} experts={experts} top={top} hidden={hidden} intermediate={inner}"
        for instance in instances(library, line, layout):
            out, memory = guarded(tokens, hidden)
            library.experts(x, ids, weights, gate_up, down, out, epilogue="relu(gate) * up", instance=instance)
            assert_holds(memory, expected, instance)
