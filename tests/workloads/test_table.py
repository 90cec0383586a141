"""Tables, our own and AITER's: no column is lost, and a type that is assumed is noted."""

import pytest

import tilewright

GEMM = "gemm m=32 n=96 k=64"
LINEAR = f"{GEMM} layout=rcr"
A8W8 = f"{LINEAR} out_dtype=bf16 scale_a=vector scale_b=vector"
AITER = "M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle\n32,96,64"
TUNED = "gfx,cu_num,M,N,K,kernelId,splitK,us,kernelName,tflops,bw,errRatio\ngfx942,304,32,96,64,7,0,5.1,{},1.0,2.0,0.0"


@pytest.mark.parametrize(
    ("name", "text", "meaning", "notes"),
    [
        (
            "shapes.csv",
            "B,M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle\n4,32,96,64,False,torch.bfloat16,torch.float32,False,False",
            f"{LINEAR} batch=4 dtype=bf16 out_dtype=f32",
            [],
        ),
        (
            "shapes.csv",
            f"{AITER},True,torch.float8_e4m3fnuz,torch.float16,True,False",
            f"{LINEAR} dtype=f8e4m3fnuz out_dtype=f16 bias=1 scale_a=scalar scale_b=scalar",
            [],
        ),
        ("shapes.csv", "M,N,K,q_dtype_w\n32, 96, 64,torch.float8_e4m3fn", f"{A8W8} dtype=f8e4m3", ["bf16 is assumed"]),
        ("shapes.csv", TUNED.format("a8w8_rowwise_64x16"), f"{A8W8} dtype=i8", ["i8 is assumed", "bf16 is assumed"]),
        (
            "asm_a8w8_gemm.csv",
            "M,N,K,bias,outdtype,splitK,us\n32,96,64,True,torch.bfloat16,3,13.85",
            f"{A8W8} dtype=i8 bias=1",
            ["i8"],
        ),
        ("bf16_untuned_batched_gemm.csv", "B,M,N,K\n4, 32, 96, 64", f"{LINEAR} batch=4 dtype=bf16", ["from the name"]),
        ("shapes.csv", "B,M,N,K\n4,32,96,64", f"{GEMM} batch=4", ["f32 is assumed; say it with --dtype"]),
        ("shapes.csv", "M,N,K,a_type,b_type,c_type\n32,96,64,f16,f16,f32", f"{GEMM} dtype=f16 out_dtype=f32", []),
        ("shapes.csv", "M,N,K,Data Type\n32,96,64,half", f"{GEMM} dtype=f16", []),
        ("shapes.csv", "M,N,K,type\n32,96,64,half", f"{GEMM} dtype=f16", []),
        ("shapes.csv", "M,N,K,elements\n32,96,64,bf16", f"{GEMM} dtype=bf16", ["from the column 'elements'"]),
        ("shapes.csv", "M,N,K,dtype\n32,96,64,fp8", f"{GEMM} dtype=f8e4m3", ["--dtype"]),
        ("shapes.csv", "M,N,K,elem_type\n32,96,64,R_16", GEMM, ["'elem_type' is no known type, so f32 is assumed"]),
        ("shapes.csv", "M,N,K,weight_dtype\n32,96,64,bf16", f"{GEMM} dtype=bf16", ["from the column"]),
        ("shapes.csv", f"{AITER},False,torch.float16,None,False,False", f"{LINEAR} dtype=f16", []),
        ("shapes.csv", "m,n,k,dtype,epilogue\n32,96,64,f32,ReLU", f"{GEMM} activation=relu", []),
        ("shapes.csv", "m,n,k,dtype,epilogue\n32,96,64,f32,none", GEMM, []),
        ("lines.csv", f'"{GEMM} epilogue=""acc * 2"""', f"{GEMM} epilogue=acc*2", []),
        ("lines.json", f'"{GEMM} epilogue=\\"acc * 2\\" bias=1",', f"{GEMM} epilogue=acc*2 bias=1", []),
        ("shapes.csv", "# m,n,k\n3.200000000000000000e+01,9.6E+01,6.40e1", GEMM, ["f32 is assumed"]),
        ("shapes.csv", "# m,n,k,dtype\n32,96,64,f32", GEMM, []),
        ("shapes.md", "| m | n | k | dtype |\n| 32 | 96 | 64 | f32 |", GEMM, []),
        (
            "bf16_untuned_conv3d.csv",
            "N,C,D,H,W,K,kT,kH,kW,stride_d,stride_h,stride_w,pad_d,pad_h,pad_w,dil_d,dil_h,dil_w,groups,bias,dtype\n"
            "2,8,5,9,7,4,1,3,2,1,2,1,0,1,0,1,1,2,2,True,bf16",
            "conv n=2 c=8 k=4 image=5x9x7 filter=1x3x2 stride=1x2x1 pad=0x1x0 dilation=1x1x2 groups=2 "
            "bias=1 dtype=bf16",
            [],
        ),
    ],
)
def test_what_a_row_means(check, name, text, meaning, notes):
    check(text, meaning, name=name, notes=notes)


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("shapes.csv", f"{AITER},False,torch.bfloat16,torch.bfloat16,False,True", "bpreshuffle"),
        ("a8w8_bpreshuffle_untuned_gemm.csv", "M,N,K,q_dtype_w\n32,96,64,torch.int8", "bpreshuffle"),
        ("a8w8_blockscale_group32_tuned_gemm.csv", TUNED.format("kernel"), "blocks of 32"),
        ("a8w8_blockscale_mxscale_untuned_gemm.csv", "M,N,K\n32,96,64", "one byte"),
        ("a4w4_blockscale_untuned_gemm.csv", "M,N,K\n32,96,64", "4-bit"),
        ("shapes.csv", TUNED.format("_ZN5aiter41f4gemm_bf16_per1x32Fp4E"), "4-bit"),
        ("shapes.csv", "m,n,k,dtype\n32,96,64,torch.float8_e5m2", "not supported"),
        ("shapes.csv", "m,n,k,dtype\n32,96,64,bf61", "bf61"),
        ("shapes.csv", "m,n,k,dtype\n32,96,64,mixed", "--dtype"),
        ("shapes.csv", "m,n,k,batch,B\n32,96,64,2,3", "comes twice"),
        ("shapes.csv", "name,m,n,k\nTotal,32,96,64", "sums up"),
        ("shapes.csv", 'm,n,k,name,dtype\n32,96,64,"two', "line break"),
        ("shapes.csv", "cu_num,M,N,K\n304,32,,64", "has no N"),
        ("shapes.csv", "cu_num,M,N,K,us,bw\n304,32,96,6", "4 cells"),
        ("shapes.csv", "m,n,k\n#N/A,96,64", "'#n/a'"),
        ("shapes.csv", "m,n,k\n1.05E+06,96,64", "plain digits"),
        ("shapes.csv", "m,n,k\n1.05E+01,96,64", "plain digits"),
        ("shapes.csv", "m,n,k\n#32,96,64", "commented out"),
        ("shapes.csv", "name,m,n,k\n# up,32,96,64", "commented out"),
        *(
            ("shapes.csv", f"m,n,k,{column}\n32,96,64,{cell}", f"{column!r} may change")
            for column, cell in [
                ("transB", "T"),
                ("row_major", "False"),
                ("weight_dtype", "int8"),
                ("act", "relu"),
                ("Batch Size", "8"),
                ("sparsity", "0.5"),
                ("G", "12"),
                ("bs", "4"),
                ("a_t", "true"),
                ("opB", "T"),
                ("TA", "T"),
            ]
        ),
    ],
)
def test_a_row_that_is_not_read_is_skipped_with_the_reason(skipped, name, text, reason):
    assert reason in skipped(text, name=name).reason


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("name", "#1"),
        ("#", "1"),
        ("", "0"),
        ("Time (us)", "#N/A"),
        ("TFLOPS", "312"),
        ("layer", "7"),
        ("type", "attention"),
        ("asked by", "Ada"),
        ("weight", "0.25"),
        ("tokens", "32"),
        ("hidden", "4096"),
        ("quantised", "False"),
        ("instance", "3"),
    ],
)
def test_labels_and_measurements_are_noted_once(check, column, cell):
    text = f"{column},m,n,k,dtype\n" + f"{cell},32,96,64,f32\n" * 2
    check(text, f"{GEMM} count=2", notes=[f"ignored the column {column!r}"])


def test_dtype_is_for_rows_that_name_no_known_type(check):
    text = "m,n,k,dtype\n1,2,3,\n4,5,6,f16\n7,8,9,mixed\ngemm m=2 n=2 k=2"
    meanings = "gemm m=1 n=2 k=3 dtype=bf16", "gemm m=4 n=5 k=6 dtype=f16", "gemm m=7 n=8 k=9 dtype=bf16"
    check(text, *meanings, "gemm m=2 n=2 k=2", dtype="bfloat16", notes=["'mixed' as bf16"])
    with pytest.raises(tilewright.ArgumentError, match="unknown data type"):
        check(text, dtype="bf61")


BLOCKS = "layout=rcr scale_b=block scale_b_strides=0x1x3"


@pytest.mark.parametrize(
    ("name", "text", "keys", "notes"),
    [
        ("a8w8_blockscale_untuned_gemm.csv", "M,N,K\n8,256,384", f"dtype=f8e4m3 {BLOCKS}", ["--dtype"]),
        ("a8w8_blockscale_tuned_gemm.csv", "cu_num,M,N,K\n80,8,256,384", f"dtype=f8e4m3fnuz {BLOCKS}", []),
        ("x.csv", "gfx,cu_num,M,N,K,kernelName\ngfx950,80,8,256,384,a8w8_blockscale_1", f"dtype=f8e4m3 {BLOCKS}", []),
        (
            "a8w8_blockscale_bpreshuffle_tuned_gemm.csv",
            "gfx,M,N,K\ngfx942,8,256,384",
            "dtype=f8e4m3fnuz weight=fp8 group=128",
            ["repacked"],
        ),
    ],
)
def test_aiters_block_scales_have_the_fp8_of_their_gpu(check, name, text, keys, notes):
    check(text, f"gemm m=8 n=256 k=384 scale_a=block {keys}", name=name, notes=[*notes, "bf16 is assumed"])
