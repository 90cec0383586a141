"""Every release must open the library that manifest version 2 wrote, with its spec and its tuning file."""

import json
from pathlib import Path

import numpy as np
import pytest

import tilewright
import tilewright_codegen

FROZEN = Path(__file__).with_name("version2")

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def library():
    tilewright_codegen.on_demand(targets="cpu").plan("gemm m=1 n=1 k=1")  # today's thread pool serves the process
    return tilewright.load(FROZEN / "library", db=FROZEN / "tuning.jsonl")


def test_the_spec_gives_the_same_names(library):
    assert list(tilewright_codegen.check(FROZEN / "spec.yaml").instances) == [each.name for each in library.instances()]


def test_the_formulas_compute(library):
    shapes = (100, 300), (300, 70), (100, 70), (70,)
    a, b, skip, g = (np.random.default_rng(shape).integers(-5, 6, shape).astype("f") for shape in shapes)
    acc, halves = a @ b, (b[:, :35].copy(), b[:, 35:].copy())
    for got, expected in (
        (library.gemm(a, b, epilogue="relu(acc) + r", operands={"r": skip}), np.maximum(acc, 0) + skip),
        (library.gemm(a, halves, epilogue="relu(gate) * up"), np.maximum(acc[:, :35], 0) * acc[:, 35:]),
        (library.gemm(a, b, epilogue="minimum(acc * g, top)", operands={"g": g, "top": 9}), np.minimum(acc * g, 9)),
    ):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("frozen", json.loads((FROZEN / "choices.json").read_text()), ids=lambda each: each["reason"])
def test_the_choices_and_their_launches_stand(library, frozen):
    if frozen["target"] in tilewright.devices.native_targets():
        pytest.skip("the frozen launches are for the target's usual model, and a device here may differ")
    choice = json.loads(json.dumps(library.choose(frozen["problem"], frozen["target"]).to_json()))
    assert {key: choice[key] for key in frozen} == frozen
