import pytest

import tilewright_codegen
from tilewright_codegen.emulator import emulate
from tilewright_codegen.measure.verification.guarded import GuardedCheck

GROUPED_ON_GFX942 = """
defaults: {version: 1, kernel: block_mma, targets: [gfx942], dtypes: [bf16], repack: true}
---
{op: grouped_gemm, directions: [rows, weights], layouts: [rcr, crr], tiles: [{m: 32, n: 32, k: 32}]}
---
{op: experts, tiles: [{m: 32, n: 32, k: 32}]}
"""


@pytest.fixture(scope="session")
def shipped():
    return tilewright_codegen.on_demand()


@pytest.fixture(scope="session")
def emulated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grouped")
    (folder / "spec.yaml").write_text(GROUPED_ON_GFX942)
    return emulate(tilewright_codegen.generate(folder / "spec.yaml", folder / "lib").folder)


@pytest.fixture(params=["cpu", "gfx942", pytest.param("gpu", marks=pytest.mark.gpu)])
def machine(request):
    """A library, and the target to run it on: the CPU, the emulator, or the GPU that is here."""
    if request.param == "gfx942":
        return request.getfixturevalue("emulated"), "gfx942"
    library = request.getfixturevalue("shipped")
    on_gpu = request.param == "gpu"
    return library, next(name for name, info in library.manifest.targets.items() if (info.kind != "cpu") == on_gpu)


@pytest.fixture
def check_guarded(machine):
    """Runs a problem with every instance that takes it, between guard zones. Two runs must give the same bits."""

    def check(problem, data="integer", **given):
        library, target = machine
        guarded, instances = GuardedCheck(problem, data, **given), library.candidates(problem, target)
        assert instances
        for instance in instances:
            assert guarded(library.plan(problem, instance=instance), repeats=2).fault is None, instance
        return guarded.expected

    return check
