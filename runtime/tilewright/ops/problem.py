"""What the problems of all operations share: their line, their epilogue, and what selection asks of them."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

from ..caching import cached_property
from ..checks import one_of, whole_number
from ..dtypes import DTYPES, IEEE, ITEMSIZE, PRECISIONS, TF32, dtype_name
from ..epilogue import ACTIVATIONS, GATINGS, Form, Formula, FormulaOperand, parse_formula
from ..epilogue.form import activations_of
from ..epilogue.operands import formula_operands
from ..errors import ArgumentError, ArgumentTypeError
from ..operand import FULL_ALIGNMENT, MOST_ELEMENTS, Operand
from ..weights import CODES, Storage
from .block_scales import SCALE_BLOCK, SCALE_NAMES
from .buffers import OPERAND_PREFIX, Buffer, operand_buffer

BIAS_NONE, BIAS_F32, BIAS_OUTPUT_TYPE = range(3)
#: The values of the field `operand_N_type`.
OPERAND_TYPES = ("number", "f32", "output", "input")
#: The default of a key that follows from the other values. It is always replaced on construction.
DERIVED: Any = None
#: The fields of a problem with dense matrices. `weight` counts from 1 through `CODES`.
NO_WEIGHT = {"weight": 0, "group_shift": 0, "group_size": 0, "zeros": 0, "act_order": 0}

Fields = dict[str, Any]
Kind = TypeVar("Kind", bound=type["Problem"])


class Probes(NamedTuple):
    """An instance is ranked on the `anchor` and must accept the `others`. If `general`, it then takes any call."""

    anchor: "Problem"
    others: Sequence["Problem"]
    general: bool


class Problem:
    """What is to be computed, apart from any data. Construction fills in defaults, so equal problems compare equal."""

    op: ClassVar[str]
    buffers: ClassVar[tuple[Buffer, ...]]
    #: The keys that are numbers of the epilogue. They choose no kernel, and a plan may vary them.
    scalars: ClassVar[tuple[str, ...]] = ()
    #: For each kind of a formula's operand but `full`, the axes of the output along which it may vary.
    operand_axes: ClassVar[Mapping[str, tuple[int, ...]]]
    #: The buffers that it writes beside `out`.
    further_outputs: ClassVar[tuple[str, ...]] = ()
    #: The attribute behind a key of the line, where they differ: `problem.operands` holds every buffer.
    attributes: ClassVar[Mapping[str, str]] = {"operands": "formula_operands"}
    #: What recipes call a buffer, where that is not its name.
    recipe_names: ClassVar[Mapping[str, str]] = {}

    direction: str
    dtype: str
    out_dtype: str
    precision: str
    layout: str
    align: int
    alpha: float
    beta: float
    bias: bool
    bias_dtype: str
    activation: str
    epilogue: str
    formula_operands: tuple[FormulaOperand, ...]
    gating: str = GATINGS[0]
    #: The keys of `Storage`, if the problem's weights are quantised.
    weight: str = ""
    group: int = 0
    zeros: bool = False
    act_order: bool = False
    scale_a: str = "none"
    scale_b: str = "none"

    @classmethod
    def keyword(cls) -> str:
        """The first word of its line."""
        return cls.op

    @property
    def inputs(self) -> tuple[str, ...]:
        """The buffers that a plan takes first."""
        raise NotImplementedError

    @property
    def gemm_sizes(self) -> tuple[int, int, int, int]:
        """Batch, m, n and k, as a matrix product."""
        raise NotImplementedError

    @property
    def sum_length(self) -> int:
        """The most products that go into one element of the output."""
        raise NotImplementedError

    @property
    def keeps_out(self) -> bool:
        """Whether a call may leave some of the output as it was."""
        return False

    @property
    def block_scales(self) -> tuple[str, ...]:
        """The names of the scales that change along k."""
        return tuple([name for name in SCALE_NAMES if getattr(self, name) == "block"])

    @property
    def neighbourhood(self) -> tuple[Any, ...]:
        """What a tuned problem must share with this one, beside its kind, to tell anything about it."""
        return self.layout, bool(self.block_scales)

    def invariance_probes(self) -> Iterator[Probes]:
        """The problems that settle a `batch_invariant` choice, in the order to try them."""
        raise ArgumentError("batch_invariant is for GEMMs and transposed convolutions")

    def _own_operands(self) -> dict[str, Operand]:
        raise NotImplementedError

    def _own_fields(self) -> Fields:
        raise NotImplementedError

    def _defaults(self) -> dict[str, Any]:
        """Those that follow from other values. A key whose default is "" is always printed."""
        raise NotImplementedError

    def _dense_operand(self, kind: str) -> tuple[int, ...]:
        """The strides that a formula's array has unless others are given."""
        raise NotImplementedError

    def _stride_fields(self, name: str, strides: Sequence[int]) -> Fields:
        """The fields of an array that has the output's axes."""
        raise NotImplementedError

    def _formula_result(self, own: Mapping[str, Operand]) -> Operand:
        """What a formula's arrays broadcast against, given the operation's own."""
        return own["out"]

    @cached_property
    def operands(self) -> dict[str, Operand]:
        """Each buffer that the problem uses, by name. A formula's arrays have the output's axes, and broadcast."""
        found = self._own_operands()
        for each in self.formula_operands:
            if each.dtype:
                result = self._formula_result(found)
                strides = self._strides_of(each, result)
                lengths = zip(result.shape, strides, strict=True)
                shape = tuple(length if stride else min(length, 1) for length, stride in lengths)
                found[self.buffer_of(each.name)] = Operand(shape, strides, each.dtype, each.align)
        return found

    def buffer_of(self, operand: str) -> str:
        return operand_buffer(operand, self.buffers)

    @cached_property
    def formula(self) -> Formula | None:
        return parse_formula(self.epilogue, [each.name for each in self.formula_operands]) if self.epilogue else None

    @cached_property
    def form(self) -> Form | None:
        """What a kernel must have compiled in, if anything."""
        kinds = {each.name: each.kind for each in self.formula_operands}
        return Form.of(self.formula, kinds, self.gating) if self.formula else None

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.gemm_sizes)

    @cached_property
    def kind(self) -> tuple[str, ...]:
        """What an instance must have in common with the problem, beside its target, before its rules are read."""
        compiled = (self.form.text, self.form.gating or "") if self.epilogue and self.form else ("", "")
        return self.op, self.direction, self.dtype, self.out_dtype, *compiled, self.weight

    def fields(self) -> Fields:
        """The numbers that recipes read. A stride along an axis of one element, or in an empty operand, is 0."""
        found, most_terms = self._own_fields(), DTYPES[self.dtype].most_terms
        found["activation"] = ACTIVATIONS.index(self.activation)
        found["bias_kind"] = BIAS_NONE if not self.bias else BIAS_F32 if self.bias_dtype == "f32" else BIAS_OUTPUT_TYPE
        found["bias_is_input"] = int(self.bias and self._type_of(self.bias_dtype) == "input")
        found["long_sums"] = int(most_terms is not None and self.sum_length > most_terms)
        found["tf32"] = int(self.precision == TF32)
        found |= self._weight_fields() if self.weight else NO_WEIGHT
        if self.epilogue and self.formula:
            found |= {field: ACTIVATIONS.index(name) for field, name in activations_of(self.formula).items()}
        for index, each in enumerate(self.formula_operands):
            name = f"{OPERAND_PREFIX}{index}"
            found[f"{name}_type"] = OPERAND_TYPES.index(self._type_of(each.dtype))
            found[f"{name}_value"], found[f"{name}_align"] = each.value or 0.0, each.align
            found |= self._stride_fields(name, self._strides_of(each, self._formula_result(self.operands)))
        return found

    def _weight_fields(self) -> Fields:
        shift = self.storage.group_shift
        values = [*CODES].index(self.weight) + 1, shift, 1 << shift, int(self.zeros), int(self.act_order)
        return dict(zip(NO_WEIGHT, values, strict=True))

    @property
    def storage(self) -> Storage:
        return Storage(self.weight, self.group, self.zeros, self.act_order)

    def with_weight(self, storage: Storage) -> Self:
        """The problem whose weights are quantised, where this one's are row-major."""
        return self.replace(**storage._asdict())

    def is_number(self, field: str) -> bool:
        """Whether a field is a number of the epilogue, which any instance of the problem takes at any value."""
        return field in self.scalars or field.endswith("_value")

    def with_usual_numbers(self) -> Self:
        usual = {key: vars(type(self))[key] for key in self.scalars}
        operands = [each if each.dtype else each._replace(value=1.0) for each in self.formula_operands]
        return self.replace(**usual, operands=operands)

    def without_formula(self) -> Self:
        return self.replace(epilogue="", operands=()) if self.epilogue else self

    def given(self) -> dict[str, Any]:
        """The sizes, type and layout, and each other value that differs from its default, by the line's keys."""
        defaults = _declared_defaults(type(self)) | self._defaults()  # type: ignore[arg-type]  # a class is hashable
        defaults |= {
            "out_dtype": DTYPES[self.dtype].outputs[0],
            "bias_dtype": self._checked_type("bias", None),
            "dtype": "",
            "layout": "",
        }
        values = ((key, getattr(self, self.attributes.get(key, key))) for key in defaults)
        return {key: value for key, value in values if value != defaults[key]}

    def replace(self, **changes: Any) -> Self:
        """A changed copy. Unlike `dataclasses.replace`, values that stood at their defaults follow the change."""
        return type(self)(**(self.given() | changes))

    def __str__(self) -> str:
        return " ".join((self.keyword(), *(f"{key}={_text(key, value)}" for key, value in self.given().items())))

    def _settle_precision(self) -> None:
        """Needs the types. It says nothing about any but f32."""
        given = one_of("precision", self.precision or IEEE, PRECISIONS)
        vars(self)["precision"] = given if self.dtype == "f32" else IEEE

    def _settle_epilogue(self, *, takes_activation: bool = True) -> None:
        """Needs the types. It comes before the output is settled, since a gate halves that."""
        values = vars(self)
        values["bias"] = bool(self.bias)
        values["bias_dtype"] = self._checked_type("bias", self.bias_dtype if self.bias else None)
        values["activation"] = one_of("activation", self.activation, ACTIVATIONS)
        given = self.formula_operands
        operands = {} if given == () else {each.name: each for each in formula_operands(given)}
        if self.epilogue in ("", None):
            values["epilogue"], values["formula_operands"] = "", ()
            if operands:
                raise ArgumentError(f"the operand {', '.join(operands)} needs an epilogue that uses it")
            return
        if self.activation != "none":
            raise ArgumentError(
                f"give an activation or an epilogue, not both; write {self.activation}(...) in the formula"
            )
        formula = parse_formula(self.epilogue, operands)
        values["epilogue"], values["formula_operands"] = formula.text, tuple(map(operands.get, formula.operands))
        activation = activations_of(formula)["activation"]
        if not operands and Form.of(formula, {}).shared_name == "plain" and (takes_activation or activation == "none"):
            values["epilogue"], values["activation"] = "", activation

    def _settle_storage(self, k: int) -> None:
        """For weights of up to k rows."""
        if not self.weight:
            raise ArgumentError("group, zeros and act_order describe a quantised weight; give one, as in weight=u4")
        vars(self).update(self.storage.settled(k)._asdict())
        if self.dtype not in (types := CODES[self.weight].factor_types):
            raise ArgumentTypeError(f"a weight of {self.weight} multiplies {', '.join(types)}, not {self.dtype}")
        if DTYPES[self.dtype].is_fp8 and (0 < self.group < SCALE_BLOCK or self.act_order):
            raise ArgumentError(f"fp8 by fp8 needs groups of at least {SCALE_BLOCK} and no act-order: {self.storage}")

    def _settle_strides(self, arrays: Mapping[str, Operand], aligned: Sequence[str]) -> None:
        """For a line that has `NAME_strides` for each of these dense arrays, and `align_NAME` for some."""
        values = vars(self)
        for name, dense in arrays.items():
            key = f"{name}_strides"
            given = tuple(whole_number(key, each) for each in values[key] or dense.strides)
            if len(given) != len(dense.shape):
                raise ArgumentError(f"{key} needs {len(dense.shape)} values, one for each axis of {name}")
            strides = dense._replace(strides=given).used_strides()
            values[key] = () if strides == dense.used_strides() else strides
            if name in aligned:
                key = "align" if values[f"align_{name}"] is None else f"align_{name}"
                values[f"align_{name}"] = alignment(key, values[key], dense.dtype)
        values["align"] = min(values[f"align_{name}"] for name in aligned)

    def _as_given(self, arrays: Mapping[str, Operand]) -> dict[str, Operand]:
        """The dense arrays of `_settle_strides`, with the line's strides and alignments."""
        values = vars(self)
        return {
            name: dense._replace(
                strides=values[f"{name}_strides"] or dense.strides, align=values.get(f"align_{name}", dense.align)
            )
            for name, dense in arrays.items()
        }

    def _settle_operands(self) -> None:
        """Needs the output, and comes last."""
        if self.formula_operands:
            out = self._formula_result(self._own_operands())
            vars(self)["formula_operands"] = tuple(self._settled(each, out) for each in self.formula_operands)
        for name, operand in self.operands.items():
            low, high = operand.span()
            if max(math.prod(operand.shape), (high - low) // ITEMSIZE[operand.dtype]) > MOST_ELEMENTS:
                raise ArgumentError(f"{name} is past the limit of 2^48 elements")

    def _settled(self, operand: FormulaOperand, out: Operand) -> FormulaOperand:
        name, kind = operand.name, operand.kind
        axes = range(len(out.shape)) if kind == "full" else self.operand_axes.get(kind)
        if axes is None:
            raise ArgumentError(f"{name} is {kind}; a {self.op} takes {', '.join(self.operand_axes)} and full operands")
        if operand.value is not None:
            return operand
        if operand.strides and len(operand.strides) != len(out.shape):
            raise ArgumentError(f"{name} needs {len(out.shape)} strides, one for each axis of the output")
        strides = tuple(whole_number(f"a stride of {name}", each) for each in self._strides_of(operand, out))
        if any(stride and axis not in axes for axis, stride in enumerate(strides)):
            raise ArgumentError(f"{name} is {kind}, which the strides {'x'.join(map(str, strides))} are not")
        dtype, dense = self._checked_type(name, operand.dtype), self._strides_of(operand._replace(strides=None), out)
        align = alignment(f"the alignment of {name}", operand.align, dtype)
        return operand._replace(dtype=dtype, strides=None if strides == dense else strides, align=align)

    def _strides_of(self, operand: FormulaOperand, out: Operand) -> tuple[int, ...]:
        dense = (0,) * len(out.shape) if operand.kind == "scalar" else self._dense_operand(operand.kind)
        return out._replace(strides=operand.strides or dense).used_strides()

    def _checked_type(self, name: str, dtype: object) -> str:
        found = dtype_name(dtype) if dtype else self.out_dtype
        if found not in ("f32", self.out_dtype, self.dtype):
            allowed = " or ".join(dict.fromkeys(("f32", self.dtype, self.out_dtype)))
            raise ArgumentTypeError(f"{name} must be f32, the inputs' or the output type ({allowed}), not {found}")
        return found

    def _type_of(self, dtype: str | None) -> str:
        return "number" if not dtype else "f32" if dtype == "f32" else "output" if dtype == self.out_dtype else "input"


@dataclass_transform(frozen_default=True, kw_only_default=True)
def problem_record(kind: Kind) -> Kind:
    """Makes a frozen dataclass whose keywords are the keys of its line."""
    record: Any = dataclasses.dataclass(frozen=True, kw_only=True)(kind)
    initialise = record.__init__
    defaults = {field.name: field.default for field in dataclasses.fields(record)}
    required = {name for name, default in defaults.items() if default is dataclasses.MISSING}

    @functools.wraps(initialise)
    def with_keys(self: Any, **values: Any) -> None:
        for key, attribute in kind.attributes.items():
            if key in values:
                values[attribute] = values.pop(key)
        # A frozen class's own constructor makes a call for each field, so it only words the errors.
        if len(filled := defaults | values) > len(defaults) or not values.keys() >= required:
            initialise(self, **values)
        vars(self).update(filled)
        self.__post_init__()

    record.__init__ = with_keys
    return kind


def line_keys(kind: Any) -> dict[str, dataclasses.Field[Any]]:
    keys = {attribute: key for key, attribute in kind.attributes.items()}
    return {keys.get(field.name, field.name): field for field in dataclasses.fields(kind)}


@functools.cache
def _declared_defaults(kind: Any) -> dict[str, Any]:
    return {key: field.default for key, field in line_keys(kind).items()}


def _text(key: str, value: Any) -> str:
    if key == "epilogue":
        return f'"{value}"'
    if isinstance(value, tuple):
        return ("," if key == "operands" else "x").join(map(str, value))
    return str(int(value) if isinstance(value, bool) else value).removesuffix(".0")


def alignment(name: str, value: object, dtype: str) -> int:
    """An address's alignment. One finer than an element's size is raised to it, since such arrays are copied."""
    number = whole_number(name, value, 1)
    if number & (number - 1):
        raise ArgumentError(f"{name} must be a power of two, not {number}")
    return max(min(number, FULL_ALIGNMENT), ITEMSIZE[dtype])
