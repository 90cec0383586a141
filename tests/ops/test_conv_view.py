"""The convolution views, under the plainest possible GEMM loop on the CPU, against PyTorch in float64."""

import ctypes
import functools
import random
import struct
from dataclasses import dataclass

import numpy as np
import pytest

from tilewright.errors import ArgumentError
from tilewright.manifest.launches import FORMATS
from tilewright.problems import DIRECTIONS, ConvProblem
from tilewright_codegen.compile import compile_source
from tilewright_codegen.contract import Request
from tilewright_codegen.emulator.kernel import host_target
from tilewright_codegen.ops.conv.solution import conv_solution
from tilewright_codegen.ops.conv.terms import conv_terms
from tilewright_codegen.ops.conv.view import ConvView
from tilewright_codegen.recipe import Kernel, Launch, Pointer, Solution, evaluate
from tilewright_codegen.source import render
from tilewright_codegen.source.rendering import _ENVIRONMENT
from tilewright_codegen.targets import find_target

torch = pytest.importorskip("torch")

PLAIN_LOOP = _ENVIRONMENT.from_string("""{{ prelude }}
{{ view.definition }}
struct Arguments {
    {{ signature.members | join("\n") }}
    void run(i64 batch) const {
        {{ view.construct }}
        for (Index row = 0; row < view.m; ++row) for (Index col = 0; col < view.n; ++col) {
            f32 sum = 0;
            for (Index k = 0; k < view.k; ++k) {
                const Coordinate a0 = view.a_outer(row), a1 = view.a_depth(k);
                const Coordinate b0 = view.b_outer(col), b1 = view.b_depth(k);
                if (view.a_inside(a0, a1) && view.b_inside(b0, b1))
                    sum += view.a[a0.offset + a1.offset] * view.b[b0.offset + b1.offset];
            }
            view.out[view.out_row(row) + view.out_col(col)] = sum;
        }
    }
};
extern "C" void plain(const Arguments* arguments, i64 block, void*) { arguments->run(block); }""")


@dataclass
class PlainDesign:
    view: ConvView

    @property
    def needs(self):
        return self.view.needs

    def solution(self, terms):
        gemm = self.view.implicit_gemm(terms)
        kernel = Kernel(
            "plain", lambda signature: render(PLAIN_LOOP, host_target(), view=self.view, signature=signature)
        )
        return Solution(gemm.rules, (Launch(kernel, gemm.arguments, (gemm.batch, 1, 1), 0),))


def plain_solution(direction, layout, specialization, vector, wide, repack):
    target = find_target(host_target())
    request = Request(target, "conv", "plain", "f32", "f32", layout, specialization, {}, direction, repack)
    return conv_solution(request, PlainDesign(ConvView.of(request, vector, wide)))


def run(solution, problem, arrays, entry):
    fields = problem.fields()
    arrays = {**arrays, "workspace": np.full(evaluate(solution.workspace_bytes, fields) // 4, np.nan, np.float32)}

    def number(value):
        if isinstance(value, Pointer):
            return arrays[evaluate(value.buffer, fields)].ctypes.data + evaluate(value.byte_offset, fields)
        return evaluate(value, fields)

    for launch in solution.launches:
        formats = "".join(FORMATS[argument.type] for argument in launch.arguments)
        packed = struct.pack(formats, *(number(argument.value) for argument in launch.arguments))
        for block in range(number(launch.grid[0]) if number(launch.when) else 0):
            entry(launch)(packed, ctypes.c_int64(block), None)


def random_problem(draw, direction, pointwise):
    while True:
        rank, groups = draw.randint(1, 3), draw.choice([1, 1, 2, 3])
        ranges = {"image": (1, 8), "stride": (1, 4), "dilation": (1, 4), "filter": (1, 1 if pointwise else 4)}
        ranges |= dict.fromkeys(("pad", "pad_end"), (0, 0 if pointwise else 3))
        axes = {key: tuple(draw.randint(*bounds) for _ in range(rank)) for key, bounds in ranges.items()}
        c, k = (groups * draw.choice([1, 3, 4, 8]) for _ in "ck")
        layout = draw.choice(["nchw", "nhwc", "gnhwc"])
        try:
            return ConvProblem(
                n=draw.randint(1, 2), c=c, k=k, groups=groups, direction=direction, layout=layout, **axes
            )
        except ArgumentError:
            continue


def reference(problem, tensors):
    """All three tensors' results, from PyTorch's forward convolution and its gradients."""
    x, w, y = (torch.tensor(np.nan_to_num(tensors[name]), dtype=torch.float64, requires_grad=True) for name in "xwy")
    pads = [each for pair in zip(problem.pad[::-1], problem.pad_end[::-1], strict=True) for each in pair]
    padded = torch.nn.functional.pad(x.transpose(0, 1).flatten(1, 2), pads)
    convolve = getattr(torch.nn.functional, f"conv{len(problem.image)}d")
    result = convolve(padded, w.flatten(0, 1), None, problem.stride, 0, problem.dilation, problem.groups)
    result = result.unflatten(1, (problem.groups, -1)).transpose(0, 1)
    result.backward(y)
    return {"forward": result.detach(), "backward_data": x.grad, "backward_weight": w.grad}[problem.direction].numpy()


def laid_out(operand, fill):
    """An array with the operand's strides, amid NaN."""
    whole = np.full(np.prod(operand.shape) + 128, np.nan, np.float32)
    array = np.lib.stride_tricks.as_strided(whole[64:], operand.shape, [4 * stride for stride in operand.strides])
    array[...] = fill
    return whole, array


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    ("layout", "specialization", "vector", "wide", "repack"),
    [
        ("nhwc", "default", 4, False, True),
        ("nhwc", "filter1x1_pad0", 4, False, True),
        ("nhwc", "odd_c", 1, True, True),
        ("nchw", "odd_c", 1, False, True),
    ],
)
def test_views_agree_with_pytorch(tmp_path, direction, layout, specialization, vector, wide, repack):
    solution = plain_solution(direction, layout, specialization, vector, wide, repack)

    @functools.cache
    def entry(launch):
        path = tmp_path / f"{solution.launches.index(launch)}.so"
        path.write_bytes(compile_source(launch.source(), host_target()).data)
        return ctypes.CDLL(str(path))[launch.kernel.symbol]

    draw, values = random.Random(0), np.random.default_rng(0)
    for _ in range(60):
        problem = random_problem(draw, direction, specialization == "filter1x1_pad0")
        assert all(evaluate(rule.holds, problem.fields()) for rule in solution.rules), problem
        placed = {
            name: laid_out(operand, np.nan if name == "out" else values.integers(-5, 6, operand.shape))
            for name, operand in problem.operands.items()
        }
        arrays = {name: array for name, (_, array) in placed.items()}
        run(solution, problem, arrays, entry)
        tensors = {
            "x": arrays.get("x", arrays["out"]),
            "w": arrays.get("w", arrays["out"]),
            "y": arrays.get("dy", arrays["out"]),
        }
        np.testing.assert_array_equal(arrays["out"], reference(problem, tensors), str(problem))
        assert np.count_nonzero(~np.isnan(placed["out"][0])) == arrays["out"].size


@pytest.mark.parametrize(("wide", "accepted"), [(False, False), (True, True)])
def test_only_a_wide_view_takes_an_input_past_2_to_the_31(wide, accepted):
    problem = ConvProblem(n=1, c=8, k=8, image=(2**14, 2**14 + 1), filter=3, layout="nhwc")
    rules = plain_solution("forward", "nhwc", "odd_c", 1, wide, repack=False).rules
    assert all(evaluate(rule.holds, problem.fields()) for rule in rules) == accepted


def test_strided_backward_data_multiplies_no_inserted_zeros():
    problem = ConvProblem(n=2, c=8, k=8, image=(16, 16), filter=4, stride=2, pad=1, direction="backward_data")
    terms = conv_terms(Request(find_target("sm_80"), "conv", "", "f32", "f32", "nhwc", "default", {}, "backward_data"))
    gemm = ConvView("backward_data", "f32", "f32", channels_first=False).implicit_gemm(terms)
    assert 2 * evaluate(gemm.m * gemm.n * gemm.k * gemm.batch, problem.fields()) == problem.flops
