import itertools

import numpy as np
import pytest

import tilewright
from tilewright import GemmProblem, parse_problem
from tilewright.problems import Operand, parse_counted


@pytest.mark.parametrize(
    "line",
    [
        "gemm m=1024 n=2048 k=1416 dtype=f16 layout=rrr",
        "gemm m=512 n=64 k=512 batch=128 dtype=bf16 out_dtype=f32 layout=rcr lda=768 bias=1 activation=relu",
        "gemm m=3 n=4 k=5 batch=2 dtype=i8 layout=crc lda=-9 incb=2 stride_b=0 align=1 alpha=0.1 beta=2 scale_a=vector",
        "gemm m=3 n=4 k=5 dtype=f16 layout=rrr align=2 align_b=16 alpha=1e-30 bias=1 bias_dtype=f32",
        "conv n=64 c=64 k=64 image=56x56 filter=3x3 pad=1 dtype=f16 layout=nhwc",
        "conv n=2 c=32 k=64 image=8x28x28 filter=3x3x3 stride=1x2x2 pad_end=1 groups=4 direction=backward_data "
        "dtype=f32 layout=nchw",
    ],
)
def test_a_line_reads_back_as_itself(line):
    assert str(parse_problem(line)) == line


def test_spellings_and_defaults_give_one_problem():
    clean = parse_problem("gemm m=8 n=4 k=2 dtype=f16")
    assert parse_counted("  GEMM  K = 2\tM=8, n=4 dtype=half layout=RRR lda=2 align=256 count=3 # note\r\n") == (
        clean,
        3,
    )
    assert hash(clean) == hash(GemmProblem(m=np.int64(8), n=4, k=2, dtype=np.float16))
    assert parse_problem("conv n=1 c=1 k=1 image=5 filter=3 layout=NWGC").layout == "nhwc"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "starts with gemm or conv"),
        ("gemm m=1 n=1", "needs k="),
        ("gemm m=1 n=1 k=1 m=2", "m is given twice"),
        ("gemm m=1 n=1 k=1 dtpye=f16", "did you mean dtype"),
        ("gemm m=-1 n=1 k=1", "at least 0"),
        ("gemm m=1.5 n=1 k=1", "whole number"),
        ("gemm m=1 n=1 k=1 alpha=nan", "finite"),
        ("gemm m=1 n=1 k=1 dtype=i32", "output type only"),
        ("gemm m=1 n=1 k=1 dtype=fp8", "unknown data type"),
        ("gemm m=1 n=1 k=1 align=3", "power of two"),
        ("gemm m=4 n=4 k=1 ldc=2", "shares bytes with itself"),
        ("gemm m=99999999999 n=99999999999 k=1", "limit"),
        ("conv n=1 c=6 k=4 image=8x8 filter=3x3 groups=4", "groups=4 must divide the channels, c=6 and k=4"),
        ("conv n=1 c=1 k=1 image=4x4 filter=3x3 dilation=2", "spans 5, and an image of 4 is padded to 4"),
        ("conv n=1 c=1 k=1 image=4x4 filter=3x3x3", "3 values for an image of 2 axes"),
        ("gemm " + "m=1 " * 2000, "at most 4096 characters"),
    ],
)
def test_a_bad_line_names_its_fault(line, message):
    with pytest.raises(tilewright.ArgumentError, match=message):
        parse_problem(line)


def test_replace_lets_default_strides_follow():
    assert parse_problem("gemm m=2 n=3 k=4 ldb=8").replace(k=6) == parse_problem("gemm m=2 n=3 k=6 ldb=8")


def test_dilation_shrinks_the_output():
    assert parse_problem("conv n=1 c=1 k=1 image=8x8 filter=3x3 dilation=2").output == (4, 4)


def offsets(operand):
    return [int(np.dot(index, operand.strides)) for index in itertools.product(*map(range, operand.shape))]


def test_overlap_agrees_with_listing_every_element():
    random = np.random.default_rng(0)
    for _ in range(400):
        first, second = (
            Operand(tuple(random.integers(1, 4, 3).tolist()), tuple(random.integers(-9, 10, 3).tolist()), "i8")
            for _ in range(2)
        )
        gap = int(random.integers(-20, 20))
        assert first.overlaps_itself() == (len(set(offsets(first))) < len(offsets(first)))
        assert first.overlaps(4096, second, 4096 + gap) == bool(
            set(offsets(first)) & {gap + at for at in offsets(second)}
        )
        assert first.span() == (min(offsets(first)), max(offsets(first)) + 1)


@pytest.mark.parametrize("keys", [{"m": 1, "n": 1}, {"m": 1, "n": 1, "k": 1, "depth": 1}, {"m": 1, "n": 1, "depth": 1}])
def test_a_missing_or_unknown_keyword_is_named(keys):
    with pytest.raises(TypeError, match=r"'k'|'depth'"):
        GemmProblem(**keys)
