import os
import shutil
import subprocess
import time

import pytest

import tilewright


@pytest.mark.skipif(not (shutil.which("cmake") and shutil.which("c++")), reason="needs CMake and a C++ compiler")
def test_the_example_builds_and_regenerates_only_when_its_spec_changes(root, tmp_path, run_cli, cli_command):
    def run(*command):
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    source, binary = shutil.copytree(root / "examples/cmake", tmp_path / "my project"), tmp_path / "my build"
    found = f"-Dtilewright_DIR={run_cli('cmake-dir').stdout.strip()}", f"-DTILEWRIGHT_COMMAND={';'.join(cli_command)}"
    run("cmake", "-S", source, "-B", binary, *found)
    assert "Building the kernel library" in run("cmake", "--build", binary)
    assert run(binary / "multiply") == "0 of 3072 elements are wrong\n"
    assert "Building" not in run("cmake", "--build", binary)

    spec = source / "kernels.yaml"
    spec.write_text(spec.read_text().replace("m: 96", "m: 48"))
    run("cmake", "--build", binary, "--target", "kernels")
    assert [instance.tile["m"] for instance in tilewright.load(binary / "kernels_library").instances()] == [48]


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_a_folder_of_specs_is_watched(tmp_path, run_cli):
    folder, log = tmp_path / "my [specs]" / "deeper", tmp_path / "runs.txt"
    folder.mkdir(parents=True)
    (folder / "first.yaml").write_text("1")
    (tmp_path / "count.sh").write_text(f'echo >> "{log}"; mkdir -p "${{2#--out=}}"')  # stands in for tilewright
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(watched NONE)\nfind_package(tilewright CONFIG REQUIRED)\n"
        'tilewright_add_library(k SPECS "my [specs]")\n'
    )
    found = f"-Dtilewright_DIR={run_cli('cmake-dir').stdout.strip()}", f"-DTILEWRIGHT_COMMAND=sh;{tmp_path}/count.sh"
    subprocess.run(["cmake", "-S", tmp_path, "-B", tmp_path / "build", *found], check=True)

    def rebuilds():
        log.write_text("")
        subprocess.run(["cmake", "--build", tmp_path / "build"], check=True)
        time.sleep(0.02)  # past the tick of the clock that dates files
        return bool(log.read_text())

    assert [rebuilds(), rebuilds()] == [True, False]
    (folder / "first.yaml").write_text("2")
    assert rebuilds()
    (folder / "old.yml").write_text("3")
    os.utime(folder / "old.yml", (0, 0))
    assert rebuilds()
    (folder / "first.yaml").unlink()
    assert rebuilds()
    (folder / "notes.txt").write_text("4")
    (folder / ".#old.yml").symlink_to("an editor's lock")
    assert not rebuilds()
