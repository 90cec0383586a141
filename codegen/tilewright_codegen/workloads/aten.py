"""PyTorch operators as its profiler lists them: a name, then shapes, types, strides and scalars."""

import ast
import re
import shlex
from collections.abc import Sequence
from typing import Any

from .calls import Call, MalformedError, Source, UnsupportedError

OPERATOR = re.compile(r"\baten::(\w+)(?=\s+[\"'])")

_TYPES = {"double": "f64", "float": "f32", "c10::Half": "f16", "c10::BFloat16": "bf16"}


def read_operator(operator: re.Match[str], arguments: str, _source: Source) -> list[Call]:
    """Reads what follows aten::mm, aten::bmm, aten::addmm or aten::baddbmm."""
    name = operator[1]
    if name not in ("mm", "bmm", "addmm", "baddbmm"):
        raise UnsupportedError(f"aten::{name[:40]} is not a plain matrix product")
    try:
        shapes, types, strides, scalars = map(ast.literal_eval, shlex.split(arguments))
        return [_gemm("add" in name, shapes, types, strides, scalars)]
    except (ValueError, SyntaxError, TypeError, LookupError, RecursionError, MemoryError):
        raise MalformedError(f"aten::{name} needs four quoted lists: shapes, types, strides and scalars") from None


def _gemm(adds: bool, shapes: Any, types: Any, strides: Any, scalars: Any) -> Call:
    a, b = (1, 2) if adds else (0, 1)
    if types[a] not in _TYPES:
        raise UnsupportedError(f"the type {str(types[a])[:40]} is not supported")
    if len(shapes) > (5 if adds else 2) or any(types[index] != types[a] for index in range(b + 1)):
        raise UnsupportedError("a product whose operands and result are not all of one type")
    (*batch, m, k), (*_, depth, n) = shapes[a], shapes[b]
    if k != depth:
        raise MalformedError(f"A has {k} columns and B has {depth} rows")
    (a_order, lda), (b_order, ldb) = _order(strides[a]), _order(strides[b])
    keys = {"m": m, "n": n, "k": k, "dtype": _TYPES[types[a]], "layout": f"{a_order}{b_order}r"}
    keys |= {"lda": lda, "ldb": ldb}
    if batch:
        keys |= {"batch": batch[0], "stride_a": strides[a][0], "stride_b": strides[b][0]}
    if adds:
        beta, keys["alpha"] = float(scalars[3] or 1), float(scalars[4] or 1)
        if beta == 1 and shapes[0] in ([n], [1, n], [1, 1, n]):
            keys["bias"] = 1
        elif beta == 0 or shapes[0] == [*batch, m, n]:
            keys["beta"] = beta
        else:
            raise UnsupportedError(f"it adds {beta:g} times a {shapes[0]}, which is neither a bias nor a whole output")
    return Call.of("gemm", keys)


def _order(strides: Sequence[int]) -> tuple[str, int]:
    """A matrix's layout letter and leading dimension."""
    if strides[-1] == 1:
        return "r", strides[-2]
    if strides[-2] == 1:
        return "c", strides[-1]
    raise UnsupportedError(f"a matrix with strides {list(strides)} has no contiguous axis")
