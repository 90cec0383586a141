"""What a release exported stays importable."""

import importlib
import json
from pathlib import Path

import pytest

import tilewright._aliases
import tilewright_codegen._aliases

EXPORTED = json.loads(Path(__file__).with_name("exported_names.json").read_text())


@pytest.mark.parametrize("package", EXPORTED)
def test_a_package_has_every_name_that_it_has_exported(package):
    module = importlib.import_module(package)
    assert [name for name in EXPORTED[package] if not hasattr(module, name)] == []


@pytest.mark.parametrize("package", [tilewright, tilewright_codegen])
def test_an_old_path_gives_the_module_that_moved(package):
    for old, new in package._aliases.MOVED.items():
        module = importlib.import_module(f"{package.__name__}.{old}")
        assert not new or module is importlib.import_module(f"{package.__name__}.{new}")
