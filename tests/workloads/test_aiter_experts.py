"""AITER's fmoe tables."""

import pytest

from tilewright.ops.experts.problem import GPT_OSS_GATE

SIZES = "token,model_dim,inter_dim,expert,topk"
UNTUNED = f"{SIZES},act_type,dtype,q_dtype_a,q_dtype_w,q_type,use_g1u1,doweight_stage1"
TIMES = "block_m,ksplit,us1,kernelName1,err1,us2,kernelName2,err2,us,run_1stage,tflops,bw,_tag"
LAYER = "experts tokens=4 experts=8 top=2 hidden=64 intermediate=32 dtype=bf16"


def row(activation="Silu", stored="bfloat16", scheme="No", flags="1,0"):
    types = f"torch.bfloat16,torch.{stored},torch.{stored}"
    return f"4,64,32,8,2,ActivationType.{activation},{types},QuantType.{scheme},{flags}"


@pytest.mark.parametrize(
    ("text", "meaning", "notes"),
    [
        (f"{UNTUNED}\n{row()}", LAYER, ()),
        (f"gfx,cu_num,{UNTUNED},{TIMES}\ngfx942,304,{row()},32,0,1.5,a,0.0%,2.5,b,0.3%,4.0,0,1.0,2.0,", LAYER, ()),
        (f"{UNTUNED}\n{row('Gelu', flags='True,False')}", f"{LAYER} epilogue=gelu(gate)*up", ()),
        (f"{UNTUNED}\n{row('Gelu', flags='0,1')}", f"{LAYER} epilogue=gelu(acc)", ["doweight_stage1"]),
        (
            f"{UNTUNED}\n{row('Swiglu')}",
            f'{LAYER} layout=rr epilogue="{GPT_OSS_GATE}" operands=limit:scalar:7,alpha:scalar:1.702 gating=pairs',
            ["gpt-oss"],
        ),
        (f"{SIZES},hidden_pad,intermediate_pad\n4,96,48,8,2,32,16", LAYER, ["bf16 is assumed"]),
    ],
)
def test_a_row_is_a_layer_of_experts(check, text, meaning, notes):
    check(text, meaning, notes=notes)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"{UNTUNED}\n{row(stored='float8_e4m3fnuz', scheme='per_256x128')}", "per_256x128"),
        (f"{UNTUNED}\n{row(stored='uint8', scheme='per_1x32')}", "q_dtype_w uint8"),
        (f"{UNTUNED}\n{row(stored='int8')}", "quantised"),
        (f"{UNTUNED}\n{row('Mish')}", "'mish'"),
        ("token,model_dim,inter_dim,expert\n4,64,32,8", "has no topk"),
    ],
)
def test_a_row_that_cannot_be_read_says_why(skipped, text, reason):
    assert reason in skipped(text).reason


@pytest.mark.parametrize(
    ("of_x", "stored", "scheme", "keys"),
    [
        ("float8_e4m3fnuz", "float8_e4m3fnuz", "per_1x128", "weight=fp8 group=128"),
        ("float8_e4m3fn", "int4", "per_Token", "weight=u4"),
        ("int8", "int8", "per_Tensor", "weight=int8"),
        ("bfloat16", "float4_e2m1fn_x2", "per_1x32", "weight=mxfp4 group=32"),
        ("bfloat16", "bfloat16", "per_Token", ""),
    ],
)
def test_a_quantised_row_keeps_its_weights_codes(check, of_x, stored, scheme, keys):
    text = f"{UNTUNED}\n4,512,256,8,2,Silu,torch.bfloat16,torch.{of_x},torch.{stored},QuantType.{scheme},1,0"
    layer = f"experts tokens=4 experts=8 top=2 hidden=512 intermediate=256 dtype=bf16 {keys}"
    check(text, layer, notes=["stay bf16"] * (of_x != "bfloat16"))
