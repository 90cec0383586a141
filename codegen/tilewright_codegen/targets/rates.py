"""The fitted rates of the cost models, which stand in the targets' files: a table for each model."""

import math
from types import SimpleNamespace

from . import find_target
from .files import TargetFileError
from .target import Target

#: The GPU whose rates are taken for those that a target's file does not give.
_MEASURED = "sm_90a"


def fitted_rates(target: Target, table: str) -> SimpleNamespace:
    """The numbers of one table, as attributes. Raises `TargetFileError` for one that no model could use."""
    borrowed, own = find_target(_MEASURED).tables[table], target.tables.get(table, {})
    for key, value in own.items():
        where = f"{target.name}'s file, [{table}]"
        if key not in borrowed:
            raise TargetFileError(f"{where}: there is no rate {key!r:.60}; the rates are {', '.join(borrowed)}.")
        if type(value) not in (int, float) or not 0 < value < math.inf:
            raise TargetFileError(f"{where}: {key} must be a number above 0, not {value!r:.60}.")
    return SimpleNamespace(**{**borrowed, **own})
