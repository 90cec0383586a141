"""A linked library's calls on the CPU."""

import os
import subprocess

import pytest

import tilewright
from tilewright_codegen.measure.verification.guarded import GuardedCheck

FORMULA = 'epilogue="where(0 < gate <= 16, -up, s) * 0.5 + out" operands=s:scalar:3,out:'


@pytest.mark.parametrize(
    "line",
    [
        "gemm m=200 n=131 k=77 bias=1 alpha=2 beta=-1 activation=relu",
        "gemm m=33 n=20 k=9 batch=3 layout=ccc inca=-2 incc=3 stride_b=0 align=4",
        "gemm m=5 n=7 k=0 beta=2",
        "gemm m=3 n=48 k=100 weight=u4 group=32 zeros=1 act_order=1 parts=32x16",
        "quantize m=21 k=300 scales_strides=1x21 align=4",
        "grouped_gemm m=21 n=20 k=64 groups=5 weight=u4 bias=1",
        "experts tokens=5 experts=4 top=2 hidden=64 intermediate=32 weight=u4 group=32 ids_dtype=i64 down_bias=1",
        f"gemm m=40 n=66 k=19 parts=30x30x6 {FORMULA}column",
        'conv n=2 c=6 k=10 groups=2 image=9x7 filter=3x2 pad=1 stride=2 bias=1 epilogue="relu(r+acc)" operands=r:full',
    ],
)
def test_plans_are_right(cpu_folder, link_once, c_plan, line):
    plan = c_plan(tilewright.load(cpu_folder), link_once(cpu_folder), line)
    assert GuardedCheck(plan.problem)(plan, repeats=2).fault is None


def run(*command, **variables):
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    return result.stderr


def test_a_program_calls_from_threads_is_refused_clearly_and_logs_its_problems(
    cpu_folder, link_once, compile_program, tmp_path
):
    program = compile_program("calls.c", link_once(cpu_folder), static=True)
    assert run(program) == ""
    (tmp_path / "log").write_text("gemm m=1 n=1 k=1")
    run(program, TILEWRIGHT_LOG=str(tmp_path / "log"))
    logged = {str(tilewright.parse_problem(line)) for line in {*(tmp_path / "log").read_text().splitlines()} if line}
    assert "gemm m=1 n=1 k=1 dtype=f32 layout=rrr" in logged
    wanted = "gemm m=200 n=130 k=70 layout=rcr ldc=131 align_a=4 alpha=-1 beta=2 bias=1 activation=relu"
    assert str(tilewright.parse_problem(wanted)) in logged
    assert any("operands=s:scalar:19,bias:full" in line for line in logged)
    (tmp_path / "spec.yaml").write_text("version: 1\n")
    run(program, TILEWRIGHT_LOG=str(tmp_path / "spec.yaml"))
    assert (tmp_path / "spec.yaml").read_text() == "version: 1\n"


@pytest.mark.parametrize("sanitizers", ["thread", "address,undefined"])
def test_the_calls_pass_the_sanitizers(cpu_folder, link_once, compile_program, script, gcc, sanitizers):
    flags = script("c_fuzz")["sanitizer_flags"](sanitizers)
    program = compile_program("calls.c", link_once(cpu_folder, cc=" ".join([gcc, *flags])), *flags, static=True)
    assert run(*script("c_fuzz")["without_random_addresses"](program)) == ""


def test_mangled_lines_do_no_harm(cpu_folder, link_once, script, gcc, tmp_path):
    fuzz = script("c_fuzz")
    linked = link_once(cpu_folder, cc=" ".join([gcc, *fuzz["sanitizer_flags"]("address,undefined")]))
    planned, invalid, unserved = fuzz["fuzz"](cpu_folder, linked, tmp_path, rounds=5000)
    assert min(planned, invalid, unserved) > 20
