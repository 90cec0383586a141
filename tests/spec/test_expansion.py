import gzip
import re
from collections import Counter

import pytest

from tilewright_codegen import check
from tilewright_codegen.spec import SpecError
from tilewright_codegen.spec.reader import read_specs
from tilewright_codegen.targets import all_targets


@pytest.fixture
def spec(tmp_path):
    def write(*rows, **keys):
        keys = {"version": 1, "op": "gemm", "kernel": "block_mma", "targets": "gfx942", "dtypes": "f16"} | keys
        lines = [*(f"{key}: {value}" for key, value in keys.items()), "tiles:", *(f"- {{{row}}}" for row in rows)]
        (tmp_path / "spec.yaml").write_text("\n".join(lines))
        return tmp_path / "spec.yaml"

    return write


def test_a_name_holds_what_the_spec_gave_and_nothing_derived(spec):
    rows = "m: 128, n: 64, k: 32", "vector: 8, threads: 256, k: 32, n: 128, m: 256, repack: true"
    instances = check(spec(*rows, targets="sm_90", dtypes="{in: int8, out: i8}", layouts="rcc")).instances
    assert list(instances) == [
        "sm_90a.gemm.block_mma.i8_to_i8.rcc.default.128x64x32",
        "sm_90a.gemm.block_mma.i8_to_i8.rcc.default.256x128x32.threads=256.vector=8.repack",
    ]
    derived = next(iter(instances.values())).tile
    assert (derived["m"], derived["n"], derived["threads"] % 32) == (128, 64, 0)


def test_a_row_overrides_the_specs_repack(spec):
    instances = check(spec("m: 64, n: 64, k: 32", "m: 32, n: 64, k: 32, repack: false", repack="true")).instances
    assert {each.tile["m"]: each.request.repack for each in instances.values()} == {64: True, 32: False}


def test_impossible_combinations_are_counted_by_reason(spec):
    expansion = check(spec("m: 128, n: 128, k: [32, 512]", targets="[gfx942, cpu-avx2]", dtypes="[f16, f8e4m3]"))
    assert expansion.counts == {"gfx942": 1}
    assert expansion.dropped["gfx942"] == {"the target lacks the type": 2, "too much shared memory": 1}
    assert expansion.dropped["cpu-avx2"].total() == 4


def test_a_row_with_no_instance_gives_the_numbers_and_the_nearest_value(spec):
    with pytest.raises(SpecError) as caught:
        check(spec("m: 64, n: 64, k: 32", "m: 256, n: 256, k: 128"))
    assert re.search(r"spec\.yaml:8: .*131,072 bytes.*65,536\. k: 64 works\.$", str(caught.value))


@pytest.mark.parametrize(
    "tile",
    [
        {"m": 100, "n": 128, "k": 32},
        {"m": 100, "n": 70, "k": 30},
        {"m": 128, "n": 128, "k": 32, "threads": 200},
        {"m": 128, "n": 128, "k": 32, "atom": "8x8x8"},
        {"m": 128, "n": 128, "k": 32, "stages": 8},
    ],
)
@pytest.mark.parametrize("layout", ["rrr", "rcc"])
def test_the_remedy_works(spec, tile, layout):
    def row():
        return ", ".join(f"{key}: {value}" for key, value in tile.items())

    with pytest.raises(SpecError) as caught:
        check(spec(row(), layouts=layout))
    remedy = re.search(r"\. ([^.]*) works\.$", str(caught.value))[1]
    tile = tile | dict(change.split(": ") for change in remedy.split(", "))
    assert len(check(spec(row(), layouts=layout)).instances) == 1


def test_a_row_that_suits_only_a_target_not_asked_for_is_no_error(spec):
    path = spec("m: 64, n: 64, k: 32", "m: 128, n: 128, k: 64, stages: 4", targets="[gfx942, sm_90a]")
    assert check(path).counts == {"gfx942": 1, "sm_90a": 2}
    assert check(path, targets="gfx942").counts == {"gfx942": 1}


def test_cpu_is_this_machines_best_or_the_one_asked_for(spec):
    path = spec("m: 96, n: 256, k: 256", kernel="cpu_packed", targets="cpu")
    assert len(check(path).counts) == 1
    assert check(path, targets=["cpu-neon", "cpu-avx512", "gfx942"]).counts == {"cpu-neon": 1, "cpu-avx512": 1}


def test_a_group_stands_for_its_members_and_not_takes_some_out(spec):
    def targets(names, asked=None):
        return set(check(spec("m: 64, n: 64, k: 32", targets=names), asked).counts)

    cdna, rdna, amd = targets("cdna"), targets("RDNA"), targets("amd")
    assert {"gfx90a", "gfx942", "gfx950"} <= cdna
    assert all(name.startswith("gfx1") for name in rdna)
    assert amd == {name for name in targets("all") if name.startswith("gfx")} == {"gfx906", *cdna, *rdna}
    assert targets("[amd, not rdna, not gfx906]") == targets("all", "cdna") == cdna
    assert targets("[all, not amd]") == targets("nvidia") >= {"sm_80", "sm_90a"}
    assert targets("[cdna, not gfx942]", "gfx942,gfx950") == {"gfx950"}


def test_a_spec_for_a_base_serves_its_heirs_when_they_are_asked_for(spec):
    path = spec("m: 64, n: 64, k: 32", targets="sm_80")
    assert list(check(path).counts) == ["sm_80"]
    assert set(check(path, "nvidia").counts) == {"sm_80", "sm_86", "sm_89", "sm_100", "sm_120"}


def test_new_targets_put_no_spec_for_all_past_the_limit(spec):
    """The release had 11 targets, and took this spec's 99,000 combinations."""
    row = f"m: {list(range(1, 101))}, n: {list(range(1, 91))}, k: 32"
    assert len(read_specs([spec(row, targets="all")], [])) == 1
    with pytest.raises(SpecError, match="198,000 instances"):
        read_specs([spec(row, row, targets="all")], [])


@pytest.fixture(scope="module")
def shipped():
    return check(targets="all").instances


def test_the_shipped_specs_still_give_each_released_name(root, shipped):
    released = gzip.decompress((root / "tests/compatibility/version1_shipped_names.txt.gz").read_bytes()).split()
    assert len(released) == 3177
    assert not {name.decode() for name in released} - shipped.keys()


def test_a_target_has_each_shipped_instance_of_its_bases(shipped):
    for target in all_targets():
        inherited = (name.partition(".") for name in shipped)
        assert not {f"{target.name}.{rest}" for owner, _, rest in inherited if owner in target.bases} - shipped.keys()


def test_the_largest_shipped_library_keeps_to_its_budget_of_kernels(shipped):
    ((largest, _),) = Counter(each.request.target.name for each in shipped.values()).most_common(1)
    solutions = (each.solution() for each in shipped.values() if each.request.target.name == largest)
    assert len({launch.kernel.symbol for solution in solutions for launch in solution.launches}) <= 900


def test_the_shipped_specs_give_each_target_a_fallback_for_each_type(shipped):
    requests = [each.request for each in shipped.values()]
    for target in all_targets():
        own = [request for request in requests if request.target.name == target.name]
        assert {each.dtype for each in own if each.op == "gemm" and each.repack} == set(target.dtypes), target.name
