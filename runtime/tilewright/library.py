"""A loaded library: its instances, its choices and its operations."""

import os
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from .caching import remember
from .checks import one_of, whole_number
from .devices import Device, Location
from .dtypes import dtype_name
from .errors import ArgumentError, ArgumentTypeError, UnservedError
from .launch.dispatch import Dispatcher
from .launch.execution import Executable
from .launch.plans import Plan
from .launch.quantizing import QuantizePlan, quantized
from .manifest import Instance, Manifest
from .ops import OPERATIONS
from .ops.binding import Binding, CallOptions
from .ops.conv.call import TRANSPOSED, conv_call, hashable
from .ops.experts.call import experts_call
from .ops.gemm.call import gemm_call
from .ops.grouped_gemm.call import grouped_call
from .ops.quantize.call import QuantizeOptions
from .problems import Operand, Problem, as_problem
from .select.catalog import Catalog, Query
from .select.selector import Choice, Selector
from .select.sites import TargetFinder, target_name
from .settings import selection_key, user_path
from .weights import Weight, import_weight

PathLike = str | os.PathLike[str]


def load(path: PathLike | None = None, *, db: PathLike | None = None) -> "Library":
    """Opens a library: `path`, else `TILEWRIGHT_LIBRARY`, else `generated/lib`. Binaries load on first use.

    `db` is a tuning file, in place of `TILEWRIGHT_TUNING_DB`.
    """
    return Library(Manifest(os.environ.get("TILEWRIGHT_LIBRARY") or "generated/lib" if path is None else path), db=db)


class Library:
    """Safe to share between threads. A `stand_in` device, such as an emulator, runs every GPU target."""

    def __init__(self, manifest: Manifest, *, db: PathLike | None = None, stand_in: Device | None = None) -> None:
        self.manifest = manifest
        self.catalog = Catalog(manifest)
        self.sites = TargetFinder(manifest, stand_in)
        self.use_tuning(db)

    @property
    def targets(self) -> list[str]:
        return list(self.manifest.targets)

    def use_tuning(self, db: PathLike | None) -> None:
        """Reads choices from this tuning file from now on, or for None from `TILEWRIGHT_TUNING_DB`, anew."""
        self.db = None if db is None else user_path(db).absolute()
        self._selector = Selector(self.catalog, self.db)
        self._selected: dict[Hashable, Instance] = {}
        self._dispatch = Dispatcher(self._resolve).__call__  # bound, it is quicker to call
        #: For layers above to keep calls that are ready to repeat. It is emptied when the choices may change.
        self.shortcuts: dict[Hashable, Any] = {}

    def instances(
        self,
        *,
        op: str | None = None,
        target: str | None = None,
        dtype: Any = None,
        layout: str | None = None,
        kernel: str | None = None,
        out_dtype: Any = None,
        specialization: str | None = None,
        direction: str | None = None,
    ) -> list[Instance]:
        """The instances that match every filter given."""
        if target:
            with suppress(UnservedError):
                target = self.sites.target(target)
        wanted = {
            "op": op and one_of("op", op, OPERATIONS),
            "target": target and target_name(target),
            "dtype": None if dtype is None else dtype_name(dtype),
            "out_dtype": None if out_dtype is None else dtype_name(out_dtype),
            "layout": layout and _layout_of_any_operation(layout),
            "kernel": kernel,
            "specialization": specialization,
            "direction": direction,
        }
        filters = [(key, value) for key, value in wanted.items() if value]
        return [each for each in self.manifest.instances if all(getattr(each, key) == value for key, value in filters)]

    def instance(self, name: str | Instance) -> Instance:
        return self._selector.named(self.sites.instance_name(str(name)))

    def select(
        self,
        problem: Problem | str,
        target: str | None = None,
        *,
        deterministic: bool = True,
        batch_invariant: bool = False,
    ) -> Instance:
        """The instance that a call would run. Needs no device; raises `UnservedError` where none applies."""
        key = problem, target, deterministic, batch_invariant, selection_key()
        try:
            return self._selected[key]
        except (KeyError, TypeError):
            pass
        choice = self.choose(problem, target, deterministic=deterministic, batch_invariant=batch_invariant)
        return remember(self._selected, key, choice.instance)

    def candidates(self, problem: Problem | str, target: str | None = None, **demands: bool) -> list[Instance]:
        """Every instance that applies, best first. Takes `deterministic` and `batch_invariant`."""
        return [choice.instance for choice in self.choices(problem, target, **demands)]

    def choose(
        self,
        problem: Problem | str,
        target: str | None = None,
        *,
        instance: str | Instance | None = None,
        parameters: Mapping[str, int] | None = None,
        **demands: bool,
    ) -> Choice:
        """`select` in full: the instance, the reason and the launches. `parameters` pins launch parameters."""
        query = self._query(problem, target or self._target_of(instance), **demands)
        return self._choose(query, instance, parameters)

    def choices(self, problem: Problem | str, target: str | None = None, **demands: bool) -> list[Choice]:
        """`candidates` in full."""
        query = self._query(problem, target, **demands)
        return self._selector_for(query).candidates(query)

    def rejections(
        self, problem: Problem | str, target: str | None = None, **demands: bool
    ) -> list[tuple[Instance, str]]:
        """Each instance of the target and operation that is not chosen, with the reason."""
        query, winner = self._query(problem, target, **demands), None
        selector = self._selector_for(query)
        with suppress(UnservedError):
            winner = selector.choose(query)
        return selector.rejections(query, winner)

    def launch_parameters(self, instance: str | Instance) -> dict[str, list[int]]:
        """The values worth trying for each of an instance's launch parameters."""
        found = self.instance(instance)
        entry = self._catalog_of(found.name).recipes[found.recipe].entry
        return {parameter["name"]: parameter["choices"] for parameter in entry["parameters"]}

    def plan(
        self,
        problem: Problem | str,
        target: str | None = None,
        *,
        instance: str | Instance | None = None,
        parameters: Mapping[str, int] | None = None,
        device: int | None = None,
        deterministic: bool = True,
        batch_invariant: bool = False,
    ) -> Plan:
        """Chooses and loads once. `device` is a GPU's ordinal; the default is the current one."""
        target = self.sites.target(target or self._target_of(instance))
        runner = self.sites.device(target, None if device is None else whole_number("device", device, 0))
        query = Query(as_problem(problem), self.sites.on(target, runner), deterministic, batch_invariant)
        kind = QuantizePlan if query.problem.further_outputs else Plan
        return kind(*self._loadable(self._choose(query, instance, parameters)), runner)

    def gemm(
        self,
        a: Any,
        b: Any,
        out: Any = None,
        *,
        alpha: float = 1.0,
        beta: float = 0.0,
        bias: Any = None,
        activation: str | None = None,
        epilogue: str | None = None,
        operands: Mapping[str, Any] | None = None,
        gating: str | None = None,
        scale_a: Any = None,
        scale_b: Any = None,
        out_dtype: Any = None,
        precision: str | None = None,
        instance: str | Instance | None = None,
        target: str | None = None,
        stream: Any = None,
        deterministic: bool = True,
        batch_invariant: bool = False,
    ) -> Any:
        """`activation(alpha * scale_a * scale_b * (a @ b) + beta * out + bias)`, broadcast as `numpy.matmul` does.

        An `epilogue`, a formula over `operands`, takes the activation's place. `b` may be a tuple, joined along n.
        `precision="tf32"` lets a GPU round f32 inputs to TF32, as it does in every operation.
        It may also be what `import_weight` gives, or a tuple of such weights. For fp8, the scales may be those of
        blocks: (m, ceil(k / 128)) as `quantize` gives them, and (ceil(k / 128), ceil(n / 128)).
        """
        options, arrays = gemm_call(
            a, b, alpha, beta, bias, scale_a, scale_b, operands, epilogue, gating, activation, out_dtype
        )
        settings = precision, instance, target, deterministic, batch_invariant, selection_key()
        return self._dispatch(options, arrays, out, stream, settings)

    def grouped_gemm(
        self,
        a: Any,
        b: Any,
        offsets: Any,
        out: Any = None,
        *,
        alpha: float = 1.0,
        beta: float = 0.0,
        bias: Any = None,
        activation: str | None = None,
        epilogue: str | None = None,
        operands: Mapping[str, Any] | None = None,
        gating: str | None = None,
        scale_a: Any = None,
        scale_b: Any = None,
        out_dtype: Any = None,
        precision: str | None = None,
        instance: str | Instance | None = None,
        target: str | None = None,
        stream: Any = None,
        deterministic: bool = True,
        batch_invariant: bool = False,
    ) -> Any:
        """A product for each group: (T, K) x (G, K, N) gives (T, N), and (M, T) x (T, N) gives (G, M, N).

        `offsets` holds the end of each group along T, as i32. Rows of the output past the last end are not touched.
        By rows, a and b may be fp8 with block scales, of which `scale_b` has a matrix for each group.
        """
        options, arrays = grouped_call(
            (a, b, offsets), alpha, beta, bias, scale_a, scale_b, operands, epilogue, gating, activation, out_dtype
        )
        settings = precision, instance, target, deterministic, batch_invariant, selection_key()
        return self._dispatch(options, arrays, out, stream, settings)

    def experts(
        self,
        x: Any,
        ids: Any,
        weights: Any,
        gate_up: Any,
        down: Any,
        out: Any = None,
        *,
        bias: Any = None,
        down_bias: Any = None,
        epilogue: str | None = None,
        operands: Mapping[str, Any] | None = None,
        gating: str | None = None,
        out_dtype: Any = None,
        precision: str | None = None,
        instance: str | Instance | None = None,
        target: str | None = None,
        stream: Any = None,
        deterministic: bool = True,
        batch_invariant: bool = False,
    ) -> Any:
        """For each token t, the sum over j of `weights[t, j] * (f(x[t] @ gate_up[e]) @ down[e])`, for e = `ids[t, j]`.

        f is the `epilogue`, by default `silu(gate) * up`. An id that names no expert adds nothing.
        """
        inputs = x, ids, weights, gate_up, down
        options, arrays = experts_call(inputs, bias, down_bias, operands, epilogue, gating, out_dtype)
        settings = precision, instance, target, deterministic, batch_invariant, selection_key()
        return self._dispatch(options, arrays, out, stream, settings)

    def quantize(
        self,
        x: Any,
        out: Any = None,
        scales: Any = None,
        *,
        out_dtype: Any = None,
        instance: str | Instance | None = None,
        target: str | None = None,
        stream: Any = None,
        deterministic: bool = True,
        batch_invariant: bool = False,
    ) -> tuple[Any, Any]:
        """x in fp8, and an f32 scale for each 128 along its last axis: the `a` and `scale_a` of a product.

        The format is by default the one that the target multiplies.
        """
        settings = None, instance, target, deterministic, batch_invariant, selection_key()
        return quantized(self._dispatch, QuantizeOptions(out_dtype), (x, out, scales), stream, settings)

    def import_weight(self, format: str, /, *, group: int | None = None, **tensors: Any) -> Weight:
        """Repacks a quantised matrix, given by the tensors that a checkpoint has for it, to be the `b` of a product.

        The size of a `group` follows from the shapes. If it is given, it is checked against them.
        """
        return import_weight(format, group=group, **tensors)

    def conv(
        self, x: Any, w: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1, **options: Any
    ) -> Any:
        """Convolves x with w. Takes `bias`, `activation`, `epilogue`, `operands`, `layout` and the usual options."""
        return self._convolve("forward", (x, w), None, (stride, padding, dilation, groups), **options)

    def conv_backward_data(
        self,
        dy: Any,
        w: Any,
        x_shape: Sequence[int],
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        **options: Any,
    ) -> Any:
        """The gradient of `conv` with respect to x."""
        return self._convolve("backward_data", (dy, w), x_shape, (stride, padding, dilation, groups), **options)

    def conv_backward_weight(
        self,
        x: Any,
        dy: Any,
        w_shape: Sequence[int],
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        **options: Any,
    ) -> Any:
        """The gradient of `conv` with respect to w."""
        return self._convolve("backward_weight", (x, dy), w_shape, (stride, padding, dilation, groups), **options)

    def conv_transpose(
        self,
        x: Any,
        w: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
        *,
        batch_invariant: bool = False,
        **options: Any,
    ) -> Any:
        """The transposed convolution of x with w, which is (C, K / groups, *filter). Takes the options of `conv`."""
        window = stride, padding, dilation, groups
        return self._convolve(TRANSPOSED, (x, w), None, window, hashable(output_padding), batch_invariant, **options)

    def __repr__(self) -> str:
        return f"<Library of {len(self.manifest.instances)} instances for {', '.join(self.targets)}>"

    def _convolve(
        self,
        direction: str,
        inputs: tuple[Any, Any],
        shape: Any,
        window: tuple[Any, Any, Any, Any],
        output_padding: Any = 0,
        batch_invariant: bool = False,
        /,
        *,
        layout: str | None = None,
        bias: Any = None,
        activation: str | None = None,
        epilogue: str | None = None,
        operands: Mapping[str, Any] | None = None,
        out: Any = None,
        out_dtype: Any = None,
        precision: str | None = None,
        instance: str | Instance | None = None,
        target: str | None = None,
        stream: Any = None,
        deterministic: bool = True,
        **unknown: Any,
    ) -> Any:
        if unknown:
            raise ArgumentTypeError(f"a convolution takes no {', '.join(unknown)}")
        rest = *hashable(window), layout, hashable(shape), activation, out_dtype, None, output_padding
        options, arrays = conv_call(direction, inputs, bias, operands, epilogue, rest)
        settings = precision, instance, target, deterministic, batch_invariant, selection_key()
        return self._dispatch(options, arrays, out, stream, settings)

    def _resolve(
        self, options: CallOptions, operands: Mapping[str, Operand], place: Location, settings: tuple[Any, ...]
    ) -> tuple[Binding, Executable | None]:
        precision, *demands, _ = settings
        if isinstance(options, QuantizeOptions) and options.out_dtype is None and "out" not in operands:
            options = QuantizeOptions(self._fp8_type(place, *demands[:2]))
        binding = options.bind(operands)
        if precision is not None:
            binding = replace(binding, problem=binding.problem.replace(precision=precision))
        return binding, None if 0 in binding.out.shape else self.executable(binding.problem, place, *demands)

    def _fp8_type(self, place: Location, instance: str | Instance | None, target: str | None) -> str | None:
        if instance is not None:
            return self.instance(instance).out_dtype
        if target_name(target or "native") == "native":
            target = self.sites.for_arrays(place, None)[0].target
        return min((each.out_dtype for each in self.instances(op="quantize", target=target)), default=None)

    def executable(
        self,
        problem: Problem,
        place: Location,
        instance: str | Instance | None,
        target: str | None,
        deterministic: bool,
        batch_invariant: bool,
    ) -> Executable:
        """What runs a call whose arrays are at `place`. A library that compiles on demand overrides this."""
        hardware, device = self.sites.for_arrays(place, target or self._target_of(instance))
        choice = self._choose(Query(problem, hardware, bool(deterministic), bool(batch_invariant)), instance, None)
        return Executable(*self._loadable(choice), device)

    def _loadable(self, choice: Choice) -> tuple[Catalog, Choice]:
        """What is loaded for a choice, and from where. A library of static shapes puts its own instance in."""
        return self.catalog, choice

    def _catalog_of(self, instance: str) -> Catalog:
        return self.catalog

    def _selector_for(self, query: Query, instance: str | Instance | None = None) -> Selector:
        """A library that compiles on demand has further instances for a formula that its specs lack."""
        return self._selector

    def _query(self, problem: Problem | str, target: str | None, **demands: bool) -> Query:
        return Query(as_problem(problem), self.sites.for_selection(target), **demands)

    def _target_of(self, instance: str | Instance | None) -> str | None:
        if instance is None:
            return None
        return (
            str(instance).partition(".")[0] if self.manifest.may_have(str(instance)) else self.instance(instance).target
        )

    def _choose(self, query: Query, instance: str | Instance | None, parameters: Mapping[str, int] | None) -> Choice:
        if query.batch_invariant:
            next(query.problem.invariance_probes())  # raises for an operation that has none
        selector = self._selector_for(query, instance)
        if instance is None:
            choice = selector.choose(query)
            return selector.force(query, choice.instance, parameters) if parameters else choice
        named = self.instance(self.sites.instance_name(str(instance), query.hardware.target))
        return selector.force(query, named, parameters or {})


def _layout_of_any_operation(layout: str) -> str:
    for operation in OPERATIONS.values():
        with suppress(ArgumentError):
            return operation.layout_name(layout)
    names = [name for operation in OPERATIONS.values() for name in operation.layouts]
    return one_of("layout", layout, sorted(set(names), key=names.index))
