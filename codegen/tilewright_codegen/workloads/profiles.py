"""The YAML profiles of rocBLAS and hipBLASLt: lists of maps, most often one to a line."""

import re

import yaml

from . import blas
from .calls import Call, MalformedError, Source, UnsupportedError

KEY = re.compile(r"function[\"']?\s*:", re.IGNORECASE)

_DEEPLY_NESTED = re.compile(r"(?:[\[{][^\[\]{}]*+){20}|(?:- ++){20}")  # would overflow libyaml's stack
_EMPTY_KEY = re.compile(r"(?<=[{,])[ \t]*+:[ \t]*+(?:,|(?=\}))")  # how some releases log a field that does not apply
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # strings only: N is no boolean


def records(text: str) -> list[yaml.Node] | None:
    """The items of a text that is wholly YAML lists, in flow or block style; else None."""
    if not KEY.search(text) or _DEEPLY_NESTED.search(text):
        return None
    try:
        documents = list(yaml.compose_all(_EMPTY_KEY.sub("", text), _Loader))
    except (yaml.YAMLError, RecursionError):
        return None
    if not all(isinstance(document, yaml.SequenceNode) for document in documents):
        return None
    return [record for document in documents for record in document.value]


def read_line(line: str, source: Source) -> list[Call]:
    """Reads a map that is on one line, after any prefix."""
    found = records("- " + line[line.index("{") :].rstrip(", "))
    if not found:
        raise MalformedError("a profile record that is cut short or is not YAML")
    return read_record(found[0], source)


def read_record(record: yaml.Node, source: Source) -> list[Call]:
    if not isinstance(record, yaml.MappingNode):
        raise UnsupportedError("a list item that is not a map")
    if not all(isinstance(node, yaml.ScalarNode) for pair in record.value for node in pair):
        raise MalformedError("a profile record may hold only plain values, with no list or merge")
    return [blas.read_record(((key.value, value.value) for key, value in record.value if value.value), source)]
