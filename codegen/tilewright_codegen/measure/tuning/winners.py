"""Writes the winners of a search as a spec that gives exactly those instances, under the same names."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import yaml

from ...contract import Request

HEADER = "# The winners of `tilewright tune --search`."


def winners_spec(requests: Iterable[Request]) -> str:
    """One YAML document for each combination of family, target, types, layout and specialization."""
    tiles: dict[tuple[Any, ...], list[dict[str, Any]]] = defaultdict(list)
    for each in requests:
        kind = each.op, each.family, each.target.name, each.dtype, each.out_dtype, each.layout, each.specialization
        tiles[*kind, each.direction, each.repack].append(dict(each.tile))
    documents: list[dict[str, Any]] = []
    for (op, family, target, dtype, out_dtype, layout, specialization, direction, repack), rows in tiles.items():
        document = {
            "version": 1,
            "name": f"winners_{len(documents) + 1}",
            "op": op,
            "kernel": family,
            "targets": [target],
            "dtypes": [{"in": dtype, "out": out_dtype}],
            "layouts": [layout],
            "specializations": [specialization],
        }
        document |= {"directions": [direction]} if op == "conv" else {}
        document |= {"repack": True} if repack else {}
        documents.append({**document, "tiles": rows})
    text = yaml.safe_dump_all(documents, sort_keys=False, default_flow_style=None, width=120)
    return f"{HEADER}\n{text}"
