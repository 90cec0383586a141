"""An imported weight: its repacked arrays, and what they stand for."""

import hashlib
import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np

from ..checks import one_of, whole_number
from ..dtypes import dtype_name, is_integer, numpy_dtype
from ..errors import ArgumentError, ArgumentTypeError
from .codes import Array
from .formats import FORMATS
from .homes import Home, aligned_zeros, on_host
from .packing import Quantised, dequantized, repack
from .storage import ORDER, Storage
from .tensors import Tensors


@final
@dataclass(frozen=True, eq=False, repr=False)
class Weight:
    """A quantised matrix of `shape` (K, N), or (E, K, N) for experts. `import_weight` makes one."""

    storage: Storage
    shape: tuple[int, ...]
    #: By the ending of their buffers' names, as `Storage.operands` gives them.
    arrays: Mapping[str, Any]
    #: With act-order, a digest of each matrix's order. Weights that are multiplied together must agree in it.
    orders: tuple[bytes, ...] = ()

    @property
    def buffers(self) -> dict[str, Any]:
        """The arrays, by their names in a problem whose `b` this is."""
        return {f"b{ending}": array for ending, array in self.arrays.items()}

    @property
    def nbytes(self) -> int:
        return sum(int(array.nbytes) for array in self.arrays.values())

    @property
    def device(self) -> str:
        return self._home.device

    def to(self, device: Any) -> "Weight":
        """The weight on `cpu`, or on a GPU such as `cuda:1`. The bytes are the same everywhere."""
        home = self._home.moved(device)
        if home.framework == self._home.framework == "torch":
            return replace(self, arrays={ending: array.to(home.device) for ending, array in self.arrays.items()})
        if home == self._home:
            return self
        return replace(self, arrays={ending: home.holding(on_host(array)) for ending, array in self.arrays.items()})

    def dequantize(self, dtype: Any = "f32") -> Any:
        """A new dense array of the weight's shape, where the weight is. It is worked out in f32, on the host."""
        name = dtype_name(dtype)
        if is_integer(name):
            raise ArgumentError(f"a weight is dequantised to a floating-point type, not to {name}")
        arrays, (k, n) = {ending: on_host(array) for ending, array in self.arrays.items()}, self.shape[-2:]
        dense = np.empty((len(arrays[""]), k, n), numpy_dtype(name))
        for index, matrix in enumerate(dense):
            with np.errstate(over="ignore"):
                matrix[...] = dequantized(self.storage, _matrix_of(arrays, index), k, n)
        return self._home.holding(dense.reshape(self.shape))

    def __getitem__(self, expert: int) -> "Weight":
        """One expert's matrix, in the same memory."""
        if len(self.shape) < 3 or not hasattr(expert, "__index__"):
            raise ArgumentTypeError(f"only a weight (E, K, N) is indexed, by one expert's number; this is {self.shape}")
        at = range(self.shape[0])[operator.index(expert)]
        arrays = {ending: array[at : at + 1] for ending, array in self.arrays.items()}
        return Weight(self.storage, self.shape[1:], arrays, self.orders[at : at + 1])

    def __repr__(self) -> str:
        return f"<Weight {self.shape} of {self.storage}, {self.nbytes:,} bytes on {self.device}>"

    @property
    def _home(self) -> Home:
        return Home.of("the weight", self.arrays[""])


def import_weight(format: str, /, *, group: int | None = None, **given: Any) -> Weight:
    """Repacks a checkpoint's tensors, one matrix at a time on the host, and puts the result where they are."""
    name = one_of("a weight's format", str(format).replace("-", "_"), FORMATS)
    record, arrays = FORMATS[name], {key: array for key, array in given.items() if array is not None}
    missing, unknown = set(record.required) - set(arrays), set(arrays) - {*record.required, *record.optional}
    if missing or unknown:
        takes = ", ".join(record.required) + f", and optionally {' and '.join(record.optional)}" * bool(record.optional)
        fault = f"it has no {', '.join(sorted(unknown))}" if unknown else f"give {', '.join(sorted(missing))} too"
        raise ArgumentTypeError(f"{name} takes {takes}; {fault}")
    if isinstance(arrays.get("weight_shape"), tuple | list):
        arrays["weight_shape"] = np.array(arrays["weight_shape"])
    homes, first = {key: Home.of(key, array) for key, array in arrays.items()}, record.required[0]
    shape = tuple(arrays[first].shape)
    if 0 in shape:
        raise ArgumentError(f"{name}: {first} is empty, with shape {shape}")
    leading = shape[:1] if len(shape) == record.rank + 1 else ()
    tensors = Tensors(name, arrays, None if group is None else whole_number("group", group, -1), leading)
    matrices = [record.read(replace(tensors, expert=index)) for index in range(leading[0] if leading else 1)]

    k, n = matrices[0].k, matrices[0].scales.shape[1]
    if any(each.k != k for each in matrices):
        raise ArgumentError(f"{name}: the experts differ in k, so they cannot be one weight")
    act_order = any(map(_is_out_of_order, matrices))
    try:
        storage = Storage(matrices[0].code.name, matrices[0].group, matrices[0].zeros is not None, act_order).settled(k)
    except ArgumentError as error:
        raise ArgumentError(
            f"{name}: k is {k}, and the scales have {len(matrices[0].scales)} groups; {error}"
        ) from None
    operands = storage.operands(len(matrices), k, n)
    packed = {ending: aligned_zeros(each.shape, numpy_dtype(each.dtype)) for ending, each in operands.items()}
    for index, matrix in enumerate(matrices):
        repack(matrix, _matrix_of(packed, index))
    held = {ending: homes[first].holding(array) for ending, array in packed.items()}
    return Weight(storage, (*leading, k, n), held, order_digests(packed))


def order_digests(arrays: Mapping[str, Array]) -> tuple[bytes, ...]:
    return tuple(hashlib.sha256(order.tobytes()).digest() for order in arrays.get(ORDER, ()))


def _is_out_of_order(matrix: Quantised) -> bool:
    return matrix.groups is not None and bool((matrix.groups[1:] < matrix.groups[:-1]).any())


def _matrix_of(arrays: Mapping[str, Array], index: int) -> dict[str, Array]:
    return {ending: array[index] for ending, array in arrays.items()}
