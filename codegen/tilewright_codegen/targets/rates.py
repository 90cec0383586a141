"""The fitted rates of the cost models, which stand in the targets' files: a table for each model."""

import math
from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace

from . import find_target
from .files import TargetFileError
from .target import Target

#: The GPU and the CPU whose rates are taken for those that a target's file does not give.
_MEASURED_GPU, _MEASURED_CPU = "sm_90a", "cpu-avx2"


class _Trial(dict[str, object]):
    """A whole table that came from a fitter, not from a file, and may hold symbols."""

    def __eq__(self, other: object) -> bool:
        return self is other  # caches compare targets, and symbols have no truth value


def _measured(target: Target) -> Target:
    return find_target(_MEASURED_GPU if target.is_gpu else _MEASURED_CPU)


def rates_of(target: Target, table: str) -> dict[str, float]:
    """What a target's file gives of a table, over what it borrows."""
    return {**_measured(target).tables.get(table, {}), **target.tables.get(table, {})}


def with_rates(target: Target, table: str, rates: Mapping[str, object]) -> Target:
    return replace(target, tables={**target.tables, table: _Trial({**rates_of(target, table), **rates})})


def fitted_rates(target: Target, table: str) -> SimpleNamespace:
    """The numbers of one table, as attributes. Raises `TargetFileError` for one that no model could use."""
    borrowed, own = _measured(target).tables[table], target.tables.get(table, {})
    for key, value in () if isinstance(own, _Trial) else own.items():
        where = f"{target.name}'s file, [{table}]"
        if key not in borrowed:
            raise TargetFileError(f"{where}: there is no rate {key!r:.60}; the rates are {', '.join(borrowed)}.")
        if type(value) not in (int, float) or not 0 < value < math.inf:
            raise TargetFileError(f"{where}: {key} must be a number above 0, not {value!r:.60}.")
    return SimpleNamespace(**{**borrowed, **own})
