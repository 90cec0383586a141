"""The intervals of a formula hold what plain f32 arithmetic gives, and little else."""

import ast
import math

import numpy as np
import pytest

from tilewright import parse_problem
from tilewright.epilogue import FUNCTIONS, parse_formula
from tilewright_codegen.measure.timing.torch_formulas import torch_program
from tilewright_codegen.measure.verification import reference
from tilewright_codegen.measure.verification.intervals import Interval, evaluate
from tilewright_codegen.measure.verification.random_formulas import PIECES, random_formula
from tilewright_codegen.measure.verification.tensors import role_of, values_for
from tilewright_codegen.measure.verification.tolerance import Expected, rounded
from tilewright_codegen.ops import lowering_of
from tilewright_codegen.ops.definition import Tensor

F32 = np.float32
# Python itself reads the text here, one element at a time, so not even the parser is shared.
IN_F32 = {
    "relu": lambda x: np.maximum(x, F32(0)),
    "gelu": lambda x: x * F32(math.erfc(-x / math.sqrt(2)) / 2),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(F32(0.7978845608) * (x + F32(0.044715) * x * x * x))),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "exp": np.exp,
    "abs": abs,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "clamp": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "where": lambda c, x, y: x if c else y,
}


class InF32(ast.NodeTransformer):
    def visit(self, node):
        node = self.generic_visit(node)
        is_number = isinstance(node, ast.Constant | ast.Compare)
        return ast.Call(ast.Name("F32", ast.Load()), [node], []) if is_number else node


def in_f32(text, columns):
    code = compile(ast.fix_missing_locations(InF32().visit(ast.parse(text, mode="eval"))), "formula", "eval")
    with np.errstate(all="ignore"):
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        return np.array([eval(code, {"F32": F32, **IN_F32, **row}) for row in rows], np.float64)


def holds(interval, values):
    return (interval.low <= values) & (values <= interval.high) | interval.nan & np.isnan(values)


def test_a_few_seeds_use_every_piece():
    def operators(tree):
        return {tree.operator}.union(*map(operators, tree.arguments))

    formulas = list(map(random_formula, range(6)))
    assert set().union(*(operators(parse_formula(each.text, each.operands).tree) for each in formulas)) >= {*PIECES}
    assert IN_F32.keys() == FUNCTIONS.keys()
    assert random_formula(3) == formulas[3]


@pytest.mark.parametrize("seed", range(36))
def test_f32_arithmetic_lies_inside_and_a_small_error_outside(seed):
    formula, random = random_formula(seed), np.random.default_rng(seed)
    tree = parse_formula(formula.text, formula.operands).tree
    awkward = [0, -0.0, 1, -1, 2, 100, -100, 1e30, -1e30, np.inf, -np.inf, np.nan]
    columns = {name: np.r_[random.normal(0, 2, 200), random.choice(awkward, 200)].astype(F32) for name in tree.names()}
    got = in_f32(formula.text, columns)
    for slack in (1.0, 1e-6, 0.0):  # the true values lie anywhere in their intervals
        names = {
            name: Interval.around(values + random.uniform(-0.9, 0.9, 400) * slack, slack)
            for name, values in columns.items()
        }
        interval = evaluate(tree, names, "f32")
        assert holds(interval, got).all(), formula.text
    usual = np.isfinite(got) & (np.arange(400) < 200)
    assert holds(interval, got + 1e-3 * (1 + abs(np.where(usual, got, 0))))[usual].mean() < 0.05, formula.text


@pytest.mark.parametrize(
    ("text", "low", "high", "expected"),
    [
        ("acc > 1", 1, 1, (0, 0, False)),
        ("acc > 1", 0.9, 1.1, (0, 1, False)),
        ("acc != acc", np.nan, np.nan, (1, 1, False)),
        ("where(acc, 2, 3)", np.nan, np.nan, (2, 2, False)),
        ("where(acc > 0, 2, 0 / 0)", 1, 2, (2, 2, False)),
        ("maximum(acc, 0)", np.nan, np.nan, (np.nan, np.nan, True)),
        ("acc * 0", 1, np.inf, (0, 0, True)),
        ("1 / acc", -1, 1, (-np.inf, np.inf, False)),
        ("abs(acc)", -1, 2, (0, 2, False)),
    ],
)
def test_what_is_sure_and_what_is_left_open(text, low, high, expected):
    acc = Interval(np.array(low, float), np.array(high, float), np.isnan(low))
    np.testing.assert_array_equal(evaluate(parse_formula(text).tree, {"acc": acc}, "f32"), expected)


def test_fp8_saturates_and_keeps_nan():
    values = np.array([1e9, -np.inf, np.nan, 17.1])
    np.testing.assert_array_equal(rounded(values, "f8e4m3").astype(float), [448, -448, np.nan, 18])
    np.testing.assert_array_equal(rounded(values, "f8e4m3fnuz").astype(float), [240, -240, np.nan, 18])


def tensors_of(problem, integers=False):
    return {
        name: Tensor(operand, values_for(role_of(name), operand.dtype, integers), 1000 * index)
        for index, (name, operand) in enumerate(problem.operands.items())
    }


def test_rounding_before_the_formula_is_refused():
    problem = parse_problem('gemm m=32 n=32 k=64 dtype=f16 epilogue="relu(acc + skip)" operands=skip:full')
    tensors, picks = tensors_of(problem), reference.every_element(problem)
    a, b, skip = (
        tensors[name].take(*np.ix_(*map(np.arange, tensors[name].operand.shape))).astype(F32)
        for name in ("a", "b", "skip")
    )
    expected = Expected(problem, tensors, picks, integers=False)
    assert expected.judge(np.maximum(a @ b + skip, 0).astype(np.float16)).correct
    assert not expected.judge(np.maximum((a @ b).astype(np.float16) + skip, 0).astype(np.float16)).correct


@pytest.mark.parametrize(
    "line",
    [
        *(f"gemm m=5 n=12 k=7 batch={1 + seed % 2} alpha=0.5 bias=1 seed={seed}" for seed in range(6)),
        "gemm m=5 n=12 k=7 parts=6x6 bias=1 layout=rcr seed=1",
        "gemm m=5 n=12 k=7 parts=3x4x5 seed=2",
        "gemm m=5 n=12 k=7 parts=3x4x5 beta=2 activation=gelu",
        "gemm m=5 n=12 k=70 out_dtype=f8e4m3 alpha=64",
        "conv n=2 c=4 k=6 groups=2 image=5x4 filter=3 pad=1 bias=1 seed=0",
        "conv n=2 c=4 k=6 image=5x4 filter=3 layout=nhwc direction=backward_data seed=3",
    ],
)
def test_the_reference_and_the_peers_program_agree(line):
    torch = pytest.importorskip("torch")
    line, _, seed = line.partition(" seed=")
    problem = parse_problem(line)
    if seed:
        formula = random_formula(int(seed), (*problem.operand_axes, "full"))
        problem = problem.replace(
            epilogue=formula.text, operands=formula.operands, **({"gating": formula.gating} if formula.gating else {})
        )
    tensors, axes = tensors_of(problem), lowering_of(problem.op).peers.torch_axes
    given = [
        torch.tensor(each.values[:20_000].astype(F32)).as_strided(*axes(problem, name), each.origin)
        for name, each in tensors.items()
    ]
    got = torch_program(torch, problem)(*given).float().numpy()
    out = problem.operands["out"]
    got = (
        got.reshape(out.shape) if problem.op == "gemm" else got.reshape(out.shape[1], -1, *out.shape[2:]).swapaxes(0, 1)
    )
    assert Expected(problem, tensors, reference.every_element(problem), integers=False).judge(got).fault is None
