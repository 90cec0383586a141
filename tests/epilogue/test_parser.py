import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilewright
from tilewright.epilogue import Form, parse_formula


def form(text, **kinds):
    return Form.of(parse_formula(text, kinds), kinds)


@pytest.mark.parametrize(
    ("text", "column", "reason"),
    [
        ("relu(acc + skp)", 12, "skp is not among the operands; did you mean skip?"),
        ("rleu(acc + skip)", 1, "there is no function rleu; did you mean relu?"),
        ("max(acc, skip)", 1, "did you mean maximum?"),
        ("torch.tanh(acc + skip)", 1, "no prefix; did you mean tanh?"),
        ("  acc ** skip", 7, "this operator is unknown"),
        ("acc % skip", 5, "'%' has no meaning"),
        ("acc \N{MULTIPLICATION SIGN} skip", 5, "has no meaning"),
        ("relu(acc + skip", 5, "never closed"),
        ("skip + acc +", 13, "invalid syntax"),
        ("clamp(acc, skip)", 1, "clamp(x, low, high)"),
        ("clamp(acc, low=0, high=skip)", 1, "no keywords"),
        ("relu + skip", 1, "relu is a function"),
        ("acc * gate + skip", 7, "either acc, or gate and up"),
        ("acc if skip else 0", 1, "where(c, x, y)"),
        ("acc * 1e39 + skip", 7, "does not fit f32"),
        ("acc + True + skip", 7, "a formula has only"),
        ("acc + 2j + skip", 7, "a formula has only"),
        ("__import__('os') + skip", 12, "has no meaning"),
        ("acc.T + skip", 1, "a formula has only"),
        ("acc + skip; }", 11, "';' has no meaning"),
    ],
)
def test_a_bad_formula_gets_its_column_and_its_reason(text, column, reason):
    with pytest.raises(tilewright.ArgumentError) as raised:
        parse_formula(text, ["skip"])
    assert f"at column {column}: " in str(raised.value)
    assert reason in str(raised.value)


@pytest.mark.parametrize(
    ("text", "operands", "reason"),
    [
        ("acc" + " " * 998, (), "at most 1,000 characters"),
        ("acc+" + "+".join("abcdefghi"), "abcdefghi", "at most 8 operands"),
        ("(" * 33 + "acc" + ")" * 33, (), "32 levels"),
        ("relu(" * 33 + "acc" + ")" * 33, (), "32 levels"),
        ("-" * 990 + "acc", (), "32 levels"),
        ("acc" + "+1" * 33, (), "32 levels"),
        ("acc", ("skip",), "does not use the operand skip"),
        ("acc + relu", ("relu",), "another name"),
        ("acc", ("a b",), "letters, digits and _"),
        (" ", (), "empty"),
    ],
)
def test_limits_and_names(text, operands, reason):
    with pytest.raises(tilewright.ArgumentError, match=reason):
        parse_formula(text, operands)


def test_a_formula_at_each_limit_is_taken_and_its_line_reads_back():
    assert parse_formula("relu(" * 32 + "acc" + ")" * 32).text.count("relu") == 32
    tight = "+".join(["(" + "*".join(["acc"] * 15) + ")"] * 16)
    problem = tilewright.GemmProblem(m=1, n=1, k=1, epilogue=tight)
    assert len(tight) < 1000 < len(str(problem.formula.tree))
    assert tilewright.parse_problem(str(problem)) == problem


def test_spacing_and_names_make_no_other_form():
    assert form("cap*tanh( acc/cap )\n+ r", cap="scalar", r="full") == form(
        "c * tanh(acc / c) + Skip", Skip="full", c="scalar"
    )
    assert form("acc - r", r="full") != form("r - acc", r="full")


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        *(
            (text, "residual")
            for text in ("acc + r", "r + acc", "gelu(r + acc)", "silu(acc) + r", "relu(silu(acc) + r)")
        ),
        *((text, "gated") for text in ("gate * up", "up * gelu_tanh(gate)")),
        *((text, None) for text in ("tanh(acc) + r", "acc + relu(r)", "acc - r", "silu(up) * gate", "relu(gate * up)")),
    ],
)
def test_which_formulas_share_a_kernel(text, shared):
    assert form(text, **({} if "up" in text else {"r": "full"})).shared_name == shared


formulas = st.recursive(
    st.sampled_from(["acc", "2", "0.5", "1e-07"]),
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from([*"+-*/<", ">="]), inner).map(lambda parts: "({} {} {})".format(*parts)),
        st.tuples(inner, inner, inner).map(lambda parts: "({} < {} <= {})".format(*parts)),
        inner.map("(-{})".format),
    ),
    max_leaves=10,
)


@given(formulas)
@settings(derandomize=True, database=None, max_examples=150, deadline=None)
def test_the_standard_spelling_is_the_same_tree(text):
    formula = parse_formula(text)
    assert parse_formula(formula.text).tree == formula.tree


@pytest.mark.parametrize(
    "line",
    [
        'gemm m=8 n=8 k=8 dtype=f16 layout=rrr epilogue="c * tanh(acc / c) + Skip" operands=c:scalar:30,Skip:full:f16',
        'gemm m=8 n=512 k=256 dtype=bf16 layout=rrr epilogue="silu(gate) * up" gating=pairs',
        'gemm m=8 n=16 k=4 dtype=f16 layout=rcr parts=8x4x4 b2_strides=0x1x9',
        'gemm m=8 n=16 k=4 dtype=f16 layout=rcr epilogue="acc * s" operands=s:row:f32:0x3x0:4',
        'gemm m=2 n=2 k=2 dtype=f32 layout=rrr epilogue="where(acc > 0, acc, fill)" operands=fill:scalar:-inf',
        'conv n=1 c=4 k=8 image=5x5 filter=3x3 dtype=f32 layout=nchw epilogue="acc * g" operands=g:column:f32',
    ],
)  # fmt: skip
def test_lines_read_back(line):
    assert str(tilewright.parse_problem(line)) == line


@pytest.mark.parametrize(
    "written",
    [
        "epilogue='acc+r' operands=r:FULL",
        "EPILOGUE = \u201cacc + r\u201d, operands=r:full:fp32;",
        "operands=r:full epilogue=(acc)+r",
        "operands=r:full epilogue='\u00a0acc\u00a0+\u2009r'",
        "epilogue=\u2018acc + r\u2019 operands=r:full",
    ],
)
def test_a_formula_as_people_type_it(written):
    clean = tilewright.GemmProblem(m=2, n=2, k=2, epilogue="acc + r", operands={"r": "full"})
    assert tilewright.parse_problem(f"gemm m=2 n=2 k=2 {written}") == clean


def test_a_space_may_follow_the_comma_between_operands():
    problem = tilewright.parse_problem("gemm m=2, n=2, operands=r:full, s:scalar:3, k=2 epilogue=acc*s+r")
    assert str(problem).endswith("operands=s:scalar:3,r:full:f32") and problem.k == 2


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ("epilogue=acc + r", "stands in quotes"),
        ("epilogue=gate*up beta=1", "beta must be 0"),
        ("epilogue=acc+1 activation=relu", "not both"),
        ("gating=pairs", "uses gate and up"),
        ("operands=r:full", "needs an epilogue"),
        ("epilogue=acc+r operands=r:column:f32:0x1x1", "r is column"),
        ("epilogue=acc+r operands=r:full:3", "r is a number"),
        ("epilogue=acc+r operands=r:full,r:row", "given twice"),
        ("parts=1x2", "add up to n"),
    ],
)
def test_bad_lines(keys, reason):
    with pytest.raises(tilewright.ArgumentError, match=reason):
        tilewright.parse_problem(f"gemm m=2 n=2 k=2 {keys}")


def doubled(text, times):
    return doubled(f"({text}+{text})", times - 1) if times else text


@pytest.mark.parametrize(
    ("formula", "operands"),
    [("gelu(acc)", ""), (f"acc+{doubled('s*t', 7)}", "s:column,t:full"), (doubled("acc*1e9/.5-12e-9+0", 5), "")],
    ids=["activation alone", "short names", "short numbers"],
)
def test_the_example_of_a_form_is_a_problem_of_that_form(formula, operands):
    sizes = {"n": 1, "c": 2, "k": 2, "image": 3, "filter": 1, "direction": "backward_data"}
    form = tilewright.ConvProblem(**sizes, epilogue=formula, operands=operands).form
    assert tilewright.ConvProblem(**sizes, **form.example_keys()).form == form


def test_the_largest_f32_is_taken_as_it_is_usually_printed():
    problem = tilewright.parse_problem(
        "gemm m=1 n=1 k=1 epilogue=clamp(acc,s,3.4028235e38) operands=s:scalar:-3.4028235e38"
    )
    assert np.float32(problem.fields()["operand_0_value"]) == np.finfo(np.float32).min
