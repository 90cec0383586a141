"""Says why a row gives no instance, and searches for the nearest tile that would."""

from collections.abc import Sequence
from dataclasses import replace

from ..blueprint import Blueprint, derive
from ..contract import Impossible, Request, TileValue
from ..kernels import find_family

_NUMBERS = (*range(17), *range(24, 513, 8), *range(576, 1025, 64), 2048, 4096)
_MOST_CHANGES = 3


def attempt(request: Request) -> Blueprint | Impossible:
    target = request.target
    if request.dtype not in target.dtypes:
        message = f"{target.name} has no {request.dtype}; its types are {', '.join(target.dtypes)}"
        return Impossible("the target lacks the type", message)
    try:
        return derive(request)
    except Impossible as error:
        return error


def explain(failures: Sequence[tuple[Request, Impossible]], *, search: bool) -> str:
    """The failure that a change of tile could cure, if there is one, and that change."""
    request, error = max(failures, key=lambda failure: bool(failure[1].keys))
    changes = _nearest(request, error, _MOST_CHANGES) if search else {}
    remedy = f" {', '.join(f'{key}: {value}' for key, value in changes.items())} works." if changes else ""
    return f"{error.message.rstrip('.')}.{remedy}"


def _nearest(request: Request, error: Impossible, most_changes: int) -> dict[str, TileValue]:
    """One change that works; failing that, one that cures this fault followed by changes that cure the next."""
    next_faults: dict[str, tuple[TileValue, Request, Impossible]] = {}
    for key in error.keys:
        for value in _candidates(request, key):
            changed = replace(request, tile={**request.tile, key: value})
            outcome = attempt(changed)
            if isinstance(outcome, Blueprint):
                return {key: value}
            if outcome.keys and key not in outcome.keys:
                next_faults.setdefault(key, (value, changed, outcome))
    for key, (value, changed, fault) in next_faults.items() if most_changes > 1 else ():
        if further := _nearest(changed, fault, most_changes - 1):
            return {key: value, **further}
    return {}


def _candidates(request: Request, key: str) -> list[TileValue]:
    """Values that the schema allows for a key, nearest to the given one first."""
    from jsonschema import Draft202012Validator

    family, given = find_family(request.family), request.tile.get(key, 0)
    if key not in family.tile_keys:
        return []
    values = list(family.tile_keys[key].get("enum", _NUMBERS))
    if key not in family.required_keys:
        unpinned = attempt(replace(request, tile={name: each for name, each in request.tile.items() if name != key}))
        if isinstance(unpinned, Blueprint) and key in unpinned.tile:
            values.append(unpinned.tile[key])
    allowed = filter(Draft202012Validator(family.tile_keys[key]).is_valid, values)
    return sorted(
        allowed, key=lambda value: abs(value - given) if isinstance(value, int) and isinstance(given, int) else 0
    )
