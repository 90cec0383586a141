"""Writes the winners of a search as a spec that gives exactly those instances, under the same names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from tilewright.dtypes import IEEE
from tilewright.epilogue import Form
from tilewright.epilogue.operands import formula_operands

from ...contract import Request
from ...outputs import check_output, write_output
from ...spec import check

HEADER = "# The winners of `tilewright tune --search`."


def check_winners(path: Path) -> None:
    check_output(path, "a spec of winners that tune wrote", rb"(\xef\xbb\xbf)?" + re.escape(HEADER.encode()))


def add_winners(path: Path, requests: Mapping[str, Request], target: str) -> int:
    """Adds the instances that the file lacks, and gives their number. What it holds stays: records may name it."""
    check_winners(path)
    earlier = path.read_text(encoding="utf-8") if has_winners(path) else ""
    held = check(path, target).instances if earlier else {}
    new = [request for name, request in sorted(requests.items()) if name not in held]
    if new:
        start = f"{earlier.rstrip()}\n---" if earlier else HEADER
        write_output(path, f"{start}\n{winners_spec(new, earlier.count('name: winners_') + 1)}".encode())
    return len(new)


def has_winners(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def winners_spec(requests: Iterable[Request], first_number: int = 1) -> str:
    """One YAML document for each combination of family, target, types, layout, specialization and formula."""
    tiles: dict[tuple[Any, ...], list[dict[str, Any]]] = defaultdict(list)
    for each in requests:
        types = each.op, each.family, each.target.name, each.dtype, each.out_dtype, each.layout, each.specialization
        tiles[*types, each.direction, each.repack, each.form, each.weight, each.precision].append(dict(each.tile))
    documents: list[dict[str, Any]] = []
    for kind, rows in tiles.items():
        op, family, target, dtype, out_dtype, layout, specialization, direction, repack, form, weight, precision = kind
        document = {
            "version": 1,
            "name": f"winners_{len(documents) + first_number}",
            "op": op,
            "kernel": family,
            "targets": [target],
            "dtypes": [{"in": dtype, "out": out_dtype}],
            "layouts": [layout],
            "specializations": [specialization],
        }
        document |= {"directions": [direction]} if direction != "forward" else {}
        document |= {"precision": precision} if precision != IEEE else {}
        document |= {"repack": True} if repack else {}
        document |= {"weights": [weight]} if weight else {}
        document |= {"epilogues": [_epilogue_entry(form)]} if form else {}
        documents.append({**document, "tiles": rows})
    return yaml.safe_dump_all(documents, sort_keys=False, default_flow_style=None, width=120)


def _epilogue_entry(form: Form) -> dict[str, Any]:
    keys = form.example_keys()
    entry = {"operands": {each.name: each.kind for each in formula_operands(keys["operands"])}, "gating": form.gating}
    return {"formula": keys["epilogue"]} | {key: value for key, value in entry.items() if value}
