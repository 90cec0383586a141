import os
import shutil
import subprocess
import time

import pytest

import tilewright

USER = """
    cmake_minimum_required(VERSION 3.18)
    project(user C)
    find_package(kernels CONFIG REQUIRED)
    find_package(PkgConfig REQUIRED)
    pkg_check_modules(found REQUIRED IMPORTED_TARGET kernels)
    set(programs shared static by_pkg_config)
    set(libraries kernels::kernels kernels::static PkgConfig::found)
    foreach(each IN ZIP_LISTS programs libraries)
      add_executable(${{each_0}} "{main}")
      target_link_libraries(${{each_0}} PRIVATE ${{each_1}})
    endforeach()
"""


@pytest.mark.skipif(not all(map(shutil.which, ("cmake", "cc", "pkg-config"))), reason="needs CMake, cc and pkg-config")
def test_the_example_builds_and_regenerates_only_when_its_spec_changes(root, tmp_path, run_cli, cli_command):
    def run(*command):
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    source, binary = shutil.copytree(root / "examples/cmake", tmp_path / "my project"), tmp_path / "my build"
    (source / "tuned.jsonl").write_text("")
    project = source / "CMakeLists.txt"
    project.write_text(project.read_text().replace("TARGETS cpu", "TARGETS cpu TUNING_DB tuned.jsonl"))
    found = f"-Dtilewright_DIR={run_cli('cmake-dir').stdout.strip()}", f"-DTILEWRIGHT_COMMAND={';'.join(cli_command)}"
    run("cmake", "-S", source, "-B", binary, *found)
    assert "Building the kernel library" in run("cmake", "--build", binary)
    (instance,) = tilewright.load(binary / "kernels_library").instances()
    for batch in (1, 37):
        printed = run(binary / "engine", str(batch)).splitlines()
        assert (printed[0], printed[-1]) == (instance.name, f"0 of {batch * 10} outputs are wrong")
    assert "kernel library" not in run("cmake", "--build", binary)

    (source / "tuned.jsonl").write_text("# changed\n")
    assert "Linking the kernel library" in run("cmake", "--build", binary)

    # Where it is installed, CMake and pkg-config find it with no Python.
    run("cmake", "--install", binary, "--prefix", tmp_path / "installed")
    (user := tmp_path / "user").mkdir()
    (user / "CMakeLists.txt").write_text(USER.format(main=source / "main.c"))
    run("cmake", "-S", user, "-B", user, f"-DCMAKE_PREFIX_PATH={(tmp_path / 'installed').rename(tmp_path / 'moved')}")
    run("cmake", "--build", user)
    for program in ("shared", "static", "by_pkg_config"):
        assert run(user / program, "3").endswith("0 of 30 outputs are wrong\n")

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
