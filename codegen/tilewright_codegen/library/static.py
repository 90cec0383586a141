"""Turns an instance into one that is compiled for a single problem."""

from dataclasses import replace

from tilewright.problems import GemmProblem, Problem

from ..blueprint import Blueprint
from ..spec import instance_name


def static_instance(blueprint: Blueprint, problem: Problem) -> tuple[str, Blueprint]:
    """Alpha and beta stay arguments, so problems that differ only in them share an instance."""
    shape = problem.replace(alpha=1, beta=0) if isinstance(problem, GemmProblem) else problem
    request = replace(blueprint.request, static=shape)
    return instance_name(request), replace(blueprint, request=request)
