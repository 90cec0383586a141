import copy

import pytest

import tilewright_codegen


@pytest.fixture(scope="session")
def lib():
    return tilewright_codegen.on_demand()


@pytest.fixture
def compiled(lib):
    """`compiled(function, **options)` gives the compiled function and its report.

    Inductor's code generation is left out unless `inductor=True`, and the cost model unless `fuse_all=False`.
    """
    torch = pytest.importorskip("torch")
    from tilewright.torch import Report
    from tilewright_codegen.torch_backend import backend

    def compile(function, dynamic=False, **options):
        report = Report()
        options = {"library": lib, "report": report, "inductor": False, "fuse_all": True} | options
        return torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic, options=options), report

    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield compile
    torch.compiler.reset()


@pytest.fixture
def check(compiled):
    """`check(function, *inputs)` compares the compiled function with the eager one in f64, and gives the report."""
    import torch
    from torch.utils._pytree import tree_leaves, tree_map_only

    def run(function, *inputs, tolerance=1e-4, **options):
        fused, report = compiled(function, **options)
        exact = copy.deepcopy(function).double() if isinstance(function, torch.nn.Module) else function
        for _ in range(2):  # the second call takes the short way, on other memory
            ours, theirs = ([each.clone() for each in inputs] for _ in range(2))
            wide = tree_map_only(
                torch.Tensor, lambda each: each.double() if each.is_floating_point() else each.clone(), inputs
            )
            found, alike, wanted = (*tree_leaves(fused(*ours)), *ours), tree_leaves(function(*theirs)), exact(*wide)
            assert [(each.dtype, each.shape) for each in found] == [
                (each.dtype, each.shape) for each in (*alike, *theirs)
            ]
            for value, reference in zip(found, (*tree_leaves(wanted), *wide), strict=True):
                torch.testing.assert_close(
                    value.to(reference.dtype), reference, rtol=tolerance, atol=tolerance, equal_nan=True
                )
        return report

    return run
