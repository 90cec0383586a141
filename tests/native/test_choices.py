"""C chooses as Python does. benchmarks/c_choices.py compares far more problems, on whole targets."""

import random

import pytest

import tilewright
import tilewright_codegen
from tilewright.select.tuning import Record, append_record
from tilewright_codegen.targets import all_targets

SPECS = {
    "cpu-avx2": ["grouped_gemm/cpu.yaml", "experts/cpu.yaml", "gemm/weights.yaml"],
    "gfx942": ["conv/direct3x3.yaml", "conv/gpu_general.yaml"],
    "gfx1201": ["gemm/block_scales.yaml", "grouped_gemm/block_scales.yaml", "quantize"],
    "sm_90a": ["gemm/hopper.yaml"],
}


def tuning_file(lib, path, cases):
    """Records of any instance that applies, some with launch parameters, and some for another device."""
    rng = random.Random(0)
    for line, options, _ in cases:
        try:
            choice = rng.choice(lib.choices(line, options["target"]))
        except (tilewright.Error, IndexError):
            continue
        parameters = {name: rng.choice(values) for name, values in lib.launch_parameters(choice.instance).items()}
        device = rng.choice([choice.query.hardware.device or "some GPU", "another"])
        append_record(path, Record(device, choice.query.problem, choice.instance.name, parameters))
    return path


@pytest.mark.parametrize("target", SPECS)
def test_random_problems_get_the_same_launches_or_the_same_refusal(target, root, script, tmp_path):
    choices, specs = script("c_choices"), [root / "instance_specs" / name for name in SPECS[target]]
    lib = tilewright.load(folder := tilewright_codegen.generate(specs, tmp_path / "lib", targets=target).folder)
    db = tuning_file(lib, tmp_path / "tuned.jsonl", choices["random_cases"](lib, 20, seed=1))
    tilewright_codegen.link(folder, "kernels", tmp_path, db=db, binaries=False)
    lib.use_tuning(db)
    outcomes, differences = choices["compare"](lib, choices["Linked"](tmp_path, "kernels"), 250)
    assert differences == []
    assert outcomes.keys() >= {"model", "invalid", "unserved", "override"}
    assert outcomes["tuned"] + outcomes["shipped"] > 0


def test_a_released_library_of_several_targets_is_read_alike(root, script, link_once):
    choices, folder = script("c_choices"), root / "tests/compatibility/version1/library"
    lib, linked = tilewright.load(folder), choices["Linked"](link_once(folder), "kernels")
    assert choices["compare"](lib, linked, 150)[1] == []
    for target in (None, "", "cpu", "native", "SM_90", "gfx90a:xnack-", "gfx942", "cpu-neon"):
        for line in ("gemm m=64 n=64 k=64", "gemm m=64 n=64 k=64 dtype=f16"):
            assert linked.choose(line, target) == choices["chosen_by_python"](lib, line, target), target


def test_c_and_python_pick_the_same_cpu_target(script, tmp_path):
    spec = "{version: 1, op: gemm, kernel: cpu_packed, targets: cpu, dtypes: f32, tiles: [{m: 64, n: 64, k: 64}]}"
    (tmp_path / "spec.yaml").write_text(spec)
    choices, targets = script("c_choices"), [each.name for each in all_targets() if not each.is_gpu]
    folder = tilewright_codegen.generate(tmp_path / "spec.yaml", tmp_path / "lib", targets=targets).folder
    tilewright_codegen.link(folder, "kernels", tmp_path, binaries=False)
    lib, line = tilewright.load(folder), "gemm m=64 n=64 k=64"
    assert lib.select(line).target == tilewright.devices.native_targets()[0]
    assert choices["Linked"](tmp_path, "kernels").choose(line, None) == choices["chosen_by_python"](lib, line, None)


@pytest.mark.parametrize(
    "rest",
    [
        "",
        "M = 8, n='8'; K=+1_0 # m=9",
        "m=8\N{NO-BREAK SPACE}n=8\tk=8 count=3 dtype=torch.Float_32 bias=YES\r\n",
        "m=8 n=8 k=8 parts=4\N{MULTIPLICATION SIGN}4 alpha=.5e1 beta=-0",
        "m=8 n=8 k=8 epilogue=\N{LEFT DOUBLE QUOTATION MARK}+relu( acc, )\N{RIGHT DOUBLE QUOTATION MARK}",
        'm=8 n=8 k=8 epilogue="(where(0.0<gate<=1_6.,-(up),v)*5e-1)+w" operands="w:row, v:scalar:-inf,"',
        "m=8 n=8 k=8 operands=w:row, v:scalar, epilogue=\u2018where(0 < gate <= 16, -up, v) * .5 + w\u2019",
        'm=8 n=8 k=8 epilogue="where((0<gate)<=16,-up,v)*.5+w" operands=w:row,v:scalar',
        'm=8 n=8 k=8 epilogue="where(0<gate<=016,-up,v)*.5+w" operands=w:row,v:scalar',
        *(f"m=8 n=8 k=8 epilogue={'-' * depth}acc" for depth in (32, 33)),
        *(f"m=8 n=8 k=8 epilogue={'(' * depth}acc{')' * depth}" for depth in (32, 33)),
        *(f"m=8 n=8 k=8 epilogue=acc{'+1' * depth}" for depth in (32, 33, 600)),
        *(f"m=8 n=8 k=8 {each}" for each in ("m=8", "count=0", "alpha=1e39", "alpha=0x1", "align=3", "#" * 4096)),
        *(f"m=3 n=3 k=1 incc={inc} ldc={ld}" for inc, ld in ((2, 3), (2, 4), (3, 2), (4, -6), (0, 9))),
        f"m={2**48} n=1 k=1",
        f"m={2**48} n=2 k=1",
        f"m={10**30} n=0 k=0",
    ],
    ids=lambda rest: ascii(rest)[:60],
)
def test_lines_as_people_type_them(cpu_folder, link_once, script, rest):
    choices, line = script("c_choices"), f"GEMM {rest}"
    wanted = choices["chosen_by_python"](tilewright.load(cpu_folder), line)
    assert choices["Linked"](link_once(cpu_folder), "kernels").choose(line) == wanted
