"""Fixtures that all tests share."""

import functools
import gc
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import tilewright
import tilewright_codegen
from tilewright_codegen.spec.target_names import resolve_targets
from tilewright_codegen.targets import find_target

ROOT = Path(__file__).parents[1]

# A developer's own settings must not steer the tests. The compile cache is checked by content, and stays.
for name in [name for name in os.environ if name.startswith("TILEWRIGHT_") and name != "TILEWRIGHT_CACHE"]:
    del os.environ[name]


# References run on OpenMP's threads, which would spin after each call on the core that another test needs.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def pytest_collection_finish():
    """PyTorch's and transformers' modules hold a million objects, which each full collection would visit again."""
    gc.freeze()


def pytest_runtest_setup(item):
    """`@pytest.mark.gpu("sm_90a")` skips unless such a GPU is here; with no target, unless any is."""
    for mark in item.iter_markers("gpu"):
        found = {target for target in resolve_targets(["native"]) if target.is_gpu}
        if not (found & set(map(find_target, mark.args)) if mark.args else found):
            pytest.skip(f"needs a GPU {' or '.join(mark.args)}".strip())


@pytest.fixture(scope="session")
def root():
    """The top of the checkout."""
    return ROOT


@pytest.fixture(scope="session")
def shared():
    """The folder of outside test files, beside the checkout."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("needs the outside test files in ../shared")
    return folder


@pytest.fixture(scope="session")
def build_folder(tmp_path_factory):
    """`build_folder(spec_text, target=None)` builds once for the session, and gives the folder. Do not change it."""

    @functools.cache
    def build(spec_text, target=None):
        folder = tmp_path_factory.mktemp("library")
        (folder / "spec.yaml").write_text(textwrap.dedent(spec_text))
        return tilewright_codegen.build(folder / "spec.yaml", folder / "lib", targets=target).folder

    return build


@pytest.fixture(scope="session")
def build_library(build_folder):
    """Like `build_folder`, but gives a freshly loaded Library."""
    return lambda spec_text, target=None: tilewright.load(build_folder(spec_text, target))


@pytest.fixture
def run_cli(capsys):
    """`run_cli("list", "--json")` runs a command in this process, and gives a CompletedProcess."""
    from tilewright_codegen import cli

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            cli.main([str(argument) for argument in arguments])
        return subprocess.CompletedProcess(arguments, stopped.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def cli_command():
    """The words that start the command line in another process."""
    return [sys.executable, "-m", "tilewright_codegen"]
