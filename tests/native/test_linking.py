"""What `link` writes, and what it refuses."""

import io
import shutil
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

import tilewright
import tilewright_codegen
from tilewright_codegen.native import kinds

TWO_LIBRARIES = """
    #include <cstdio>
    #include <cstdlib>
    #include <filesystem>
    #include "first.h"
    #include "second.h"
    int main() {
        static float a[256 * 256], out[256 * 256];
        setenv("TILEWRIGHT_NUM_THREADS", "3", 1);
        for (const tw_library* library : {first_library(), second_library()}) {
            tw_gemm_args args = tw_gemm_defaults();
            args.m = args.n = args.k = 256, args.a = args.b = a, args.out = out;
            if (tw_gemm(library, &args)) return 1;
            args.k = -1;
            if (!tw_gemm(library, &args)) return 1;
            std::printf("%zu %s\\n", tw_instance_count(library), tw_last_error());
        }
        std::printf("%td threads\\n", std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}));
    }
"""


@pytest.fixture
def released(root):
    return root / "tests/compatibility/version1/library"


def test_two_libraries_link_into_one_program_and_share_a_pool(cpu_folder, released, gcc, run_cli, tmp_path):
    assert run_cli("link", "--library", cpu_folder, "--name", "first", "--out", tmp_path).returncode == 0
    tilewright_codegen.link(released, "second", tmp_path, cc=f"{gcc} -O0 -Wall -Wextra -Werror")
    compiler = ["g++", "-std=c++17", "-Wall", "-Wextra", "-Werror", "-Iinclude", "-c", "-xc++", "-", "-o", "main.o"]
    subprocess.run(compiler, input=TWO_LIBRARIES, text=True, cwd=tmp_path, check=True)
    counts = [len(tilewright.load(folder).instances()) for folder in (cpu_folder, released)]
    for endings in (("a", "a"), ("so", "so"), ("a", "so")):
        libraries = [tmp_path / f"lib/lib{name}.{end}" for name, end in zip(("first", "second"), endings, strict=True)]
        flags = f"-Wl,-rpath,{tmp_path}/lib", "-ldl", "-pthread"
        subprocess.run(["g++", "main.o", *libraries, *flags, "-o", "main"], cwd=tmp_path, check=True)
        printed = subprocess.run([tmp_path / "main"], capture_output=True, text=True, check=True).stdout
        assert printed.splitlines() == [*(f"{count} k must be at least 0, not -1" for count in counts), "3 threads"]


def test_the_result_is_reproducible_and_needs_only_the_c_library(released, link_once, tmp_path):
    def files(folder):
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    tilewright_codegen.link(shutil.copytree(released, tmp_path / "moved"), "kernels", tmp_path / "out")
    assert files(tmp_path / "out") == files(link_once(released))
    elf = ELFFile(io.BytesIO((tmp_path / "out/lib/libkernels.so").read_bytes()))
    needed = {tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")}
    assert needed == {"libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0"}
    defined = [each.name for each in elf.get_section_by_name(".dynsym").iter_symbols() if each["st_value"]]
    assert [name for name in defined if not name.startswith("tw_")] == ["kernels_library"]


@pytest.mark.parametrize(("arch", "machine"), [("x86-64", "EM_X86_64"), ("aarch64", "EM_AARCH64")])
def test_either_architecture_links_from_here(released, link_once, arch, machine):
    content = (link_once(released, arch=arch) / "lib/libkernels.so").read_bytes()
    assert ELFFile(io.BytesIO(content))["e_machine"] == machine


def test_an_operation_with_no_c_side_is_named_and_left_out(released, script, monkeypatch, tmp_path):
    known = dict(kinds.native_operations())
    monkeypatch.setattr(kinds, "native_operations", lambda: known)
    del known["conv"]
    with pytest.warns(tilewright.TilewrightWarning, match=r"no C side for conv \(2 instances\)"):
        tilewright_codegen.link(released, "kernels", tmp_path)
    linked = script("c_choices")["Linked"](tmp_path, "kernels")
    assert linked.c.tw_instance_count(linked.library) == len(tilewright.load(released).instances(op="gemm"))
    del known["gemm"]
    with pytest.raises(tilewright.ArgumentError, match="nothing to link"):
        tilewright_codegen.link(released, "kernels", tmp_path)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--name", "my-kernels"], "C identifier"),
        (["--name", "m"], "would hide"),
        (["--arch", "riscv"], "x86_64, aarch64"),
        (["--cc", "no-such-compiler"], "cannot run no-such-compiler"),
        (["--db", "missing.jsonl"], "missing.jsonl"),
        (["--library", "generated/sample"], "no binaries"),
    ],
)
def test_bad_options_are_explained(released, root, run_cli, monkeypatch, tmp_path, options, words):
    monkeypatch.chdir(root)
    result = run_cli("link", "--library", released, "--name", "kernels", "--out", tmp_path, *options)
    assert result.returncode == 2
    assert words in " ".join(result.stderr.split())
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize("name", ["include/kernels.h", "include/tilewright.h"])
def test_a_users_own_file_is_not_replaced(released, tmp_path, name):
    (tmp_path / "include").mkdir()
    (tmp_path / name).write_text("mine")
    with pytest.raises(tilewright.Error, match=name):
        tilewright_codegen.link(released, "kernels", tmp_path)
    assert (tmp_path / name).read_text() == "mine"
