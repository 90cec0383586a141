import subprocess
import sys
import warnings
import zipfile
from importlib import metadata

import numpy as np
import pytest

import tilewright
from tilewright_codegen import generate, pack

SPEC = """{version: 1, op: gemm, kernel: cpu_packed, targets: cpu, dtypes: f32, specializations: mnk_padding,
           tiles: [{m: 96, n: 256, k: 256}]}"""
PROGRAM = """if True:
    import sys
    sys.path.append(sys.argv[1])
    import numpy, my_kernels
    library = my_kernels.load()
    a = numpy.arange(12, dtype="f").reshape(3, 4)
    assert (library.gemm(a, a.T.copy()) == a @ a.T).all()
    try:
        library.gemm(a, a)
    except my_kernels.Error:
        print(*library.instances())
"""


@pytest.mark.filterwarnings("ignore:this wheel needs")
def test_a_wheel_computes_with_only_its_requirements_and_writes_nothing(build_folder, tmp_path):
    wheel, site = pack(build_folder(SPEC), "my-kernels", tmp_path, version="2.0.1"), tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--target", site, wheel]
    subprocess.run(pip, check=True)
    (installed,) = metadata.distributions(path=[str(site)])
    assert (installed.version, installed.requires) == ("2.0.1", ["numpy>=2.0", "ml_dtypes>=0.5"])
    for requirement in map(metadata.distribution, ("numpy", "ml_dtypes")):
        for top in {file.parts[0] for file in requirement.files} - {".."}:
            (site / top).symlink_to(requirement.locate_file(top))

    before = {path: path.stat().st_mtime_ns for path in (site / "my_kernels").rglob("*")}
    isolated = [sys.executable, "-I", "-S", "-c", PROGRAM, site]
    result = subprocess.run(isolated, env={}, check=True, stdout=subprocess.PIPE, text=True)
    assert result.stdout.split() == [instance.name for instance in tilewright.load(build_folder(SPEC)).instances()]
    assert {path: path.stat().st_mtime_ns for path in (site / "my_kernels").rglob("*")} == before


def test_a_wheel_for_later_cpus_says_what_it_needs(build_folder, tmp_path, monkeypatch):
    with pytest.warns(tilewright.TilewrightWarning, match=r"needs .* AVX-512 and VNNI.*`--target cpu-avx2,cpu-avx512-"):
        wheel = pack(folder := build_folder(SPEC, "cpu-avx512-vnni"), "later", tmp_path)
    with zipfile.ZipFile(wheel) as archive:
        assert b"need an x86-64 CPU with AVX-512 and VNNI" in archive.read("later-1.0.dist-info/METADATA")
    monkeypatch.setattr(tilewright.devices.device_at(tilewright.devices.HOST), "targets", ("cpu-avx2",))
    with pytest.raises(tilewright.UnservedError, match=r"needs an x86-64 CPU with AVX-512 and VNNI.*--target cpu-avx2"):
        tilewright.load(folder).gemm(np.ones((2, 2), "f"), np.ones((2, 2), "f"))

    with warnings.catch_warnings(action="error"):
        pack(both := build_folder(SPEC, "cpu-avx2,cpu-avx512-vnni"), "both", tmp_path)
    assert tilewright.load(both).select("gemm m=2 n=2 k=2").target == "cpu-avx2"


def test_a_gpu_wheel_suits_any_host_names_its_driver_and_repeats_its_bytes(build_folder, tmp_path):
    library = build_folder(
        "{version: 1, op: gemm, kernel: block_mma, targets: gfx942, dtypes: f16, tiles: [{m: 64, n: 64, k: 32}]}"
    )
    one, two = (pack(library, "amd", tmp_path / folder) for folder in ("one", "two"))
    assert one.name == "amd-1.0-py3-none-any.whl"
    assert one.read_bytes() == two.read_bytes()
    with zipfile.ZipFile(one) as archive:
        assert b"Requires-Dist: hip-python" in archive.read("amd-1.0.dist-info/METADATA")
        assert {name.rpartition(".")[2] for name in archive.namelist() if "/library/" in name} == {"hsaco", "json"}


@pytest.mark.parametrize(
    "name", ["", "../up", "a b", "3d", "class", "numpy", "Numpy", "ML-dtypes", "json", "a\nRequires-Dist: b"]
)
def test_a_name_that_cannot_be_imported_is_refused(build_folder, tmp_path, name):
    with pytest.raises(tilewright.ArgumentError):
        pack(build_folder(SPEC), name, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_library_that_was_only_generated_is_refused(tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC)
    with pytest.raises(tilewright.LibraryError, match="no binaries"):
        pack(generate(tmp_path / "spec.yaml", tmp_path / "lib"), "kernels", tmp_path)
