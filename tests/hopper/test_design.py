"""Which tiles the family builds, and that they compile to the instructions that they are meant to use."""

import pytest

from tilewright import parse_problem
from tilewright_codegen.blueprint import derive
from tilewright_codegen.compile import compile_source
from tilewright_codegen.contract import Impossible, Request
from tilewright_codegen.targets import find_target

SM_90A = find_target("sm_90a")
RESIDUAL, GATE = 'epilogue="acc + skip" operands=skip:full', 'epilogue="silu(gate) * up"'


def blueprint(types="f16", layout="rcr", *, direction="forward", specialization=None, target=SM_90A, form=None, **tile):
    dtype, _, out_dtype = types.replace("tf32", "f32").partition(">")
    op = "gemm" if len(layout) == 3 else "conv"
    specialization = specialization or {"gemm": "mnk_padding", "conv": "default"}[op]
    tile = {"m": 128, "n": 128, "k": 64} | tile
    form = form and parse_problem(f"gemm m=2 n=2 k=2 dtype=f16 {form}").form
    kind = target, op, "hopper", dtype, out_dtype or dtype, layout, specialization
    precision, weight = "tf32" if "tf32" in types else "ieee", tile.pop("weight", "")
    repack = "limbs" in tile
    return derive(Request(*kind, tile, direction, form=form, precision=precision, weight=weight, repack=repack))


@pytest.mark.parametrize(
    ("tile", "expected"),
    [
        ({"n": 256}, {"swap": False, "consumers": 2, "stages": 4, "threads": 384}),
        ({"n": 112}, {"swap": False, "consumers": 2, "stages": 7, "threads": 288}),
        ({"m": 8, "n": 64}, {"swap": True, "consumers": 1, "stages": 24, "threads": 160}),
        ({"m": 64, "n": 64, "resident": 2}, {"stages": 6}),
    ],
)
def test_derived_parameters(tile, expected):
    assert blueprint(**tile).tile.items() >= expected.items()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": find_target("sm_80")}, "not for sm_80"),
        ({"types": "f32"}, "not f32. Add `precision: tf32`"),
        ({"types": "tf32", "layout": "rrr"}, "tf32 only where k is contiguous"),
        ({"types": "tf32", "layout": "nhwc", "direction": "backward_data"}, "tf32 only forward"),
        ({"types": "i8>i32", "layout": "rrr"}, "only where k is contiguous"),
        ({"types": "i8>i32", "n": 40}, "n is 40.*multiple of 16"),
        ({"types": "f8e4m3>bf16", "k": 256}, "every 128"),
        ({"m": 72, "n": 72}, "n is 72.*multiple of 64"),
        ({"n": 24, "layout": "rrr"}, "n is 24.*multiple of 16"),
        ({"k": 24}, "k is 24.*multiple of 16"),
        ({"m": 256, "n": 256}, "256 registers"),
        ({"n": 256, "stages": 5}, "281,600 bytes of shared memory"),
        ({"pingpong": True, "consumers": 1}, "two consumers"),
        ({"n": 24, "form": GATE}, "n is 24.*a gate takes half.*multiple of 16"),
        ({"layout": "nchw"}, "channels last"),
        ({"layout": "nhwc", "sliced": True}, "only backward_weight"),
        (
            {"layout": "nhwc", "specialization": "odd_c", "direction": "backward_data"},
            "only forward and backward_weight",
        ),
        ({"types": "f16>f32", "layout": "nhwc", "specialization": "odd_c", "direction": "backward_weight"}, "16-bit"),
    ],
)
def test_impossible_requests_say_why(arguments, message):
    with pytest.raises(Impossible, match=message):
        blueprint(**arguments)


def test_tiles_that_differ_only_in_stages_have_kernels_of_their_own():
    """A kernel sets up the barriers of its own stages only, so with more it would hang."""
    shallow, deep = (blueprint(m=64, n=64, stages=stages).solution().launches[0] for stages in (2, 3))
    assert shallow.source().replace(shallow.kernel.symbol, "") != deep.source().replace(deep.kernel.symbol, "")
    assert shallow.kernel.symbol != deep.kernel.symbol


@pytest.mark.parametrize(
    ("arguments", "instructions"),
    [
        ({"n": 256, "layout": "rrr"}, ["m64n256k16.f32.f16.f16", "setmaxnreg", "multicast", "st.async", "stmatrix"]),
        ({"types": "bf16", "m": 24, "n": 64}, ["m64n24k16.f32.bf16.bf16", "x2.trans"]),
        ({"types": "bf16>f32", "layout": "ccc", "pingpong": True}, ["m64n128k16"]),
        ({"layout": "crr", "m": 64, "n": 64, "sliced": True}, ["m64n64k16"]),
        ({"types": "f8e4m3>bf16", "m": 256, "k": 128}, ["m64n128k32.f32.e4m3.e4m3"]),
        ({"types": "i8>i8", "m": 8, "n": 64, "k": 128}, ["m64n8k32.s32.s8.s8"]),
        ({"types": "tf32", "n": 256, "k": 32}, ["m64n256k8.f32.tf32.tf32"]),
        ({"types": "f32", "k": 32, "limbs": True}, ["k16.f32.bf16.bf16"]),
        ({"types": "bf16", "layout": "rrr", "weight": "u4", "k": 128, "group": 128}, ["k16.f32.bf16.bf16"]),
        ({"m": 64, "n": 64, "form": RESIDUAL}, ["ldmatrix"]),
        ({"types": "f16>f8e4m3", "m": 16, "n": 64, "form": GATE}, ["cvt.rn.satfinite.e4m3x2"]),
        ({"layout": "nhwc", "specialization": "odd_c", "n": 64, "k": 32}, ["im2col"]),
        ({"layout": "nhwc", "direction": "backward_data", "m": 96}, ["im2col"]),
        ({"layout": "nhwc", "direction": "backward_weight", "n": 192}, ["im2col"]),
        ({"layout": "nhwc", "specialization": "odd_c", "direction": "backward_weight", "m": 64, "n": 224}, ["im2col"]),
    ],
)
def test_kernels_compile_without_spills_or_serialized_wgmma(arguments, instructions):
    pytest.importorskip("cuda.bindings.nvrtc")
    solution = blueprint(**arguments).solution()
    binaries = [compile_source(launch.source(), SM_90A) for launch in solution.launches]
    for launch, binary in zip(solution.launches, binaries, strict=True):
        kernel = binary.kernels[launch.kernel.symbol]
        assert kernel.resources.spill_bytes == 0
        assert [size for _, size in kernel.arguments] == [argument.size for argument in launch.arguments]
    # The assembler's notes C75xx say that it had to wait after each wgmma, or ignored setmaxnreg.
    assembly = binaries[solution.main].assembly
    assert "C75" not in assembly
    assert [each for each in ["griddepcontrol.wait", *instructions] if each not in assembly] == []
