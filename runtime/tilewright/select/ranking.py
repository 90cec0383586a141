"""The cost model's estimates for many instances at once.

Their rules and costs are merged into one program over a vector of float64. What depends on constants alone is worked
out beforehand, equal parts are computed once, and each step applies one operator wherever it is due. So the time of a
ranking follows the depth of the trees, far more than the number of instances or recipes.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ..caching import without_collection
from ..manifest import Instance
from ..manifest.expressions import Compiler, Scope
from .array_operators import AS_ARITHMETIC, Step, steps_of
from .program import Program
from .scalar_program import NO_ANSWER, as_function, is_narrow

#: A narrow program becomes a function on floats at this use. That takes as long as some 300 rankings, and few models of
#: fixed sizes have so many shapes.
USES_AS_VECTOR = 64


@dataclass(eq=False, slots=True)
class _Node:
    """One operator of one recipe, or a leaf. `places` says where each instance's value stands in the vector."""

    operator: str = ""
    operands: Sequence["_Node"] = ()
    known: Any = None
    places: Any = None
    height: int = 0
    waiting: int = 0  # for so many operands
    users: list["_Node"] = field(default_factory=list)


def _truth(node: _Node) -> bool | None:
    """That of a condition which is known, and the same for all instances."""
    return bool(node.known[0]) if node.known is not None and len(node.known) == 1 else None


class Ranking:
    """`runs` pairs each recipe with its instances. The estimates come in that order, with inf for a refusal.

    `settled` are fields that have these values in every call. What they rule out is left out of the program.
    """

    def __init__(
        self,
        runs: Sequence[tuple[dict[str, Any], Sequence[Instance]]],
        compiler: Compiler,
        settled: Scope | None = None,
    ) -> None:
        self._compiler = compiler
        self._nodes: list[_Node] = []
        self._of_problem = {name: _Node(known=np.array([value], float)) for name, value in (settled or {}).items()}
        self._fields: list[str] = []
        with np.errstate(all="ignore"):
            roots = [self._estimate(recipe, instances) for recipe, instances in runs]
        self._link(roots)
        self._known = self._place_known(roots)
        self._size = len(self._fields) + len(self._known)
        self._rounds: list[list[tuple[str, Any, slice]]] = []
        self._schedule()
        places = [np.broadcast_to(root.places, len(run[1])) for root, run in zip(roots, runs, strict=True)]
        self._results = np.concatenate([np.empty(0, int), *places])
        self._idle: list[tuple[Any, list[Step]]] = []
        self._function: Callable[..., list[float]] | None = None
        self._uses = 0

    def __call__(self, scope: Scope) -> "np.ndarray[Any, Any]":
        fields = [*map(float, map(scope.__getitem__, self._fields))]
        self._uses += 1
        if self._uses == USES_AS_VECTOR and is_narrow(program := self.program()):
            with without_collection():
                self._function = as_function(program)
        try:
            results = self._function(*fields) if self._function else self._on_vector(fields)
        except NO_ANSWER:
            results = self._on_vector(fields)
        if isinstance(results, list) and not math.isnan(sum(results)):
            return np.fromiter(results, float, len(results))  # much quicker than a ufunc on a list
        estimates: np.ndarray[Any, Any] = np.fmin(results, math.inf)
        return estimates

    def program(self) -> Program:
        steps = [(operator, operands) for steps in self._rounds for operator, operands, _ in steps]
        return Program(self._size, self._fields, self._known, steps, self._results)

    def _on_vector(self, fields: list[float]) -> Any:
        try:
            vector, program = self._idle.pop()
        except IndexError:  # The first call, or other threads hold them all.
            vector, program = self._workbench()
        vector[: len(fields)] = fields
        with np.errstate(all="ignore"):
            for step in program:
                step()
        results = vector[self._results]
        self._idle.append((vector, program))
        return results

    def _workbench(self) -> tuple[Any, list[Step]]:
        """A vector, and the calls on it. The steps of a round need none of each other, so they share one gather."""
        vector = np.empty(self._size)
        vector[len(self._fields) :][: len(self._known)] = self._known
        gathers = [np.concatenate([operands.ravel() for _, operands, _ in steps]) for steps in self._rounds]
        room = np.empty(max(map(len, gathers), default=0))  # one for all rounds, which stays in the cache
        program: list[Step] = []
        for steps, places in zip(self._rounds, gathers, strict=True):
            gathered = room[: len(places)]
            program.append(partial(vector.take, places, 0, gathered, "clip"))
            for operator, operands, results in steps:
                program += steps_of(operator, tuple(gathered[: operands.size].reshape(operands.shape)), vector[results])
                gathered = gathered[operands.size :]
        return vector, program

    def _estimate(self, recipe: dict[str, Any], instances: Sequence[Instance]) -> _Node:
        columns = enumerate(zip(*(instance.constants for instance in instances), strict=True))
        named = {f"${at}": _Node(known=np.array(each, float)) for at, each in columns if not isinstance(each[0], str)}
        for parameter in recipe["parameters"]:
            named[f"%{parameter['name']}"] = self._node(parameter["default"], named)
        conditions = [self._node(rule["holds"], named) for rule in recipe["rules"]] or [self._node(1, named)]
        while len(conditions) > 1:  # Pairwise, since a chain would take a step for each rule.
            conditions = [*conditions[2:], self._apply("and", conditions[:2])]
        return self._apply("if", [conditions[0], self._node(recipe["cost"], named), self._node(math.inf, named)])

    def _node(self, tree: Any, named: dict[str, _Node]) -> _Node:
        if isinstance(tree, list):
            first = self._node(tree[1], named)
            if tree[0] == "if" and (holds := _truth(first)) is not None:
                return self._node(tree[2 if holds else 3], named)
            return self._apply(tree[0], [first, *[self._node(operand, named) for operand in tree[2:]]])
        if not isinstance(tree, str):
            return _Node(known=np.array([tree], float))
        made = named if self._compiler.varies(tree) else self._of_problem
        if tree not in made and tree.startswith("@"):
            made[tree] = self._node(self._compiler.shared(tree), named)
        elif tree not in made:
            made[tree] = _Node(places=np.array([len(self._fields)]))
            self._fields.append(tree)
        return made[tree]

    def _apply(self, operator: str, operands: Sequence[_Node]) -> _Node:
        if operator in AS_ARITHMETIC:
            for one, other in (operands, operands[::-1]):
                if (holds := _truth(one)) is not None:
                    return other if holds == (operator == "and") else one
        operator = AS_ARITHMETIC.get(operator, operator)
        values = [operand.known for operand in operands if operand.known is not None]
        if len(values) == len(operands):
            known = np.empty(max(map(len, values)))
            for step in steps_of(operator, np.broadcast_arrays(*values), known):
                step()
            return _Node(known=known)
        self._nodes.append(_Node(operator, operands))
        return self._nodes[-1]

    def _link(self, roots: list[_Node]) -> None:
        """Drops the nodes that no estimate reads, and tells the others what waits for them."""
        read = set(roots)
        for node in reversed(self._nodes):
            if node in read:
                read.update(node.operands)
                for operand in node.operands:
                    if operand.operator:
                        operand.users.append(node)
                        node.waiting += 1
        self._nodes = [node for node in self._nodes if node in read]

    def _place_known(self, roots: list[_Node]) -> "np.ndarray[Any, Any]":
        used = (*roots, *(operand for node in self._nodes for operand in node.operands))
        leaves = [leaf for leaf in dict.fromkeys(used) if leaf.known is not None]
        values = np.unique(np.concatenate([np.arange(2.0), *(leaf.known for leaf in leaves)]))
        for leaf in leaves:
            leaf.places = len(self._fields) + values.searchsorted(leaf.known)
        return values

    def _schedule(self) -> None:
        """Each step takes the operator that the longest remaining chain waits for, wherever its operands are ready."""
        for node in reversed(self._nodes):
            for operand in node.operands:
                operand.height = max(operand.height, node.height + 1)
        ready: dict[str, list[_Node]] = defaultdict(list)
        heights: dict[str, int] = {}
        fresh = [node for node in self._nodes if not node.waiting]
        while fresh or ready:
            for node in fresh:
                ready[node.operator].append(node)
                heights[node.operator] = max(heights.get(node.operator, 0), node.height)
            operator = max(heights, key=heights.__getitem__)
            due, fresh = ready.pop(operator), []
            del heights[operator]
            self._add_step(operator, due)
            for node in due:
                for user in node.users:
                    user.waiting -= 1
                    if not user.waiting:
                        fresh.append(user)
                node.users.clear()  # or the nodes would wait for the collector
        self._nodes.clear()
        self._of_problem.clear()

    def _at_hand(self, operator: str, operands: Any) -> Any:
        """The places of results that need no step, as where an instance's constant is 0 or 1; -1 for the others."""
        zero, one = len(self._fields) + self._known.searchsorted([0, 1])
        a, b = operands[0], operands[-1]
        cases = {
            "add": [(a == zero, b), (b == zero, a)],
            "mul": [(a == one, b), (b == one, a), ((a == zero) | (b == zero), zero)],
            "div": [(b == one, a)],
            "if": [(a == zero, b), (a == one, then := operands[len(operands) // 2]), (then == b, b)],
        }.get(operator, [(np.zeros(len(a), bool), -1)])
        return np.select([holds for holds, _ in cases], [same for _, same in cases], default=-1)

    def _add_step(self, operator: str, nodes: list[_Node]) -> None:
        lengths = [max([len(operand.places) for operand in node.operands]) for node in nodes]
        spans = [slice(*ends) for ends in pairwise(accumulate(lengths, initial=0))]
        operands = np.empty((len(nodes[0].operands), spans[-1].stop), int)
        for node, span in zip(nodes, spans, strict=True):
            for row, operand in enumerate(node.operands):
                operands[row, span] = operand.places
        places = self._at_hand(operator, operands)
        operands = operands[:, is_due := places < 0]
        keys = np.ravel_multi_index(tuple(operands), (self._size,) * len(operands))
        _, distinct, inverse = np.unique(keys, return_index=True, return_inverse=True)
        places[is_due] = inverse + self._size
        for node, span in zip(nodes, spans, strict=True):
            node.places = places[span]
        if not len(distinct):
            return
        if not self._rounds or operands.max() >= self._rounds[-1][0][2].start:
            self._rounds.append([])
        results = slice(self._size, self._size + len(distinct))
        self._rounds[-1].append((operator, operands[:, distinct], results))
        self._size = results.stop
