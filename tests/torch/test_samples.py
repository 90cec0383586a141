"""PyTorch's own sample inputs give the same strides, values and gradients on a library as without one."""

import pytest

torch = pytest.importorskip("torch")
tilewright_torch = pytest.importorskip("tilewright.torch")

CONVOLUTIONS = [f"nn.functional.conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)]
NAMES = {"mm", "bmm", "addmm", "baddbmm", "matmul", "nn.functional.linear", "einsum", *CONVOLUTIONS}
#: PyTorch's default relative tolerances. A sum that cancels is held to them against the largest element.
TOLERANCES = {torch.float32: 1.3e-6, torch.float16: 1e-3, torch.bfloat16: 1.6e-2}


def outcome(operator, sample, dtype=None):
    """The result and the gradients. With a `dtype`, of the sample cast to it."""
    leaves = []

    def leaf(value):
        if isinstance(value, torch.Tensor):
            leaves.append(value.detach().to(dtype or value.dtype).requires_grad_())
            return leaves[-1]
        return value

    first, arguments, keywords = torch.utils._pytree.tree_map(leaf, (sample.input, sample.args, sample.kwargs))
    result = operator(first, *arguments, **keywords)
    weights = (torch.arange(result.numel(), device=result.device) % 5 - 2).reshape(result.shape).to(result.dtype)
    return result, *torch.autograd.grad(result, leaves, weights)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_samples(lib, device, dtype):
    op_db = pytest.importorskip("torch.testing._internal.common_methods_invocations").op_db  # takes seconds
    taken = []
    for operator in (each for each in op_db if each.name in NAMES):
        torch.manual_seed(0)
        for sample in operator.sample_inputs(device, dtype):
            plain, exact = outcome(operator, sample), outcome(operator, sample, torch.float64)
            with tilewright_torch.enable(lib) as routing:
                enabled = outcome(operator, sample)
            taken.append(bool(routing.taken) and not routing.left)
            with tilewright_torch.Routing(lib):
                routed = outcome(operator, sample)
            for results in (enabled, routed):
                for got, theirs, expected in zip(results, plain, exact, strict=True):
                    where = f"{operator.name} of {sample.summary()}"
                    assert (got.dtype, got.stride()) == (theirs.dtype, theirs.stride()), where
                    if got.numel() and not torch.equal(got, theirs):
                        bound = 1e-5 + TOLERANCES[dtype] * expected.abs().max()
                        assert (got - expected).abs().max() <= bound, where
    print(f"{sum(taken)} of {len(taken)} samples were taken")
    assert sum(taken) >= 0.8 * len(taken)
