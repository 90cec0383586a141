"""Every log format gives the problem that its program would run, however the file was saved."""

import pytest

import tilewright
from tilewright_codegen.workloads import formats, read_workload, reader, text
from tilewright_codegen.workloads.calls import Source


def problems(workload):
    return {entry.problem: entry.count for entry in workload.entries}


def expected(*lines):
    return dict(map(tilewright.problems.parse_counted, lines))


CONV = "conv n=2 c=4 k=6 image=9x9 filter=3x3"
DRIVER = "conv -n 2 -c 4 -k 6 -H 9 -W 9"


@pytest.mark.parametrize(
    ("line", "meaning"),
    [
        # A linear layer is logged as TN with m = out and n = tokens.
        ("hipblaslt-bench -m 96 -n 8 -k 32 --transA T --bias_vector", "gemm m=8 n=96 k=32 dtype=f16 layout=rcr bias=1"),
        ("hipblaslt-bench -m 9 -n 8 -k 7 --bias_type f32_r --lda 2 --ldb 16", "gemm m=8 n=9 k=7 dtype=f16 lda=16"),
        (
            "hipblaslt-bench -m 9 -n 8 -k 7 --batch_count 2 --stride_a 0 --stride_b 99 --activation_type gelu",
            "gemm m=8 n=9 k=7 dtype=f16 batch=2 stride_a=99 activation=gelu_tanh",
        ),
        (
            "hipblaslt-bench -m 9 -n 8 -k 7 --a_type f8_fnuz_r --b_type f8_fnuz_r --scaleA v --scaleB s",
            "gemm m=8 n=9 k=7 dtype=f8e4m3fnuz out_dtype=f16 scale_a=scalar scale_b=vector",
        ),
        (
            "./rocblas-bench -f gemm -r h -m 64 -n 32 -k 200 --transposeB T --alpha -1.5 --beta 1 >> out.txt",
            "gemm m=32 n=64 k=200 dtype=f16 layout=crr lda=128 ldb=128 ldc=128 alpha=-1.5 beta=1",
        ),
        (
            "rocblas-bench -f gemm_strided_batched -m 256 -n 128 -k 128 --stride_a 0 --batch 3",
            "gemm m=128 n=256 k=128 batch=3 stride_a=16384 stride_b=0 stride_c=32768",
        ),
        ("rocblas-bench -f gemm --batch_count 9", "gemm m=128 n=128 k=128"),
        (
            "- {rocblas_function: rocblas_hgemm, transA: T, transB: N, M: 4, N: 5, K: 6, call_count: 7}",
            "gemm m=5 n=4 k=6 dtype=f16 layout=rcr count=7",
        ),
        ("- function: matmul\n  M: 4\n  N: 5\n  K: 6\n  transB: T", "gemm m=5 n=4 k=6 dtype=f16 layout=crr"),
        ("GemmTunableOp_BFloat16_NT,nt_4_5_6", "gemm m=5 n=4 k=6 dtype=bf16 layout=crr"),
        ("GemmTunableOp_double_NT,nt_4_5_6", "gemm m=5 n=4 k=6 dtype=f64 layout=crr"),
        ("rocblas-bench -f gemm -r d", "gemm m=128 n=128 k=128 dtype=f64"),
        (
            "aten::mm \"[[3, 4], [4, 5]]\" \"['double', 'double']\" \"[[4, 1], [5, 1]]\" \"['', '']\"",
            "gemm m=3 n=5 k=4 dtype=f64",
        ),
        (
            "GemmStridedBatchedTunableOp_float_TN,tn_4_5_6_B_2_ld_8_16_32,Default,inf",
            "gemm m=5 n=4 k=6 batch=2 layout=rcr lda=16 ldb=8 ldc=32",
        ),
        (
            "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_Half_TN,tn_4_5_6_ld_6_6_4_rw_1_bias_Half",
            "gemm m=5 n=4 k=6 dtype=f8e4m3 out_dtype=f16 layout=rcr bias=1 scale_a=vector scale_b=vector",
        ),
        (f"MIOpen(HIP): Command [Log] ./bin/MIOpenDriver {DRIVER} -F 1 -b 1", f"{CONV} bias=1"),
        (
            f"{DRIVER} -F 4 -p 1 -q 2 -u 2 -l 3 -g 2",
            f"{CONV} pad=1x2 stride=2x1 dilation=3x1 groups=2 direction=backward_weight",
        ),
        (f"{DRIVER} -F 1 --conv_stride_d 0 -I NHWC -f nhwc -O NHWC", f"{CONV} layout=nhwc"),
        (f"{DRIVER} -F 1 -z same -y 4", "conv n=2 c=4 k=6 image=9x9 filter=4x3 pad=1"),
        (f"{DRIVER} -F 1 -_ 3 -! 5 -@ 1 -# 2", "conv n=2 c=4 k=6 image=5x9x9 filter=1x3x3 stride=2x1x1"),
        (
            f"{DRIVER} -F 1 -m trans -u 2 -v 2 -p 1 -q 1 -Y 1",
            "conv n=2 c=6 k=4 image=18x17 filter=3x3 stride=2 pad=1 direction=backward_data",
        ),
        ("MIOpenDriver.exe convbfp16 -F 1", "conv n=100 c=3 k=32 image=32x32 filter=3x3 dtype=bf16"),
        ("gemmfp16 --a_w 32 --a_h 64 --b_w 128 --transB 1", "gemm m=64 n=128 k=32 dtype=f16 layout=rcr"),
        (
            "aten::addmm \"[[5], [3, 4], [4, 5], [], []]\" \"['float', 'float', 'float', 'Scalar', 'Scalar']\" "
            "\"[[1], [4, 1], [1, 4], [], []]\" \"['', '', '', '1', '1']\"",
            "gemm m=3 n=5 k=4 layout=rcr bias=1",
        ),
        ("transA,transB,M,N,K,dtype\nT,N,4,5,6,FP16", "gemm m=5 n=4 k=6 layout=rcr dtype=f16"),
        ("n,c,k,image,filter,stride,dtype\n2,4,6,9x9,3 x 3,2,f32", f"{CONV} stride=2"),
    ],
)
def test_a_line_means_what_its_program_would_run(read, line, meaning):
    workload = read(line)
    assert problems(workload) == expected(meaning)
    assert not workload.skipped and not workload.notes


def test_miopen_runs_all_three_directions_by_default(read):
    assert problems(read(DRIVER)) == expected(
        CONV, f"{CONV} direction=backward_data", f"{CONV} direction=backward_weight"
    )


@pytest.mark.parametrize(
    "content",
    [
        "gemm m=1024 n=8 k=4 alpha=0.5\ngemm k=4 n=8 m=1024 alpha=0.5 count=2  # from hipblaslt-bench -m 8",
        "\ufeffGEMM M = 1024 N=8 K=4 ALPHA=0.5 COUNT=3\r\n\r\n",
        "[rank0] 12:00:01 tilewright: gemm m=1024 n=8 k=4 alpha=0.5 count=3",
        "gemm m=1024 n=8 \\\n  k=4 alpha=0.5 count=3",
        'M, N, K, Alpha, Count\n"1,024", 8, 4.0, 0.5, 3\n,,,,\n',
        "Shapes of my model\n\nm;n;k;alpha;count\r1024;8;4;0,5;3\r",
        "# caf\xe9\nm\tn\tk\talpha\tcalls\n1024\t8\t4\t0.5\t3".encode("cp1252"),
    ],
)
def test_files_as_people_save_them(read, content):
    assert problems(read(content)) == expected("gemm m=1024 n=8 k=4 alpha=0.5 count=3")


@pytest.mark.parametrize(
    ("line", "reason", "malformed"),
    [
        ("rocblas-bench -f axpy -n 4", "axpy is not a GEMM", False),
        ("rocblas-bench -f gemm -r z", "type z is not supported", False),
        ("hipblaslt-bench -m 4 --gradient", "gradient", False),
        ("Validator,PT_VERSION,2.4", "version", False),
        ("epoch 3: loss 0.5", "any known format", False),
        ("gemm m=4 n=4 k=four", "k must be a whole number", True),
        ("- {function: matmul, M: 4, N:", "cut short", True),
        ("GemmTunableOp_float_TN,taT_m6272_n384_k96_bias1_dev0", "not one of PyTorch's signatures", True),
        (f"{DRIVER} -y 11", "larger than the padded image", False),
        ("conv n=1 c=1 k=1 image=2 filter=3", "larger than the padded image", True),
        ("rocblas-bench --yaml sizes.yaml", "names no function or size", False),
        (f"{DRIVER} -y", "flag and its value", True),
    ],
)
def test_no_line_is_dropped_without_a_reason(read, line, reason, malformed):
    workload = read(f"gemm m=1 n=2 k=3\n# a comment\n{line}\n")
    (skipped,) = workload.skipped
    assert (len(workload.entries), skipped.line, skipped.malformed) == (1, 3, malformed)
    assert reason in skipped.reason


def test_a_note_is_given_once(read):
    workload = read("hipblaslt-bench -m 4 --next_year 0\n" * 3)
    assert [entry.count for entry in workload.entries] == [3]
    assert [note.split(":", 1)[1] for note in workload.notes] == ["1: ignored the unknown field 'next_year'"]


@pytest.mark.parametrize(
    "content",
    [
        "# see C:\\logs\\\nA\nB",
        "A  # the first \\\nB",
        "A \\\nB",
        "A; B",
        "A && B  # not A",
        "m,n,k,dtype,notes\n1,2,3,f32,C:\\logs\\\n128,128,128,f32,",
    ],
)
def test_no_line_swallows_another(read, content):
    content = content.replace("A", "gemm m=1 n=2 k=3").replace("B", "./rocblas-bench -f gemm")
    assert problems(read(content)) == expected("gemm m=1 n=2 k=3", "gemm m=128 n=128 k=128")


@pytest.mark.parametrize("frame", ["{}", "[rank0] tilewright: {}", "'{}',"])
def test_a_problem_line_reaches_the_parser_whole(frame):
    line = 'gemm m=1 n=2 k=3 operands=Skip:full,g:column epilogue="acc * g + Skip"'
    ((_, (call,)),) = formats.items(frame.format(line).encode(), Source("log"))
    assert call.line == line


def test_tunableop_may_add_the_whole_call(check):
    row = "GemmAndBiasTunableOp_Half_TN,tn_4_5_6_ld_6_6_4,Default,0.1,- { function: matmul, M: 4, N: 5, K: 6"
    meaning = "gemm m=5 n=4 k=6 dtype=f16 layout=rcr bias=1 alpha=2 activation=gelu_tanh"
    check(row + ", alpha: 2.0, activation: GELU, bias_type: f16_r }", meaning)


def test_a_profiled_operator_keeps_a_broadcast_and_skips_what_is_no_bias(check, skipped):
    line = 'aten::addmm "[{}, [3, 4], [4, 5], [], []]" "{}" "[[], [0, 1], [5, 1], [], []]" "[0, 0, 0, {}, 1]"'
    check(line.format([3, 5], ["float"] * 3, 2), "gemm m=3 n=5 k=4 lda=0 beta=2")
    assert "neither a bias" in skipped(line.format([3, 1], ["float"] * 3, 1)).reason
    assert "neither a bias" in skipped(line.format([5], ["float"] * 3, 2)).reason


def test_a_long_log_gets_a_short_account_that_keeps_the_rare_reason(read, monkeypatch):
    monkeypatch.setattr(reader, "_MOST_LISTED", 500)
    noise = "".join(f"12:{number} loss fell\n" for number in range(2000))
    workload = read(f"{noise}gemm m=1 n=2 k=three\n{noise}gemm m=1 n=2 k=3")
    assert len(workload.skipped) == 502 and sum(line.count for line in workload.skipped) == 4001
    messages = workload.messages()
    assert len(messages) == 21
    assert "with 3,980 later lines like it" in messages[-2] and ":2001: skipped: k must be" in messages[-1]


@pytest.mark.parametrize(("module", "limit"), [(reader, "MOST_PROBLEMS"), (text, "MOST_LINES"), (text, "MOST_BYTES")])
def test_a_workload_past_a_limit_is_refused(read, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 50)
    with pytest.raises(tilewright.ArgumentError, match="past the limit"):
        read("".join(f"gemm m={m} n=1 k=1\n" for m in range(51)))


def test_counts_have_a_limit(read, skipped):
    assert "limit" in skipped(f"gemm m=1 n=1 k=1 count={10**400}").reason
    with pytest.raises(tilewright.ArgumentError, match="add up past the limit"):
        read(f"gemm m=1 n=1 k=1 count={10**15}\n" * 2)


def test_the_command_takes_a_type_and_drops_alignments(run_cli, tmp_path):
    (tmp_path / "table").write_text("m,n,k,align_b\n1,2,3,8\n1,2,3,16")
    result = run_cli("workload", tmp_path / "table", "--dtype", "bf16", "--aligned")
    assert (result.stdout, result.stderr) == ("gemm m=1 n=2 k=3 dtype=bf16 layout=rrr count=2\n", "")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds no GEMM or convolution"),
        ("gemm m=1 n=2 k=3".encode("utf-16"), "UTF-16"),
        ("m;n;k\n1.024;8;4", "'1.024'"),
        ("4,5,6", "under no header"),
    ],
)
def test_a_file_without_a_problem_is_an_error_that_names_the_cause(read, content, cause):
    with pytest.raises(tilewright.Error, match=cause):
        read(content)


def test_the_qwen_log_is_13_problems_of_count_5_with_m_the_tokens(shared):
    workload = read_workload([shared / "logs/hipblaslt_bench_qwen3_32b.log"])
    assert [entry.count for entry in workload.entries] == [5] * 13
    assert {entry.problem.m for entry in workload.entries} == {1, 8, 4000}
    assert not workload.skipped and not workload.notes


def test_the_command_prints_a_workload_that_reads_back(run_cli, read, tmp_path):
    log = tmp_path / "bench.log"
    log.write_text("rocblas-bench -f gemm -k 300\n" * 2 + "rocblas-bench -f axpy\n")
    result = run_cli("workload", log)
    assert result.returncode == 0
    assert problems(read(result.stdout)) == expected("gemm m=128 n=128 k=300 count=2")
    assert "bench.log:3: skipped: axpy is not a GEMM" in result.stderr
