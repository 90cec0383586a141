"""A user's own target files."""

import re
from pathlib import Path

import numpy as np
import pytest

import tilewright_codegen
from tilewright_codegen import targets
from tilewright_codegen.compile import compile_source
from tilewright_codegen.targets import TargetFileError, all_targets, find_target, read_target

DATA = Path(targets.__file__).with_name("data")
FILE = """\
base = "gfx1102"
model = "Radeon 780M"
units = 6

[peak]
f16 = 17e12
"""
SPEC = "{version: 1, op: gemm, kernel: block_mma, targets: rdna, dtypes: f16, tiles: [{m: 32, n: 32, k: 32}]}"


@pytest.fixture
def add(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGETS", str(tmp_path))

    def write(**files):
        for name, content in files.items():
            (tmp_path / f"{name}.toml").write_bytes(content.encode() if isinstance(content, str) else content)

    return write


def test_the_shipped_files_pass_the_checks_that_a_users_must():
    assert tuple(map(read_target, sorted(DATA.glob("*.toml"), key=lambda path: path.stem))) == all_targets()


def test_one_file_adds_a_gpu_that_the_shipped_specs_build_for(add):
    add(gfx1103=FILE)
    target = find_target("gfx1103")
    assert (target.units, target.peak["f16"], target.peak["f32"]) == (6, 17e12, find_target("gfx1102").peak["f32"])
    assert (target.bases, target.devices, target.aliases) == (("gfx1102", "gfx1100"), ("gfx1103",), ())
    counts = tilewright_codegen.check(targets="gfx1103,gfx1102").counts
    assert counts["gfx1103"] == counts["gfx1102"] > 290


def test_its_kernels_compile_for_it_and_are_right(add, tmp_path):
    add(gfx1103=FILE)
    (tmp_path / "spec.yaml").write_text(SPEC)
    lib = tilewright_codegen.emulate(
        tilewright_codegen.build(tmp_path / "spec.yaml", tmp_path / "lib", targets="gfx1103")
    )
    assert b"amdhsa--gfx1103" in lib.manifest.read(lib.instances()[0].binary)
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 64, 64)).astype(np.float16)
    np.testing.assert_array_equal(lib.gemm(a, b), a @ b)


def test_a_change_to_the_file_is_a_reason_to_rebuild(tmp_path, monkeypatch):
    (tmp_path / "spec.yaml").write_text(SPEC)
    for units in (6, 8):
        (tmp_path / str(units)).mkdir()
        (tmp_path / str(units) / "gfx1103.toml").write_text(FILE.replace("= 6", f"= {units}"))
        monkeypatch.setenv("TILEWRIGHT_TARGETS", str(tmp_path / str(units)))
        folder = tilewright_codegen.build(tmp_path / "spec.yaml", tmp_path / "lib", targets="gfx1103")
        assert tilewright_codegen.emulate(folder).manifest.targets["gfx1103"].units == units


def test_a_copy_of_a_shipped_file_joins_its_groups_and_takes_no_product_from_it(add):
    add(gfx1031=(DATA / "gfx1030.toml").read_text(), gfx1000=(DATA / "gfx1030.toml").read_text())
    assert (find_target("gfx1031").groups, find_target("gfx1031").devices) == (("rdna", "amd"), ("gfx1031",))
    assert find_target("rx6800").name == "gfx1030"


def test_a_file_may_stand_for_a_product_or_replace_a_shipped_one(add):
    add(laptop='base = "gfx1151"\nunits = 4', gfx1151='base = "gfx1151"\nl3_bytes = 1')
    assert (find_target("8060s").l3_bytes, find_target("gfx1151").bases) == (1, ("gfx1100",))
    assert (find_target("laptop").l3_bytes, find_target("laptop").devices) == (1, ("gfx1151",))
    assert b"gfx1151" in compile_source('extern "C" __attribute__((global)) void f() {}', "laptop").data


def test_further_tables_are_inherited_key_by_key(add):
    add(a='base = "sm_80"\n[mine.tiles]\nload = 1.5\nstore = 2', b='base = "a"\n[mine.tiles]\nstore = 3')
    assert find_target("a").tables["mine"] == {"tiles": {"load": 1.5, "store": 2}}
    assert find_target("b").tables["mine"] == {"tiles": {"load": 1.5, "store": 3}}


@pytest.mark.parametrize("saved", ["\ufeff" + FILE, FILE.replace("\n", "\r\n"), FILE.replace("gfx", "GFX")])
def test_a_file_reads_the_same_however_it_is_saved(add, tmp_path, saved):
    add(GFX1103=saved, **{"._gfx1103": b"\0\5\26"})
    (tmp_path / "clean").mkdir()
    (tmp_path / "clean/gfx1103.toml").write_text(FILE)
    assert find_target("gfx1103") == read_target(tmp_path / "clean/gfx1103.toml")


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("units", "unit", 3, "Did you mean units?"),
        ("= 6", '= "6"', 3, "needs a whole number"),
        ("= 6", "= 0", 3, "units is 0"),
        ("= 6", "= true", 3, "needs a whole number"),
        ('"gfx1102"', "gfx1102", 1, "text in quotes"),
        ('"Radeon 780M"', "\u201cRadeon\u201d", 2, "Line 2 has the character '\\u201c'"),
        ("gfx1102", "gfx1104", 1, "the base 'gfx1104' is no target"),
        ('base = "gfx1102"', "", 1, "it lacks kind, bandwidth, l2_bytes"),
        ("units = 6", 'kind = "cuda"', 3, "that of its base gfx1102 is hip"),
        ("units = 6", 'kind = "rocm"', 3, '"cuda" or "hip"'),
        ("units = 6", "wave_size = 48", 3, "must be 32 or 64"),
        ("units = 6", "shared_bytes = 64", 3, "must be from 16,384"),
        ("units = 6", "bandwidth = nan", 3, "a number above 0"),
        ("units = 6", 'atoms = "wmma"', 3, "a list of names"),
        ("units = 6", 'atoms = ["mfma_f32_16x16x4f32"]', 3, "no atom of this vendor for waves of 32"),
        ("units = 6", 'flags = ["--offload-arch=gfx1102"]', 3, "whose code gfx1103 cannot load"),
        ("[peak]", "[peaks]", 5, "Did you mean peak?"),
        ("f16", "fp16", 6, "Did you mean f16?"),
        ("17e12", "-1", 6, "operations a second"),
        ("f16 = 17e12", "l2_bytes = 1024", 6, "Move it above"),
        ("units = 6", "x = " + "[" * 5000, 1, "not TOML"),
        ("units = 6", "#" * 300_000, 1, "at most 262,144 bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_has_its_line_and_its_remedy(add, old, new, line, words):
    add(gfx1103=FILE.replace(old, new))
    with pytest.raises(TargetFileError, match=rf"gfx1103\.toml:{line}: .*{re.escape(words)}"):
        all_targets()


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"gfx1103": FILE.encode("utf-16")}, "Save the file as UTF-8"),
        ({"gfx1103 (1)": FILE}, "Rename the file"),
        ({"amd": FILE}, "already stands for other targets"),
        ({"gfx1103": FILE, "GFX1103": FILE}, "keep one"),
        ({"a": 'base = "b"', "b": 'base = "a"'}, "go round in a circle"),
    ],
)
def test_a_folder_that_cannot_be_used(add, run_cli, files, words):
    add(**files)
    result = run_cli("check")
    assert (result.returncode, result.stderr.count(words)) == (2, 1)


def test_a_missing_folder_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGETS", str(tmp_path / "absent"))
    with pytest.raises(TargetFileError, match=r"TILEWRIGHT_TARGETS.*absent"):
        all_targets()
