"""Lets an imported weight pass through the cache of calls as one array, so that it costs no more than a dense one."""

import sys
from collections.abc import Hashable, Sequence
from typing import Any

from ..arrays import FRAMEWORKS, Framework, framework_of
from ..weights import Weight
from .bound import Call


class ImportedWeights(Framework):
    def probe(self, array: Weight) -> tuple[Hashable, Any]:
        """Gives the addresses of all its arrays. The key is worked out again only if they have moved."""
        addresses: tuple[int, ...] = ()
        for each in array.arrays.values():
            addresses += (FRAMEWORKS[type(each)].address(each),)
        probed: tuple[str, tuple[int, ...]] = vars(array).get("_probed", ("", ()))
        if probed[1] != addresses:
            lies = {ending: framework_of(each).probe(each)[0] for ending, each in array.arrays.items()}
            # Text, since its hash is kept.
            probed = vars(array)["_probed"] = (
                sys.intern(repr((array.storage, array.shape, array.orders, lies))),
                addresses,
            )
        return probed


FRAMEWORKS[Weight] = ImportedWeights()


class ImportedCall:
    """A call that gets a tuple of addresses for each weight. It reads so many of each, by the weight's slot."""

    def __init__(self, call: Call, counts: Sequence[tuple[int, int]]) -> None:
        self._call, self._counts = call, sorted(counts, reverse=True)

    def run(self, first: Any, out: Any, addresses: tuple[Any, ...]) -> Any:
        return self._call.run(first, out, self._spread(addresses))

    def run_on(self, first: Any, out: Any, addresses: tuple[Any, ...], stream: Any) -> Any:
        return self._call.run_on(first, out, self._spread(addresses), stream)

    def _spread(self, addresses: tuple[Any, ...]) -> tuple[int, ...]:
        for slot, count in self._counts:
            addresses = addresses[:slot] + addresses[slot][:count] + addresses[slot + 1 :]
        return addresses
