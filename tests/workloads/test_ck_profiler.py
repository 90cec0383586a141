"""ckProfiler's arguments, by their positions."""

import pytest

RUN = "1 2 0 1"
GEMM = "gemm m=96 n=32 k=64"
WINDOW = "2 2 5 4 8 3 1 9 7 2 1 1 1 1 0 2 0"  # the rank, G N K C, then each key's two axes
CONV = "conv n=5 c=16 k=8 groups=2 image=9x7 filter=3x1 stride=2x1 pad=1x0 pad_end=2x0"


@pytest.mark.parametrize(
    ("arguments", "meaning"),
    [
        (f"gemm 1 1 {RUN} 96 32 64 -1 -1 -1", f"{GEMM} dtype=f16 layout=rcr"),
        (f"gemm 3 2 {RUN} 96 32 64 128 40 48 5 20", f"{GEMM} dtype=i8 out_dtype=i8 layout=crr lda=128 ldb=40 ldc=48"),
        (f"gemm_splitk 0 3 {RUN} 96 32 64 -1 -1 -1 4 > out.txt", f"{GEMM} layout=ccr"),
        ("gemm_universal 2 0 $VERIFY 2 0 1 96 32 64 -1 -1 -1 1 5 50 512", f"{GEMM} dtype=bf16"),
        (f"gemm_universal_streamk 1 0 {RUN} 96 32 64 -1 -1 -1 1 -1", f"{GEMM} dtype=f16"),
        (f"gemm_fastgelu 1 0 {RUN} 96 32 64 -1 -1 -1", f"{GEMM} dtype=f16 activation=gelu_tanh"),
        (f"gemm_bilinear 1 0 {RUN} 96 32 64 -1 -1 -1 32 0.5 2", f"{GEMM} dtype=f16 alpha=0.5 beta=2"),
        (
            f"gemm_multiply_multiply 8 1 {RUN} 96 32 64 -1 -1 0 0 -1",
            f"{GEMM} dtype=i8 out_dtype=bf16 layout=rcr scale_a=vector scale_b=vector",
        ),
        (f"batched_gemm 1 0 {RUN} 96 32 64 -1 -1 -1 -1 0 -1 3", f"{GEMM} dtype=f16 batch=3 stride_b=0"),
        (f"gemm_universal_batched 0 1 {RUN} 96 32 64 -1 -1 -1 -1 -1 -1 3 1", f"{GEMM} dtype=bf16 layout=rcr batch=3"),
        (f"grouped_conv_fwd 1 1 0 {RUN} {WINDOW}", f"{CONV} dtype=f16 layout=nhwc"),
        (f"grouped_conv_fwd 2 0 {RUN} {WINDOW} --instance 3", f"{CONV} dtype=bf16 layout=gnhwc"),
        (f"grouped_conv_fwd 0 2 0 {RUN} {WINDOW}", f"{CONV} w_strides=96x24x1x8x8"),
        (
            f"grouped_conv_fwd 0 1 0 {RUN} 1 1 5 4 8 3 9 1 2 0 0",
            "conv n=5 c=8 k=4 image=9 filter=3 dilation=2 layout=nhwc",
        ),
        (f"grouped_conv_bwd_data 1 3 {RUN} {WINDOW} 1", f"{CONV} dtype=f16 direction=backward_data"),
        (
            f"grouped_conv_bwd_weight 2 2 {RUN} {WINDOW} -1",
            f"{CONV} dtype=bf16 out_dtype=f32 layout=nhwc direction=backward_weight",
        ),
        (
            f"conv_fwd 1 1 1 1 {RUN} 5 4 8 3 3 9 9 1 1 1 1 0 0 0 0",
            "conv n=5 c=8 k=4 image=9x9 filter=3x3 dtype=f16 layout=nhwc",
        ),
    ],
)
def test_what_a_line_means(check, arguments, meaning):
    check(f"./bin/ckProfiler   {arguments}", meaning)


def test_a_script_may_hold_the_program_in_a_variable(check):
    check(f"$DRIVER gemm 0 0 {RUN} 96 32 64 -1 -1 -1 $MORE", GEMM, notes=["$MORE"])


@pytest.mark.parametrize(
    ("arguments", "reason", "malformed"),
    [
        (f"gemm 1 1 {RUN} 96 32 64", "does not take these 9 arguments", True),
        (f"grouped_conv_fwd 1 1 0 {RUN} 3{WINDOW[1:]}", "does not take", True),
        (f"gemm_universal 4 1 {RUN} 96 32 64 -1 -1 -1 1", "data type '4'", False),
        (f"gemm_add_relu 1 1 {RUN} 96 32 64 -1 -1 -1 -1", "gemm_add_relu", False),
        (f"gemm_multiply_multiply 8 1 {RUN} 96 32 64 -1 -1 -1 -1 -1", "whole matrices", False),
    ],
)
def test_other_lines_are_skipped(skipped, arguments, reason, malformed):
    line = skipped(f"ckProfiler {arguments}")
    assert reason in line.reason and line.malformed == malformed
