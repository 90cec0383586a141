"""A problem with its instance chosen and loaded, for calls of the least overhead."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..devices import HOST, Device, Place
from ..devices.base import Scratch
from ..errors import ArgumentError, ArgumentTypeError, UnservedError
from ..manifest.launches import LATER_BUFFERS
from ..manifest.recipes import Refusal
from ..ops.binding import Binding
from ..ops.conv.call import ConvOptions, ungrouped
from ..ops.gemm.call import GemmOptions, epilogue_numbers
from ..problems import BUFFERS, GemmProblem, Operand, Problem
from ..select.catalog import Catalog
from ..select.selector import Choice
from .dispatch import Dispatcher
from .execution import Executable

_MAY_DIFFER = ("alpha", "beta", "bias_kind", "scale_a_kind", "scale_b_kind")


class Plan:
    """Call it with the problem's two inputs. `choice` holds the instance, the reason and the launches."""

    def __init__(self, catalog: Catalog, choice: Choice, device: Device) -> None:
        self.problem = choice.query.problem
        self.choice = choice
        self.instance = choice.instance
        self.target = choice.instance.target
        self.device = device
        self._catalog = catalog
        self._executable = Executable(catalog, choice, device)
        self._dispatch = Dispatcher(self._resolve).__call__
        self._operation = _operation(self.problem)

    def __call__(
        self,
        first: Any,
        second: Any,
        out: Any = None,
        *,
        alpha: float | None = None,
        beta: float | None = None,
        bias: Any = None,
        scale_a: Any = None,
        scale_b: Any = None,
        stream: Any = None,
    ) -> Any:
        """Runs the problem on arrays that lie as it says. `alpha` and `beta` default to the problem's."""
        operation = self._operation
        if not (alpha is beta is scale_a is scale_b is None):
            if not isinstance(operation, GemmOptions):
                raise ArgumentError("a convolution takes no alpha, beta or scales")
            alpha, beta = operation.alpha if alpha is None else alpha, operation.beta if beta is None else beta
            alpha, beta, scale_a, scale_b, folded = epilogue_numbers(alpha, beta, scale_a, scale_b)
            operation = GemmOptions(alpha, beta, *operation[2:4], folded, *operation[5:])
        return self._dispatch(operation, (first, second, out, bias, scale_a, scale_b), stream, None)

    def launch(self, addresses: Mapping[str, int], stream: int = 0, scratch: Scratch | None = None) -> None:
        """Runs on the addresses of `problem.operands`, by name, unchecked. `scratch` provides any workspace."""
        names = (*self.problem.inputs, *LATER_BUFFERS[:-1])
        if 0 not in self.problem.operands["out"].shape:
            self._executable(tuple([addresses.get(name, 0) for name in names]), stream, scratch)

    def __repr__(self) -> str:
        return f"<Plan of `{self.problem}` with {self.instance.name}>"

    def _resolve(
        self, operation: Any, operands: Sequence[Operand | None], place: Place, _settings: None
    ) -> tuple[Binding, Executable | None]:
        if place not in (self.device.place, HOST):
            raise ArgumentError(f"the arrays are on {place}, but the plan is for {self.target} on {self.device.place}")
        try:
            binding = self._bind(operation, operands)
        except ArgumentError as error:
            if not (isinstance(operation, ConvOptions) and operation.layout == "nhwc"):
                raise
            # Channels-last tensors in PyTorch's axis order are the same memory.
            try:
                binding = self._bind(_operation(self.problem, "nchw"), operands)
            except ArgumentError:
                raise error from None
        if 0 in binding.out.shape:
            return binding, None
        varied = ("bias_dtype", "alpha", "beta", "scale_a", "scale_b")
        changes = {key: getattr(binding.problem, key) for key in varied if key in vars(self.problem)}
        query = replace(self.choice.query, problem=self.problem.replace(**changes))
        if query == self.choice.query:
            return binding, self._executable
        try:
            solution = self._catalog.solve(self.instance, query, self.choice.solution.parameters)
        except Refusal as refusal:
            raise UnservedError(f"the plan's {self.instance.name} does not accept this call: {refusal}") from None
        return binding, Executable(self._catalog, replace(self.choice, query=query, solution=solution), self.device)

    def _bind(self, operation: Any, operands: Sequence[Operand | None]) -> Binding:
        binding: Binding = operation.bind(operands)
        planned, found = self.problem, binding.problem
        mismatch = f"the plan is for `{planned}`, but the arrays make `{found}`"
        if (found.dtype, found.out_dtype) != (planned.dtype, planned.out_dtype):
            raise ArgumentTypeError(mismatch)
        missing = planned.operands.keys() - found.operands.keys()
        if found.bias != planned.bias or binding.loops or (missing and not operation.has_number_scale):
            raise ArgumentError(mismatch)
        wanted = planned.fields()
        for name, value in found.fields().items():
            fits = value >= wanted[name] if name.endswith("_align") else value == wanted[name]
            if not fits and name not in _MAY_DIFFER:
                raise ArgumentError(f"{mismatch}: {name} is {value}, not {wanted[name]}")
        return binding


def _operation(problem: Problem, axes: str | None = None) -> GemmOptions | ConvOptions:
    if isinstance(problem, GemmProblem):
        epilogue = problem.alpha, problem.beta, problem.activation, problem.out_dtype
        return GemmOptions(*epilogue, has_number_scale=False, column_major=problem.layout[2] == "c", fold=False)
    axes = axes or problem.layout
    return ConvOptions(
        problem.direction,
        problem.stride,
        tuple(zip(problem.pad, problem.pad_end, strict=True)),
        problem.dilation,
        problem.groups,
        axes,
        ungrouped([*BUFFERS[problem.direction]][2], problem.operands["out"], axes).shape,
        problem.activation,
        problem.out_dtype,
        memory_format=problem.layout,
    )
