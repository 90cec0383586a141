"""The backend as a user meets it: by its name, with Inductor's own code, its caches and a shipped library."""

import json
import os
import subprocess
import sys
from collections import Counter

import pytest

import tilewright

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

PROGRAM = """
import json, sys, torch, tilewright.torch
from torch._dynamo.utils import counters

torch.manual_seed(0)
x, gate, up, down = (torch.randn(shape) / 8 for shape in ((16, 64), (96, 64), (96, 64), (64, 96)))

def layer(x):
    return x + (torch.nn.functional.silu(x @ gate.T) * (x @ up.T)) @ down.T

options = {"report": tilewright.torch.Report(), "library": tilewright.load(sys.argv[1]) if sys.argv[1:] else None}
torch.testing.assert_close(torch.compile(layer, backend="tilewright", options=options)(x), layer(x))
print(json.dumps([options["report"].fused, counters["inductor"]["fxgraph_cache_hit"]]))
"""


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.gate, self.up, self.down = (nn.Linear(64, 64) for _ in range(5))

    def forward(self, x):
        x = x + self.q(x).softmax(-1) * self.k(x).cumsum(-1)
        return x + self.down(F.silu(self.gate(x)) * self.up(x))


def test_a_logged_run_gives_a_library_of_just_its_kernels(tmp_path, run_cli):
    def run(*arguments, **variables):
        variables = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")} | variables
        return json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM, *arguments], env=variables))

    fused, log = {"gate": 1, "epilogue": 1}, tmp_path / "calls.txt"
    assert run() == [fused, 0]
    assert run(TILEWRIGHT_LOG=str(log)) == [fused, 1]  # a cached graph still reports and logs
    assert run_cli("build", "--workload", log, "--target", "cpu", "--out", tmp_path / "lib").returncode == 0
    formulas = Counter(each.epilogue for each in tilewright.load(tmp_path / "lib").instances())
    assert len(formulas) == 2 and all(formulas) and max(formulas.values()) <= 2  # the chosen one and a general one
    assert run(str(tmp_path / "lib")) == [fused, 0]


def test_dynamic_sizes_changed_weights_and_training(compiled):
    model = Layer()
    fused, report = compiled(model, dynamic=True, inductor=True)
    for rows in (5, 33):
        x = torch.randn(2, rows, 64)
        torch.testing.assert_close(fused(x), model(x), rtol=1e-4, atol=1e-4)
        model.up.weight.mul_(-2)
    assert report.fused == {"gate": 1, "join": 1, "epilogue": 1}
    with torch.enable_grad():
        gradients = [torch.autograd.grad(each(x).square().mean(), [*model.parameters()]) for each in (fused, model)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"libary": 1}, "The options are library"), ({"report": True}, "Report"), ({"preview": "sm_9"}, "sm_9")],
)
def test_a_wrong_option_is_named(compiled, options, words):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=words):
        compiled(Layer(), **options)[0](torch.randn(4, 64))


def test_a_preview_needs_no_gpu_and_no_weights(compiled):
    with torch.device("meta"):
        model, x = Layer().bfloat16(), torch.empty(512, 64, dtype=torch.bfloat16)
    fused, report = compiled(model, library=None, preview="sm_90a", fuse_all=False)
    assert fused(x).shape == x.shape
    assert report.fused["gate"] == 1
    assert {each.instance.partition(".")[0] for each in report.decisions if each.instance} == {"sm_90a"}


@pytest.mark.parametrize(("rows", "is_taken"), [(1, True), (512, False)])
def test_a_plain_product_is_taken_where_ours_is_the_faster(compiled, rows, is_taken):
    with torch.device("meta"):
        model, x = nn.Linear(4096, 4096, bias=False).bfloat16(), torch.empty(rows, 4096, dtype=torch.bfloat16)
    fused, report = compiled(model, library=None, preview="sm_90a", fuse_all=False)
    fused(x)
    assert bool(report.fused) == is_taken


@pytest.mark.parametrize("allows_tf32", [True, False])
def test_a_preview_for_a_gpu_follows_the_flags_for_tf32(compiled, monkeypatch, allows_tf32):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", allows_tf32)
    with torch.device("meta"):
        model, x = nn.Sequential(nn.Conv2d(128, 128, 3), nn.ReLU()), torch.empty(64, 128, 28, 28)
    fused, report = compiled(model, library=None, preview="sm_90a", fuse_all=False)
    fused(x)
    assert bool(report.fused) != allows_tf32
    assert ("TF32" in str(report)) == allows_tf32


@pytest.mark.gpu
@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_on_a_gpu_and_as_a_cuda_graph(compiled, mode):
    model = Layer().to("cuda", torch.bfloat16)
    fused, report = compiled(model, inductor=True, mode=mode)
    for _ in range(4):  # a graph is recorded at the second call
        x = torch.randn(48, 64, device="cuda", dtype=torch.bfloat16)
        torch.testing.assert_close(fused(x), model(x), rtol=0.03, atol=0.03)
        model.up.weight.neg_()
    assert report.fused == {"gate": 1, "join": 1, "epilogue": 1}
