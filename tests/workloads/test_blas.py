"""rocBLAS's and hipBLASLt's commands, profiles and results give the row-major problem on the same bytes."""

import pytest

LT = "hipblaslt-bench -m 96 -n 32 -k 64 --transA T"
LINEAR = "gemm m=32 n=96 k=64 layout=rcr"
FP8 = "--a_type f8_fnuz_r --b_type f8_fnuz_r"
RECORD = "function: matmul, M: 96, N: 32, K: 64, transA: T, transB: N"
HEADS = "gemm m=10 n=64 k=10 batch=12 ldc=768 stride_c=64"
RESULTS = (
    "[0]:transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,stride_a,beta,ldb,stride_b,ldc,stride_c,ldd,stride_d,"
    "a_type,b_type,c_type,d_type,compute_type,scaleA,scaleB,scaleC,scaleD,amaxD,swizzle_a,swizzle_b,activation_type,"
    "bias_vector,bias_type,aux_type,rotating_buffer,flush,use_gpu_timer,hipblaslt-Gflops,hipblaslt-GB/s,us\n"
    "    T,N,0,1,96,32,64,1,64,6144,0,64,2048,96,3072,96,3072,f8_fnuz_r,f8_fnuz_r,bf16_r,bf16_r,f32_r,2,1,0,0,0,0,0,"
    "relu,1,f32_r,bf16_r,512,1,1,1.2e+06,41.6,5.0"
)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        (
            "[0]:transA,transB,batch_count,m,n,k,a_type,b_type,d_type,us\nT,N,1,96,32,64,bf16_r,bf16_r,bf16_r,5.0",
            f"{LINEAR} dtype=bf16",
        ),
        ('"m","n","k","[0]:transA","dtype"\n96,32,64,T,f32', LINEAR),
        (RESULTS, f"{LINEAR} dtype=f8e4m3fnuz scale_a=scalar scale_b=vector activation=relu bias=1 bias_dtype=f32"),
        (
            "trans_a,trans_b,M,N,K,dtype,out_dtype,bias\nT,N,96,32,64,f16,f32,1",
            f"{LINEAR} dtype=f16 out_dtype=f32 bias=1",
        ),
        (f"- {{ {RECORD}, : , : , a_type: bf16_r, b_type: bf16_r, d_type: bf16_r, : }}", f"{LINEAR} dtype=bf16"),
        (f"[rank0]: - {{ {RECORD}, : , call_count: 3 }}", f"{LINEAR} dtype=f16 count=3"),
        (
            f"- {{ {RECORD}, alphai: 0.000000, betai: 0.000000, batch_mode: 0, scaleC: 0, scaleD: 0, swizzleA: false, "
            "swizzleB: false, device_scalar_alpha: false, bias_stride: 0, aux_type: f32_r, algo_method: 2 }",
            f"{LINEAR} dtype=f16",
        ),
        (f"{LT} --scaleA --scaleB {FP8}", f"{LINEAR} dtype=f8e4m3fnuz out_dtype=f16 scale_a=scalar scale_b=scalar"),
        (f"{LT} --alphai 0.000000 --batch_mode 0 --splitk 2 --wgm 4 --print_kernel_info -i $N", f"{LINEAR} dtype=f16"),
        (f"{LT} --bias_vector --bias_type f32_r", f"{LINEAR} dtype=f16 bias=1 bias_dtype=f32"),
        (f"- {{ {RECORD}, activation: RELU, bias_type: f16_r }}", f"{LINEAR} dtype=f16 bias=1 activation=relu"),
        # Attention's heads interleave.
        (
            "- {rocblas_function: rocblas_sgemm_strided_batched, M: 64, N: 10, K: 10, ldc: 768, stride_c: 64, "
            "batch_count: 12}",
            HEADS,
        ),
        (
            "rocblas-bench -f gemm_strided_batched_ex -m 64 -n 10 -k 10 --lda 64 --ldb 10 --ldc 768 --ldd 768 "
            "--stride_a 640 --stride_b 100 --stride_c 64 --stride_d 64 --batch_count 12",
            HEADS,
        ),
        ("hipblaslt-bench -r f32_r -m 64 -n 10 -k 10 --ldc 768 --stride_c 64 --batch_count 12", HEADS),
        (
            f"{LT} --stride_a 0 --stride_b 2048 --stride_c 3072 --stride_d 3072 --batch_count 2",
            f"{LINEAR} dtype=f16 batch=2 stride_b=0",
        ),
        (f"- {{ {RECORD}, stride_a: 0, stride_b: 0, stride_d: 0, batch_count: 2 }}", f"{LINEAR} dtype=f16 batch=2"),
        ("rocblas-bench -f gemm_ex --ldc 128 --ldd 256", "gemm m=128 n=128 k=128 ldc=256"),
    ],
)
def test_what_a_line_means(check, text, meaning):
    check(text, meaning)


@pytest.mark.parametrize(
    ("text", "meaning", "notes"),
    [
        (
            "${bench} -f gemm_ex -r h -k 256 ${flagsArg}",
            "gemm m=128 n=128 k=256 dtype=f16",
            ["${bench}", "${flagsArg}"],
        ),
        ('"$BENCH" -m 96 -n 32 -k 64 --transA T', f"{LINEAR} dtype=f16", ["$BENCH for hipblaslt-bench"]),
        (f"{LT} --bias_vector $MORE", f"{LINEAR} dtype=f16 bias=1", ["$MORE"]),
        ("rocblas-bench $MORE -f gemm", "gemm m=128 n=128 k=128", ["$MORE"]),
        (f"{LT} --a_type f8_r --b_type f8_r", f"{LINEAR} dtype=f8e4m3 out_dtype=f16", ["f8e4m3fnuz"]),
        (f"{LT} --batch_count 2 --batch_mode 1", f"{LINEAR} dtype=f16 batch=2", ["separate matrices"]),
        (f"{LT} --next_year 3 --sparse_a 0", f"{LINEAR} dtype=f16", ["'next_year'", "'sparse_a'"]),
        ("transA,transB,M,N,K,cold_iters,rocblas-Gflops,us\nT,N,96,32,64,2,1.5,3", LINEAR, ["f32 is assumed"]),
        ("transA,transB,M,N,K,d_type\nT,N,96,32,64,bf16_r", f"{LINEAR} dtype=bf16", ["bf16 is assumed"]),
    ],
)
def test_what_is_assumed_is_noted(check, text, meaning, notes):
    check(text, meaning, notes=notes)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        *((f"{LT} --{flag}", flag) for flag in ("swizzleA", "swizzleB", "scaleD", "amaxScaleA", "use_e", "alphai")),
        (f"{LT} --scaleA 3 --scaleB 3", "block scales are for fp8"),
        (f"{LT} {FP8} --scaleA 9", "the mode 9"),
        (f"{LT} --a_type f4_r --b_type f4_r --scaleA 6 --scaleB 6", "f4_r is not supported"),
        (f"{LT} --sparse_a 2", "'sparse_a' may change"),
        (f"{LT} --compute_input_typeA f8_fnuz_r", "compute_input_typeA"),
        (f"{LT} --beta 1 --ldc 96 --ldd 128", "ldc and ldd differ"),
        (f"{LT} --beta 1 --c_type f32_r --d_type f16_r", "c_type"),
        (f"{LT} --beta 1 --scaleC 1", "scaleC"),
        (f"{LT} --batch_count 2 --bias_vector --bias_stride 96", "bias_stride"),
        (f"{LT} --activation_type relu --activation_arg1 0.5", "activation_arg1"),
        (f"{LT} --activation_type clamp", "clamp"),
        (f"{LT} --ldb $LD", "the variable $LD"),
        ("rocblas-bench -f gemm_ex -r i8_r --d_type i32_r --flags 1", "packed"),
        ("rocblas_sgemm,N,T,4,5,6,1,0x7f00,4,0x7f10,5,0,0x7f20,4", "ROCBLAS_LAYER"),
        ("other-bench -f gemm -m 4 -n 5 -k 6", "any known format"),
        (RESULTS[:-60], "cells under a header"),
        ("transA,transB,M,N,K,us\nM,N,alpha,lda,incx,us\n4,5,1,4,1,2.5", "does not name the sizes"),
    ],
)
def test_what_changes_the_problem_and_is_not_read_skips_the_line(skipped, text, reason):
    assert reason in skipped(text).reason


def test_dtype_says_which_fp8_is_meant(check):
    check(f"{LT} -r f8_r --d_type bf16_r", f"{LINEAR} dtype=f8e4m3fnuz", dtype="f8e4m3fnuz")


def test_the_chatter_between_results_is_not_a_faulty_row(read):
    chatter = "with 205.6 GB memory, max. SCLK 2100 MHz, compute capability 9.4\n2026-01-01 12:00:00,123 done"
    workload = read(f"{RESULTS}\n{chatter}\n{RESULTS.replace('[0]', '[1]')}")
    assert [entry.count for entry in workload.entries] == [2]
    assert [line.malformed for line in workload.skipped] == [False, False]


@pytest.mark.parametrize(
    ("flags", "keys", "notes"),
    [
        (f"{FP8} --scaleA 3 --scaleB 3", "dtype=f8e4m3fnuz layout=rcr scale_a=block scale_b=block", ["span 32"]),
        (f"{FP8} --scaleA 1001 --scaleB 2", "dtype=f8e4m3fnuz layout=rcr scale_a=vector scale_b=block", ["span 32"]),
        (
            "--a_type f4_r --b_type f4_r --scaleA 3 --scaleB 3 --scaleABlockRowSize 32 --batch_count 2",
            "dtype=bf16 weight=mxfp4 group=32 batch=2",
            ["B is not quantised"],
        ),
        ("--a_type f4_r --b_type f16_r --scaleA 1001 --ldb 80", "dtype=f16 weight=mxfp4 group=32 lda=80", []),
    ],
)
def test_block_scale_modes(check, flags, keys, notes):
    check(f"{LT} --c_type bf16_r --d_type bf16_r {flags}", f"gemm m=32 n=96 k=64 out_dtype=bf16 {keys}", notes=notes)
