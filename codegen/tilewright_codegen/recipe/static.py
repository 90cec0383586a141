"""Fixes a solution to one problem, so that its sizes and strides are compiled in."""

import hashlib
from dataclasses import replace

from tilewright.problems import Fields, Problem

from .solution import Argument, Kernel, Launch, Rule, Solution
from .terms import evaluate, field

#: Beside the epilogue's numbers, the fields that a plan may vary from call to call.
_FREE = ("bias_kind", "bias_is_input")
#: Makes the model prefer a static instance to the general one that it was made from.
_GAIN = 0.95


def static_solution(solution: Solution, problem: Problem) -> Solution:
    """The solution with every integer argument that the problem settles made a constant. It accepts nothing else."""
    fixed = {name: value for name, value in problem.fields().items() if not (name in _FREE or problem.is_number(name))}
    rules = tuple(
        Rule(
            field(name) == value,
            "{name} is {found}; it was compiled for {value}",
            name=name,
            found=field(name),
            value=value,
        )
        for name, value in fixed.items()
    )
    launches = tuple(_static_launch(launch, fixed) for launch in solution.launches)
    return replace(solution, rules=rules + solution.rules, launches=launches)


def _static_launch(launch: Launch, fixed: Fields) -> Launch:
    if _settled(launch.when, fixed) == 0:
        return replace(launch, when=False)
    passed: list[Argument] = []
    constants: list[Argument] = []
    for argument in launch.arguments:
        value = _settled(argument.value, fixed) if argument.type in ("i32", "u32", "i64") else None
        if value is None:
            passed.append(argument)
        else:
            constants.append(replace(argument, value=value))
    # A symbol names one source, so it has to change with the constants; the family's template knows only its own.
    symbol = launch.kernel.symbol
    suffix = hashlib.sha256(repr([(each.name, each.value) for each in constants]).encode()).hexdigest()[:10]
    renamed = f"{symbol}_static_{suffix}"
    kernel = Kernel(renamed, lambda signature: launch.kernel.render(signature).replace(f"{symbol}(", f"{renamed}("))
    return replace(launch, kernel=kernel, arguments=tuple(passed), constants=tuple(constants), cost=launch.cost * _GAIN)


def _settled(value: object, fixed: Fields) -> int | None:
    try:
        return int(evaluate(value, fixed))
    except KeyError:
        return None
