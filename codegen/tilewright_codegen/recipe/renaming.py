"""Keeps the launch parameters of two solutions apart, so that they can be parts of one."""

from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from .solution import Kernel, Parameter, Rule
from .terms import Term

Record = TypeVar("Record")


def with_prefixed_parameters(record: Record, prefix: str) -> Record:
    """A record of terms, such as a solution, in which each launch parameter's name has the prefix."""
    renamed: dict[int, Term] = {}

    def visit(value: Any) -> Any:
        if isinstance(value, Term):
            if id(value) not in renamed:
                renamed[id(value)] = visit_term(value)
            return renamed[id(value)]
        if isinstance(value, Rule):
            return Rule(visit(value.holds), value.sentence, **visit(value.values))
        if isinstance(value, Parameter):
            return Parameter(prefix + value.name, visit(value.default), value.choices)
        if is_dataclass(value) and not isinstance(value, type | Kernel):
            return replace(value, **{each.name: visit(getattr(value, each.name)) for each in fields(value)})
        if isinstance(value, dict):
            return {key: visit(each) for key, each in value.items()}
        return tuple(map(visit, value)) if isinstance(value, tuple) else value

    def visit_term(term: Term) -> Term:
        if term.operator != "name":
            return Term(term.operator, *map(visit, term.operands))
        name = term.operands[0]
        return Term("name", f"%{prefix}{name[1:]}") if name.startswith("%") else term

    result: Record = visit(record)
    return result
