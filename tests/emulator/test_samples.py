"""For each GPU target, `verify --emulate` on a sample with every atom."""

import itertools
import json

import pytest

import tilewright_codegen
from tilewright.dtypes import ITEMSIZE
from tilewright.problems import GEMM_LAYOUTS
from tilewright_codegen.measure.opening import Source
from tilewright_codegen.measure.verification import Options, verify
from tilewright_codegen.targets import all_targets
from tilewright_codegen.targets.atoms import target_atoms

GPUS = [target for target in all_targets() if target.is_gpu]
# The others share the code for layouts and specializations with one of these.
THOROUGH = ("gfx906", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "sm_80", "sm_90a")
CONVOLUTIONS = (
    ("default", "nhwc", "backward_data"),
    ("filter1x1_pad0", "gnhwc", "forward"),
    ("filter1x1_stride1_pad0", "nhwc", "forward"),
    ("odd_c", "nchw", "backward_weight"),
)


def sample_specs(target):
    """Atoms and layouts go round together, so that the sample is as long as the longer list."""
    atoms = list({atom.name: (atom, dtype) for dtype in target.dtypes for atom in target_atoms(target, dtype)}.values())
    head = {"version": 1, "kernel": "block_mma", "targets": [target.name]}
    choices = zip(*map(itertools.cycle, (atoms, GEMM_LAYOUTS, ("default", "mnk_padding", "mnk_padding"))), strict=False)
    thorough = target.name in THOROUGH
    for (atom, dtype), layout, specialization in itertools.islice(
        choices, max(len(atoms), len(GEMM_LAYOUTS) * thorough)
    ):
        tile = {"m": 64, "n": 32, "k": 64 // ITEMSIZE[dtype], "atom": atom.shape}
        yield head | {
            "op": "gemm",
            "dtypes": [dtype],
            "layouts": [layout],
            "specializations": [specialization],
            "tiles": [tile],
        }
    for specialization, layout, direction in CONVOLUTIONS if thorough else CONVOLUTIONS[: not target.bases]:
        lists = {"dtypes": ["f16"], "layouts": [layout], "specializations": [specialization], "directions": [direction]}
        yield head | {"op": "conv", **lists, "tiles": [{"m": 64, "n": 32, "k": 32}]}


@pytest.mark.parametrize("target", GPUS, ids=lambda target: target.name)
def test_a_sample_passes(target, tmp_path):
    specs = [json.dumps({"name": f"sample_{index}", **spec}) for index, spec in enumerate(sample_specs(target))]
    (tmp_path / "sample.yaml").write_text("\n---\n".join(specs))
    source = Source(tilewright_codegen.generate(tmp_path / "sample.yaml", tmp_path / "lib").folder, emulate=True)
    lib = source.open()
    assert len(lib.instances()) == len(specs)
    sources = "".join(lib.manifest.read(instance.source).decode() for instance in lib.instances())
    assert all(atom in sources for atom in target.atoms)
    reports = verify(
        source, [instance.name for instance in lib.instances()], Options(stride=5 if target.name in THOROUGH else 11)
    )
    assert {report.instance: list(map(str, report.failures)) for report in reports if not report.correct} == {}
