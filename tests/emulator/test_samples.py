"""For each GPU target, `verify --emulate` on a sample with every atom."""

import itertools
import json

import pytest

import tilewright_codegen
from tilewright.dtypes import ITEMSIZE
from tilewright.problems import GEMM_LAYOUTS
from tilewright_codegen.measure.opening import Source
from tilewright_codegen.measure.verification import Options, verify
from tilewright_codegen.targets import all_targets, find_target
from tilewright_codegen.targets.atoms import target_atoms

# The others share the code for layouts, specializations and plain FMA with one of these.
THOROUGH = ("gfx906", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "sm_80", "sm_90a")
CONVOLUTIONS = (
    ("default", "nhwc", "backward_data"),
    ("filter1x1_pad0", "gnhwc", "forward"),
    ("filter1x1_stride1_pad0", "nhwc", "forward"),
    ("odd_c", "nchw", "backward_weight"),
)


def sample_specs(target):
    """Atoms and layouts go round together, so that the sample is as long as the longer list."""
    atoms = list({atom.name: (atom, dtype) for dtype in target.peak for atom in target_atoms(target, dtype)}.values())
    head = {"version": 1, "kernel": "block_mma", "targets": [target.name]}
    choices = zip(*map(itertools.cycle, (atoms, GEMM_LAYOUTS, ("default", "mnk_padding", "mnk_padding"))), strict=False)
    thorough = target.name in THOROUGH
    count = max(len(atoms), len(GEMM_LAYOUTS)) if thorough else len(atoms)
    for (atom, dtype), layout, specialization in itertools.islice(choices, count):
        if not thorough and atom.name not in target.atoms:  # plain FMA
            continue
        dtype, precision = ("f32", dtype) if dtype == "tf32" else (dtype, "ieee")
        tile = {"m": 64, "n": 32, "k": max(atom.k, 64 // ITEMSIZE[dtype]), "atom": atom.shape}
        yield head | {
            "op": "gemm",
            "dtypes": [dtype],
            "precision": precision,
            "layouts": [layout],
            "specializations": [specialization],
            "tiles": [tile],
        }
    for specialization, layout, direction in CONVOLUTIONS if thorough else ():
        lists = {"dtypes": ["f16"], "layouts": [layout], "specializations": [specialization], "directions": [direction]}
        yield head | {"op": "conv", **lists, "tiles": [{"m": 64, "n": 32, "k": 32}]}


def verify_samples(targets, folder, stride):
    specs = [json.dumps(spec) for target in targets for spec in sample_specs(target)]
    (folder / "sample.yaml").write_text("\n---\n".join(specs))
    source = Source(tilewright_codegen.generate(folder / "sample.yaml", folder / "lib").folder, emulate=True)
    lib = source.open()
    assert len(lib.instances()) == len(specs)
    for target in targets:
        sources = "".join(lib.manifest.read(each.source).decode() for each in lib.instances(target=target.name))
        assert all(atom in sources for atom in target.atoms)
    reports = verify(source, [instance.name for instance in lib.instances()], Options(stride=stride))
    assert {report.instance: list(map(str, report.failures)) for report in reports if not report.correct} == {}


@pytest.mark.parametrize("target", THOROUGH)
def test_a_sample_passes(target, tmp_path):
    verify_samples([find_target(target)], tmp_path, stride=5)


def test_each_atom_of_the_other_targets_passes(tmp_path):
    verify_samples([each for each in all_targets() if each.is_gpu and each.name not in THOROUGH], tmp_path, stride=11)
