"""Turns an instance into one that is compiled for a single problem."""

from dataclasses import replace

from tilewright.problems import Problem

from ..blueprint import Blueprint
from ..spec import instance_name


def static_instance(blueprint: Blueprint, problem: Problem) -> tuple[str, Blueprint]:
    """The epilogue's numbers stay arguments, so problems that differ only in them share an instance."""
    request = replace(blueprint.request, static=problem.with_usual_numbers())
    return instance_name(request), replace(blueprint, request=request)
