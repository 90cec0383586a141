"""`experts` on the CPU, in the emulator and on a GPU."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tilewright
import tilewright_codegen
from tilewright import ArgumentError, ArgumentTypeError, ExpertsProblem
from tilewright_codegen.inspect import describe
from tilewright_codegen.measure.verification.guarded import GuardedCheck

TOKENS, EXPERTS, TOP, HIDDEN, INTERMEDIATE = 37, 7, 3, 40, 24
#: With no activation in it, the layer is exact on integers.
LAYER = ExpertsProblem(
    tokens=TOKENS, experts=EXPERTS, top=TOP, hidden=HIDDEN, intermediate=INTERMEDIATE, dtype="bf16", ids_dtype="i64",
    bias=True, down_bias=True, epilogue="gate * up",
)  # fmt: skip
CHOICES = {
    "empty first, last and in a row": [1, 4, 5],
    "all in one expert": [3],
    "ids of -1 and E": [-1, 0, EXPERTS - 1, EXPERTS],
    "ids that only their high half spoils": [2, 2**32 + 2, -(2**32), -(2**63)],
    "no expert at all": [-1],
}


def ids_among(choices):
    """With few choices, most tokens name an expert twice."""
    return np.random.default_rng(len(choices)).choice(choices, (TOKENS, TOP))


def arrays(draw=lambda random, shape: random.integers(-2, 3, shape)):
    """x, weights, gate_up and down, the last two as a stack of linear layers lies."""
    random = np.random.default_rng(0)
    shapes = (TOKENS, HIDDEN), (TOKENS, TOP), (EXPERTS, 2 * INTERMEDIATE, HIDDEN), (EXPERTS, HIDDEN, INTERMEDIATE)
    x, weights, gate_up, down = (draw(random, shape).astype(bfloat16) for shape in shapes)
    return x, weights, gate_up.transpose(0, 2, 1), down.transpose(0, 2, 1)


def by_definition(x, ids, weights, gate_up, down, gate=np.multiply):
    def rounded(values):
        return values.astype(bfloat16).astype(np.float32)

    out = np.zeros(x.shape, np.float32)
    for (token, turn), expert in np.ndenumerate(ids):
        if 0 <= expert < len(down):
            inner = rounded(gate(*np.split(rounded(x[token]) @ rounded(gate_up[expert]), 2)))
            out[token] += rounded(float(weights[token, turn]) * (inner @ rounded(down[expert])))
    return out.astype(bfloat16)


@pytest.mark.parametrize("choices", CHOICES.values(), ids=CHOICES)
def test_any_ids_are_exact_and_stay_inside_the_buffers(check_guarded, choices):
    low, high, _ = check_guarded(LAYER, ids=ids_among(choices)).allowed()
    assert (low == high).all()


def test_1024_experts_and_more_choices_than_a_block_sorts(check_guarded):
    check_guarded(LAYER.replace(tokens=70, experts=1024, top=8, hidden=8, intermediate=8, ids_dtype="i32"))


def test_two_runs_on_random_data_give_the_same_bits(check_guarded):
    check_guarded(LAYER.replace(epilogue="silu(gate) * up"), "random", seed=4)


def test_a_call_follows_the_definition(machine):
    (library, target), (x, weights, *matrices), ids = machine, arrays(), ids_among(range(-1, EXPERTS + 1))
    weights[ids < 0] = np.nan
    wanted = by_definition(x, ids, weights, *matrices)
    np.testing.assert_array_equal(
        library.experts(x, ids, weights, *matrices, epilogue="gate * up", target=target), wanted
    )
    turned = [np.asfortranarray(each) for each in (x, ids.astype(np.int32), weights.astype(np.float32), wanted * 0)]
    np.testing.assert_array_equal(
        library.experts(*turned[:3], *matrices, turned[3], epilogue="gate * up", target=target), wanted
    )


def test_the_default_gate_is_swiglu(shipped):
    (x, weights, *matrices), ids = arrays(lambda random, shape: random.normal(0, 0.3, shape)), ids_among(range(EXPERTS))
    wanted = by_definition(x, ids, weights, *matrices, lambda gate, up: gate / (1 + np.exp(-gate)) * up)
    found = shipped.experts(x, ids, weights, *matrices, target="cpu")
    np.testing.assert_allclose(found.astype(np.float32), wanted.astype(np.float32), atol=0.01)


def test_no_tokens_and_no_choices(machine):
    (library, target), (x, weights, *matrices), ids = machine, arrays(), ids_among([0])
    assert library.experts(x[:0], ids[:0], weights[:0], *matrices, target=target).shape == (0, HIDDEN)
    assert not library.experts(x, ids[:, :0], weights[:, :0], *matrices, np.ones_like(x), target=target).any()


def test_a_batch_invariant_token_does_not_depend_on_the_others(machine):
    (library, target), ids = machine, ids_among(range(EXPERTS))
    x, weights, *matrices = arrays(lambda random, shape: random.standard_normal(shape))
    options = {"target": target, "batch_invariant": True}
    together = library.experts(x, ids, weights, *matrices, **options)
    assert library.experts(x[9:10], ids[9:10], weights[9:10], *matrices, **options).tobytes() == together[9].tobytes()
    assert len({library.select(LAYER.replace(tokens=tokens), **options) for tokens in (1, TOKENS, 9000)}) == 1


@pytest.mark.parametrize("target", ["cpu-avx2", "gfx942", "sm_90a"])
def test_a_models_layer_is_four_launches_and_copies_nothing(root, target):
    library = tilewright_codegen.on_demand(root / "instance_specs/experts", targets=target)
    for layout in ("cc", "rr"):
        for tokens in (1, 4096):
            line = f"experts tokens={tokens} experts=128 top=8 hidden=2048 intermediate=768 dtype=bf16 layout={layout}"
            assert len(library.choose(line, target).solution.launches) == 4, line


def test_a_plan_takes_five_inputs_and_both_biases(shipped):
    problem = LAYER.replace(weights_dtype="bf16")
    (x, weights, *matrices), ids, plan = arrays(), ids_among(range(EXPERTS)), shipped.plan(problem, "cpu")
    biases = {"bias": matrices[0][:, 0], "down_bias": matrices[1][:, 0]}
    wanted = shipped.experts(x, ids, weights, *matrices, **biases, epilogue="gate * up", target="cpu")
    np.testing.assert_array_equal(plan(x, ids, weights, *matrices, **biases), wanted)
    assert tilewright.parse_problem(str(problem)) == problem
    with pytest.raises(ArgumentError, match="the plan is for"):
        plan(x, ids, weights, *matrices, bias=biases["bias"])
    with pytest.raises(ArgumentTypeError, match="takes no up_bias"):
        plan(x, ids, weights, *matrices, up_bias=biases["bias"])


def test_the_check_sees_another_expert_and_another_gate(shipped):
    guarded = GuardedCheck(LAYER.replace(epilogue="silu(gate) * up"), "random")
    for changes in ({"epilogue": "gelu(gate) * up"}, {"epilogue": "silu(gate) * up", "experts": EXPERTS - 1}):
        assert "elements are wrong" in guarded(shipped.plan(LAYER.replace(**changes), "cpu")).fault


@pytest.mark.parametrize(
    ("name", "change", "error", "message"),
    [
        ("ids", lambda ids: ids.astype(np.float32), ArgumentTypeError, "ids must be i32 or i64, not f32"),
        ("ids", lambda ids: ids[1:], ArgumentError, r"ids has shape \(36, 3\), where \(37, 3\)"),
        ("weights", lambda weights: weights.astype(np.float16), ArgumentTypeError, "weights must be f32 or of x's"),
        ("x", lambda x: x[None], ArgumentError, r"where \(T, H\) is needed"),
        ("down", lambda down: down.astype(np.float32), ArgumentTypeError, "x is bf16 and down is f32"),
        ("down", lambda down: down[:, 1:], ArgumentError, r"are \(E, H, 2I\) and \(E, I, H\)"),
    ],
)
def test_a_bad_call_is_named(shipped, name, change, error, message):
    usual = dict(zip(("x", "weights", "gate_up", "down"), arrays(), strict=True), ids=ids_among([0]))
    with pytest.raises(error, match=message):
        shipped.experts(**usual | {name: change(usual[name])})


def test_show_traces_a_block_that_has_rows(emulated):
    assert "main loop reads" in describe(emulated, emulated.select(LAYER, "gfx942")).bank_conflicts


def test_weights_as_a_model_stores_them_get_a_hint(shipped):
    x, weights, *matrices = arrays()
    with pytest.raises(ArgumentError, match="pass them transposed"):
        shipped.experts(x, ids_among([0]), weights, *(each.transpose(0, 2, 1) for each in matrices))


@pytest.mark.gpu
def test_one_graph_follows_its_ids(shipped):
    torch, given = pytest.importorskip("torch"), arrays()
    x, weights, *matrices = (torch.from_numpy(each.astype(np.float32)).cuda().bfloat16() for each in given)
    ids = torch.zeros(TOKENS, TOP, dtype=torch.int64, device="cuda")
    shipped.experts(x, ids, weights, *matrices, epilogue="gate * up")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = shipped.experts(x, ids, weights, *matrices, epilogue="gate * up")
    for choices in (*CHOICES.values(), range(EXPERTS)):
        ids.copy_(torch.from_numpy(ids_among(choices)))
        graph.replay()
        wanted = by_definition(given[0], ids_among(choices), *given[1:])
        np.testing.assert_array_equal(out.float().cpu().numpy(), wanted.astype(np.float32))
