"""The data files, and their occupancy rule against AMD's compiler."""

import pickle
import re
from pathlib import Path

import pytest

import tilewright
from tilewright_codegen.compile import compile_source
from tilewright_codegen.targets import advice_for, all_targets, find_target, target_groups


def test_targets_are_found_by_name_and_alias_and_survive_pickling():
    assert len(set(all_targets())) == len(all_targets()) >= 11
    for target in all_targets():
        assert {find_target(name) for name in (target.name, target.name.upper(), *target.aliases)} == {target}
        assert pickle.loads(pickle.dumps(target)) == target
    assert find_target("sm_90").name == "sm_90a"


def test_an_unknown_target_names_the_nearest():
    with pytest.raises(tilewright.Error, match=r"unknown target 'gfx941'.*Did you mean gfx942"):
        find_target("gfx941")
    with pytest.raises(tilewright.Error, match=r"Did you mean gfx1102.*TILEWRIGHT_TARGETS"):
        find_target("gfx1103")
    with pytest.raises(tilewright.Error, match="Did you mean mi300x"):
        find_target("mj300x")


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("MI300X", "gfx942"),
        ("h100", "sm_90a"),
        ("RTX 4090", "sm_89"),
        ("rx-7900-xtx", "gfx1100"),
        ("sm86", "sm_86"),
        ("sm_87", "sm_80"),
        ("sm_121", "sm_120"),
    ],
)
def test_a_product_or_a_devices_architecture_names_its_target(name, target):
    assert find_target(name).name == target


def test_the_groups():
    assert {group: " ".join(each.name for each in members) for group, members in target_groups().items()} == {
        "cdna": "gfx908 gfx90a gfx942 gfx950",
        "rdna": "gfx1030 gfx1100 gfx1101 gfx1102 gfx1150 gfx1151 gfx1200 gfx1201",
        "amd": " ".join(each.name for each in all_targets() if each.name.startswith("gfx")),
        "nvidia": "sm_100 sm_120 sm_75 sm_80 sm_86 sm_89 sm_90a",
    }


@pytest.mark.parametrize(
    ("architecture", "nearest", "is_relative"),
    [
        ("gfx1031", "gfx1030", True),
        ("gfx1103", "gfx1102", True),
        ("gfx1152", "gfx1150", True),
        ("gfx90c", "gfx906", True),
        ("sm_110", "sm_100", True),
        ("gfx1010", "gfx1030", False),
        ("sm_70", "sm_75", False),
    ],
)
def test_a_gpu_with_no_target_is_told_the_nearest_file(architecture, nearest, is_relative):
    advice = advice_for(architecture)
    assert Path(re.search(rf"/\S*/{nearest}\.toml", advice)[0]).is_file()
    assert ("may differ" not in advice) == is_relative


def test_a_target_may_be_named_as_rocm_prints_it():
    assert find_target("gfx942:sramecc+:xnack-").name == "gfx942"


def test_each_target_has_at_most_its_own_fp8():
    formats = {target.name: dtype for target in all_targets() for dtype in target.dtypes if dtype.startswith("f8")}
    assert formats == {"gfx942": "f8e4m3fnuz"} | dict.fromkeys(
        ["gfx950", "gfx1200", "gfx1201", "sm_89", "sm_90a", "sm_100", "sm_120"], "f8e4m3"
    )


@pytest.mark.parametrize("target", [each for each in all_targets() if each.kind == "hip"], ids=lambda each: each.name)
def test_occupancy_is_the_compilers(target):
    points = [(8, 4), (70, 4), (100, 4), (130, 4), (250, 4), (8, 20_000), (8, target.shared_bytes)]
    source = "".join(
        f"""extern "C" __attribute__((global, amdgpu_flat_work_group_size(256, 256))) void k{index}(char* out) {{
            __attribute__((shared)) volatile char shared[{shared}];
            asm volatile("" ::: "v{registers - 1}");
            *out = shared[*out];
        }}"""
        for index, (registers, shared) in enumerate(points)
    )
    theirs = [int(waves) for waves in re.findall(r"; Occupancy: (\d+)", compile_source(source, target).assembly)]
    waves_on_a_simd = 256 // target.wave_size // target.simds
    assert [target.resident_blocks(256, *point) for point in points] == [waves // waves_on_a_simd for waves in theirs]
