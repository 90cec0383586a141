"""The BLAS names, under Netlib's own testers and under Debian's NumPy."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tilewright
import tilewright_codegen

TESTERS = next(Path("/usr/lib").glob("*/blas/xblat3s"), Path("/missing/xblat3s")).parent
TYPES = {"s": "f32", "d": "f64"}
NUMPY_PROGRAM = """
import sys
import numpy as np
a, b = (np.arange(rows * 37).reshape(rows, 37) % 7 - 3 for rows in (45, 29))
assert (a.astype(sys.argv[1]) @ b.astype(sys.argv[1]).T == a @ b.T).all()
"""


@pytest.fixture
def blas(cpu_folder, link_once):
    return link_once(cpu_folder, blas=True) / "lib/libkernels.so"


@pytest.fixture
def run_preloaded(blas, tmp_path):
    """Gives what the command printed, and the problems that came to us."""

    def run(*command, **options):
        variables = {"LD_PRELOAD": blas, "LD_LIBRARY_PATH": TESTERS, "TILEWRIGHT_LOG": tmp_path / "log"}
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout, (tmp_path / "log").read_text().splitlines()

    return run


@pytest.mark.skipif(not TESTERS.is_dir(), reason="needs Debian's libblas-test")
@pytest.mark.parametrize("letter", TYPES)
@pytest.mark.parametrize(("program", "settings", "passes"), [("xblat3{}", "{}blat3.in", 2), ("x{}cblat3", "{}in3", 3)])
def test_netlibs_testers_pass_gemm_and_its_error_exits(run_preloaded, tmp_path, letter, program, settings, passes):
    text = (TESTERS / settings.format(letter)).read_text()
    only_gemm = re.sub(r"(?im)^((?:cblas_)?[sd](?:sy|tr)\w+ +)T", r"\1F", text)
    printed, logged = run_preloaded(TESTERS / program.format(letter), input=only_gemm)
    summary = printed + "".join(path.read_text() for path in tmp_path.glob("*blat3.out"))
    assert len(re.findall(r"(?i)gemm +PASSED THE", summary)) == passes, summary
    assert not re.search("FAIL|SUSPECT|FATAL|ILLEGAL", summary), summary
    assert len(logged) > 5000
    assert f"dtype={TYPES[letter]}" in logged[0]


@pytest.mark.skipif(not Path("/usr/lib/python3/dist-packages/numpy").is_dir(), reason="needs Debian's python3-numpy")
@pytest.mark.parametrize("dtype", TYPES.values())
def test_debians_numpy_multiplies_through_us(run_preloaded, dtype):
    _, logged = run_preloaded("/usr/bin/python3", "-c", NUMPY_PROGRAM, dtype.replace("f", "float"))
    assert tilewright.parse_problem(logged[-1]) == tilewright.parse_problem(
        f"gemm m=45 n=29 k=37 layout=rcr dtype={dtype}"
    )


@pytest.mark.parametrize(
    ("alpha", "inputs", "beta", "old", "expected"),
    [
        (0, np.nan, 2, 3, 6),
        (0, np.nan, 0, np.nan, 0),
        (2, 1, 0, np.nan, 8),
        (np.inf, 1, 1, 1, np.inf),
        (1, 1, np.inf, -1, -np.inf),
    ],
)
def test_a_zero_leaves_its_operand_unread_and_infinities_travel(blas, alpha, inputs, beta, old, expected):
    a, c = np.full((4, 4), inputs, np.float32), np.full((4, 4), old, np.float32)
    scalars = [ctypes.c_float(each) for each in (alpha, beta)]
    ctypes.CDLL(blas).cblas_sgemm(101, 111, 112, 4, 4, 4, scalars[0], a.ctypes, 4, a.ctypes, 4, scalars[1], c.ctypes, 4)
    assert (c == expected).all()


def test_a_library_that_lacks_a_general_instance_is_refused(root, tmp_path):
    folder = tilewright_codegen.generate(root / "examples/cmake/kernels.yaml", tmp_path / "lib", targets="cpu").folder
    with pytest.raises(tilewright.ArgumentError, match="repack: true"):
        tilewright_codegen.link(folder, "kernels", tmp_path, blas=True)
