"""Makes one weight (E, K, N) of those that a checkpoint keeps for each expert, with nothing dequantised."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..dtypes import numpy_dtype
from .homes import Home, aligned_zeros, on_host
from .packing import from_panels, to_panels
from .storage import ORDER, Storage
from .weight import Weight, order_digests

#: For each expert, the weights (K, N) that stand side by side in its matrix.
Experts = Sequence[Sequence[Weight]]


def common_storage(*matrices: Experts) -> Storage | None:
    """The storage that holds them all, as one call needs it. None if they differ, or if neighbours' act-orders do."""
    weights = [weight for experts in matrices for parts in experts for weight in parts]
    longest = max(weights, key=lambda each: each.shape[0])
    storage = longest.storage._replace(act_order=any(each.storage.act_order for each in weights))
    is_alike = all(
        each.storage._replace(act_order=storage.act_order) == storage.settled(each.shape[0]) for each in weights
    )
    is_alike &= all(len({each.orders for each in parts}) == 1 for experts in matrices for parts in experts)
    return storage if is_alike else None


def stacked(experts: Experts, storage: Storage) -> Weight:
    first = experts[0][0]
    k, n = first.shape[0], sum(each.shape[1] for each in experts[0])
    storage = storage.settled(k)
    operands = storage.operands(len(experts), k, n)
    packed = {ending: aligned_zeros(each.shape, numpy_dtype(each.dtype)) for ending, each in operands.items()}
    for index, parts in enumerate(experts):
        for ending, array in packed.items():
            if ending == ORDER:
                array[index] = on_host(parts[0].arrays[ORDER])[0] if parts[0].orders else np.arange(k)
            else:
                columns = [from_panels(on_host(each.arrays[ending])[0], each.shape[1]) for each in parts]
                to_panels(np.hstack(columns), array[index])
    home = Home.of("the weight", first.arrays[""])
    arrays = {ending: home.holding(array) for ending, array in packed.items()}
    return replace(first, storage=storage, shape=(len(experts), k, n), arrays=arrays, orders=order_digests(packed))
