"""`verify`'s cases on a sample of the tiles in the emulator, and on every shipped tile on a real GPU."""

import json

import pytest

import tilewright_codegen
from tilewright import parse_problem
from tilewright_codegen.blueprint import derive
from tilewright_codegen.contract import Impossible, Request
from tilewright_codegen.measure.opening import Source
from tilewright_codegen.measure.verification import Options, verify
from tilewright_codegen.measure.verification.guarded import GuardedCheck
from tilewright_codegen.targets import find_target

SPEC = {"version": 1, "op": "conv", "kernel": "patch_mma", "layouts": ["nhwc"], "specializations": ["default"]}
SKIP = {"formula": "relu(acc + skip)", "operands": {"skip": "full"}}
LAYERS = [
    "n=2 c=128 k=128 groups=32 image=28x28 filter=3 pad=1 layout=nhwc",
    "n=2 c=256 k=256 groups=32 image=29x31 filter=3 pad=1 stride=2 layout=nchw",
    "n=2 c=256 k=256 groups=32 image=14x14 filter=3 pad=1 layout=nhwc direction=backward_data",
    "n=4 c=3 k=32 image=96x96 filter=5 pad=2 layout=nchw",
    "n=1 c=16 k=16 image=24x40x40 filter=3x3x3 pad=1 layout=nhwc",
]


@pytest.mark.parametrize(
    ("target", "dtype", "tile", "keys"),
    [
        ("gfx942", "bf16", {"m": 128, "n": 4, "k": 4, "groups": 4}, {"epilogues": [SKIP]}),
        ("gfx1100", "f16", {"m": 64, "n": 32, "k": 32, "groups": 2}, {}),
        ("sm_90a", "f16", {"m": 256, "n": 16, "k": 16}, {"directions": ["backward_data"]}),
    ],
)
def test_a_sample_passes_in_the_emulator(tmp_path, target, dtype, tile, keys):
    spec = SPEC | keys | {"targets": [target], "dtypes": [dtype], "tiles": [tile | {"repack": True}]}
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    source = Source(tilewright_codegen.generate(tmp_path / "spec.yaml", tmp_path / "lib").folder, emulate=True)
    (instance,) = source.open().instances()
    (report,) = verify(source, [instance.name], Options(stride=3, tight=True))
    assert (report.correct, list(map(str, report.failures))) == (True, [])


@pytest.mark.parametrize(
    ("target", "dtype", "direction", "keys", "message"),
    [
        ("gfx942", "f16", "backward_weight", {}, "forward and backward_data"),
        ("gfx942", "f32", "forward", {}, "takes f16 and bf16"),
        ("gfx906", "f16", "forward", {}, "no matrix instruction"),
        ("gfx942", "f16", "forward", {"m": 32}, "m: 32 is not a multiple of 64"),
        ("gfx942", "f16", "forward", {"m": 512, "n": 32}, "bytes of shared memory"),
    ],
)
def test_an_impossible_tile_says_why(target, dtype, direction, keys, message):
    tile = {"m": 128, "n": 16, "k": 16} | keys
    with pytest.raises(Impossible, match=message):
        derive(Request(find_target(target), "conv", "patch_mma", dtype, dtype, "nhwc", "default", tile, direction))


@pytest.mark.parametrize("layer", LAYERS[:2])
def test_narrow_groups_are_its_on_amd(root, layer):
    specs = [root / f"instance_specs/conv/{name}.yaml" for name in ("patch_mma", "gpu", "gpu_general")]
    lib = tilewright_codegen.on_demand(specs, targets="gfx942")
    assert lib.select(f"conv {layer.replace('n=2', 'n=64')} dtype=f16", "gfx942").kernel == "patch_mma"


@pytest.mark.gpu
@pytest.mark.parametrize("layer", LAYERS)
def test_every_shipped_tile_is_right_on_a_gpu(root, layer):
    lib = tilewright_codegen.on_demand(root / "instance_specs/conv/patch_mma.yaml", targets="native")
    target = next(name for name, info in lib.manifest.targets.items() if info.kind != "cpu")
    line = f"conv {layer} dtype=bf16"
    candidates = lib.candidates(line, target)
    assert candidates
    check = GuardedCheck(parse_problem(line), "random")
    for instance in candidates:
        assert check(lib.plan(line, target, instance=instance), repeats=2).fault is None, instance.name
