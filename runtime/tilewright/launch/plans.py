"""A problem with its instance chosen and loaded, for calls of the least overhead."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..devices import HOST, Device, Location
from ..devices.base import Scratch
from ..errors import ArgumentError, ArgumentTypeError, UnservedError
from ..manifest.recipes import Refusal
from ..operand import Operand
from ..ops import OPERATIONS
from ..ops.binding import Binding, CallOptions
from ..select.catalog import Catalog
from ..select.selector import Choice
from .dispatch import Dispatcher
from .execution import Executable

#: Beside the epilogue's numbers, these fields and keys may differ from call to call.
_FREE_FIELDS = ("bias_kind", "bias_is_input", "scale_a_kind", "scale_b_kind", "tf32")
_FREE_KEYS = ("bias_dtype", "scale_a", "scale_b")


class Plan:
    """Call it with the problem's inputs. `choice` holds the instance, the reason and the launches."""

    def __init__(self, catalog: Catalog, choice: Choice, device: Device) -> None:
        self.problem = choice.query.problem
        self.choice = choice
        self.instance = choice.instance
        self.target = choice.instance.target
        self.device = device
        self._catalog = catalog
        self._executable = Executable(catalog, choice, device)
        self._dispatch = Dispatcher(self._resolve).__call__
        self._read = OPERATIONS[self.problem.op].planned_call(self.problem)
        self._further = len(self.problem.inputs) - 2
        self._optional = {each.name for each in self.problem.buffers if each.optional and each.role == "vector"}
        # The options of a call that has only the two inputs, and of one with a bias.
        self._usual = (
            []
            if self.problem.epilogue or len(self.problem.inputs) > 2
            else [self._read(0, 0, None, None, bias, None, None, None)[0] for bias in (None, 0)]
        )

    def __call__(
        self,
        first: Any,
        second: Any,
        *further: Any,
        out: Any = None,
        alpha: float | None = None,
        beta: float | None = None,
        bias: Any = None,
        scale_a: Any = None,
        scale_b: Any = None,
        operands: Mapping[str, Any] | None = None,
        stream: Any = None,
        **named: Any,
    ) -> Any:
        """Runs the problem on arrays that lie as it says. Alpha, beta and a formula's numbers default to its own.

        `out` may follow the inputs without its name. `named` are the operation's other optional arrays.
        """
        if len(further) != self._further or named:
            if len(further) == self._further + 1 and out is None:
                further, out = further[:-1], further[-1]
            if len(further) != self._further or not named.keys() <= self._optional:
                raise self._misuse(named)
        if alpha is beta is scale_a is scale_b is operands is None and self._usual and not isinstance(second, tuple):
            if bias is None:
                return self._dispatch(self._usual[0], (first, second), out, stream, None)
            return self._dispatch(self._usual[1], (first, second, bias), out, stream, None)
        options, arrays = self._read(first, second, *further, alpha, beta, bias, scale_a, scale_b, operands, **named)
        return self._dispatch(options, arrays, out, stream, None)

    def launch(self, addresses: Mapping[str, int], stream: int = 0, scratch: Scratch | None = None) -> None:
        """Runs on the addresses of `problem.operands`, by name, unchecked. `scratch` provides any workspace."""
        if 0 not in self.problem.operands["out"].shape:
            self._executable(tuple([addresses.get(name, 0) for name in self._executable.buffers]), stream, scratch)

    def __repr__(self) -> str:
        return f"<Plan of `{self.problem}` with {self.instance.name}>"

    def _misuse(self, named: Mapping[str, Any]) -> ArgumentTypeError:
        unknown = ", ".join(sorted(named.keys() - self._optional))
        wanted = f"no {unknown}" if unknown else f"{', '.join(self.problem.inputs)}, and then out"
        return ArgumentTypeError(f"a plan of {self.problem.keyword()} takes {wanted}")

    def _resolve(
        self, options: CallOptions, operands: Mapping[str, Operand], place: Location, _settings: None
    ) -> tuple[Binding, Executable | None]:
        if place not in (self.device.place, HOST):
            raise ArgumentError(f"the arrays are on {place}, but the plan is for {self.target} on {self.device.place}")
        try:
            binding = self._bind(options, operands)
        except ArgumentError as error:
            if not options.alternative:
                raise
            try:
                binding = self._bind(options.alternative, operands)
            except ArgumentError:
                raise error from None
        if 0 in binding.out.shape:
            return binding, None
        found = binding.problem
        changes = {key: getattr(found, key) for key in (*_FREE_KEYS, *found.scalars) if key in vars(found)}
        pairs = zip(self.problem.formula_operands, found.formula_operands, strict=True)
        changes["operands"] = [planned._replace(value=given.value) for planned, given in pairs]
        query = replace(self.choice.query, problem=self.problem.replace(**changes))
        if query == self.choice.query:
            return binding, self._executable
        try:
            solution = self._catalog.solve(self.instance, query, self.choice.solution.parameters)
        except Refusal as refusal:
            raise UnservedError(f"the plan's {self.instance.name} does not accept this call: {refusal}") from None
        return binding, Executable(self._catalog, replace(self.choice, query=query, solution=solution), self.device)

    def _bind(self, options: CallOptions, operands: Mapping[str, Operand]) -> Binding:
        binding = options.bind(operands)
        planned, found = self.problem, binding.problem
        mismatch = f"the plan is for `{planned}`, but the arrays make `{found}`"
        if (found.dtype, found.out_dtype) != (planned.dtype, planned.out_dtype):
            raise ArgumentTypeError(mismatch)
        missing = planned.operands.keys() - found.operands.keys()
        if found.bias != planned.bias or binding.loops or (missing and not getattr(options, "has_number_scale", False)):
            raise ArgumentError(mismatch)
        wanted = planned.fields()
        for name, value in found.fields().items():
            fits = value >= wanted[name] if name.endswith("_align") else value == wanted[name]
            if not fits and name not in _FREE_FIELDS and not planned.is_number(name):
                raise ArgumentError(f"{mismatch}: {name} is {value}, not {wanted[name]}")
        return binding
