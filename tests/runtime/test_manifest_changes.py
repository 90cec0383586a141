"""A manifest that was reformatted, damaged, edited on purpose, or written by a later release."""

import json
import random
import re
import shutil

import numpy as np
import pytest

import tilewright
from tilewright.manifest import manifest_bytes

A, B = np.arange(35, dtype="f").reshape(7, 5), np.arange(45, dtype="f").reshape(5, 9)


@pytest.fixture
def path(lib, tmp_path):
    return shutil.copytree(lib.manifest.folder, tmp_path / "copy") / "manifest.json"


def assert_computes(path):
    np.testing.assert_array_equal(tilewright.load(path).gemm(A, B), A @ B)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text.rstrip(),
        lambda text: json.dumps(json.loads(text), indent="\t"),
        lambda text: json.dumps(json.loads(text)),
    ],
)
def test_other_spacing_is_no_damage(path, save):
    path.write_bytes(save(path.read_text()).encode())
    assert_computes(path)


def test_a_changed_digit_is_a_library_error(path):
    text, generator = path.read_text(), random.Random(0)
    body = text.index('"crc32"')
    digits = [digit.start() for digit in re.finditer(r"\d", text)]
    for at in (digits[0], *generator.sample([at for at in digits if at < body], 150), digits[-1]):
        path.write_text(text[:at] + str((int(text[at]) + generator.randrange(1, 10)) % 10) + text[at + 1 :])
        with pytest.raises(tilewright.LibraryError):
            tilewright.load(path)


def test_an_edit_opens_once_it_is_sealed(path, run_cli):
    path.write_text(path.read_text().replace('"value":"k"', '"value":"m"', 1))
    with pytest.raises(tilewright.LibraryError, match=r"checksum fails.*tilewright seal"):
        tilewright.load(path)
    assert run_cli("seal", path.parent).returncode == 0
    assert json.loads(path.read_text())["arguments"] == tilewright.load(path).manifest.document["arguments"]

    broken = path.read_text().replace('"instances"', '"instants"')
    path.write_text(broken)
    assert (run_cli("seal", path.parent).returncode, path.read_text()) == (2, broken)


def with_argument_k(path, value):
    document = json.loads(path.read_text())
    for argument in document["arguments"]:
        if argument.get("value") == "k":
            argument |= {"value": value, "type": "i32"}
    path.write_bytes(manifest_bytes(document))
    return tilewright.load(path)


def test_a_whole_argument_drops_its_fraction(path):
    lib = with_argument_k(path, ["add", "k", 0.5])
    np.testing.assert_array_equal(lib.gemm(A, B), A @ B)


def test_an_argument_that_does_not_fit_its_type_is_refused(path):
    lib = with_argument_k(path, ["add", "k", 2**31 - 6])
    lib.select("gemm m=7 n=9 k=5")
    with pytest.raises(tilewright.UnservedError, match="would be 2147483648, which does not fit i32"):
        lib.select("gemm m=7 n=9 k=6")


def test_keys_and_optional_fields_of_a_later_release_are_passed_over(path):
    document = json.loads(path.read_text())
    launches = [launch for recipe in document["recipes"] for launch in recipe["launches"]]
    lists = (document[key] for key in ("instances", "recipes", "rules", "arguments"))
    mappings = (document[key].values() for key in ("targets", "files", "operations"))
    for entry in (document, *launches, *(entry for entries in (*lists, *mappings) for entry in entries)):
        entry["later"] = {"anything": [1]}
    document["operations"]["gemm"]["optional_fields"]["sparsity"] = 1
    for rule in document["rules"]:
        rule["holds"] = ["and", ["eq", "sparsity", 1], rule["holds"]]
    path.write_bytes(manifest_bytes(document))
    assert_computes(path)


def test_only_an_unknown_operation_is_refused(path):
    document = json.loads(path.read_text())
    document["instances"].append({"name": "cpu.attention", "op": "attention"})
    path.write_bytes(manifest_bytes(document))
    with pytest.warns(tilewright.TilewrightWarning, match="instances of attention"):
        assert_computes(path)
        with pytest.raises(tilewright.LibraryError, match="attention, which this tilewright does not know"):
            tilewright.load(path).instance("cpu.attention")
    path.write_bytes(manifest_bytes(document | {"instances": document["instances"][-1:]}))
    with pytest.raises(tilewright.LibraryError, match="upgrade"):
        tilewright.load(path)


def test_a_library_of_format_1_refuses_what_its_kernels_would_get_wrong(path):
    document = json.loads(path.read_text())
    del document["operations"]
    path.write_bytes(manifest_bytes(document | {"version": 1}))
    assert_computes(path)
    for keys in ("k=8 parts=1x1", "k=8 dtype=i8 out_dtype=f32 bias=1 bias_dtype=i8", "k=131072 dtype=i8 out_dtype=f32"):
        with pytest.raises(tilewright.UnservedError, match="build it again"):
            tilewright.load(path).select(f"gemm m=2 n=2 {keys}")
