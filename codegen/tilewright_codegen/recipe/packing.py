"""Turns solutions into the manifest's recipes, one for all instances that differ only in their numbers."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from tilewright.caching import without_collection

from .solution import Argument, Launch, Pointer, Solution, TensorMap
from .terms import Term


@dataclass(frozen=True)
class PackedRecipes:
    """The manifest's `recipes`, `rules`, `arguments` and `shared`, and each instance's `recipe` and `constants`."""

    members: dict[str, list[Any]]
    instances: list[dict[str, Any]]


class _Tree(int):
    """A place in a recipe's skeleton that holds the node with this index."""


class _Outline:
    """A solution split into its structure (`skeleton` and `nodes`) and its `literals`."""

    def __init__(self, solution: Solution, binary_of: Callable[[Launch], str | None]) -> None:
        self.nodes: list[tuple[Any, ...]] = []
        self.literals: list[Any] = []
        self._seen: dict[Term, int] = {}
        tree = self._tree
        self.skeleton = {
            "parameters": [
                {"name": each.name, "default": tree(each.default), "choices": list(each.choices)}
                for each in solution.parameters
            ],
            "rules": [
                {
                    "holds": tree(rule.holds),
                    "sentence": rule.sentence,
                    "values": {name: tree(value) for name, value in rule.values.items()},
                }
                for rule in solution.rules
                if rule.holds is not True
            ],
            "cost": tree(solution.cost),
            "workspace_bytes": tree(solution.workspace_bytes),
            "launches": [self._launch(each, binary_of(each)) for each in solution.launches if each.when is not False],
        }
        if isinstance(solution.preference, Term) or solution.preference:
            self.skeleton["preference"] = tree(solution.preference)

    def _launch(self, launch: Launch, binary: str | None) -> dict[str, Any]:
        placed = zip(launch.arguments, launch.signature.offsets, strict=True)
        trees = ("when", "grid", "block", "cluster", "shared_bytes")
        return {
            "binary": self._tree(binary or ""),
            "symbol": self._tree(launch.kernel.symbol),
            **{key: self._tree(getattr(launch, key)) for key in trees},
            "attributes": {name: self._tree(value) for name, value in launch.attributes.items()},
            "arguments": [
                {"name": argument.name, "offset": offset, "type": argument.type, **self._content(argument)}
                for argument, offset in placed
            ],
        }

    def _content(self, argument: Argument) -> dict[str, Any]:
        value = argument.value
        if not isinstance(value, Pointer | TensorMap):
            return {"value": self._tree(value)}
        pointer = value.pointer if isinstance(value, TensorMap) else value
        content = {"buffer": self._tree(pointer.buffer), "byte_offset": self._tree(pointer.byte_offset)}
        if isinstance(value, TensorMap):
            inputs = value.inputs.items()
            content["mode"] = "im2col" if value.im2col else "tiled"
            content["inputs"] = {key: self._tree(each) for key, each in inputs if not isinstance(each, tuple)}
            content["axes"] = {key: self._tree(each) for key, each in inputs if isinstance(each, tuple)}
        return content

    def _tree(self, value: Any) -> Any:
        return [self._tree(each) for each in value] if isinstance(value, tuple) else _Tree(self._node(value))

    def _node(self, value: Any) -> int:
        """A library has millions of these, so each is looked up once."""
        nodes = self.nodes
        if type(value) is not Term:
            nodes.append(("literal", len(self.literals)))
            self.literals.append(int(value) if type(value) is bool else value)
            return len(nodes) - 1
        index = self._seen.get(value)
        if index is None:
            operands = value.operands if value.operator == "name" else map(self._node, value.operands)
            nodes.append((value.operator, *operands))
            index = self._seen[value] = len(nodes) - 1
        return index


class _Pool:
    """Every distinct subtree of every recipe, stored once."""

    def __init__(self) -> None:
        self._indexes: dict[tuple[Any, ...], int] = {}
        self._nodes: list[tuple[Any, ...]] = []
        self._uses: Counter[int] = Counter()
        self._names: dict[int, str] = {}
        self.shared: list[Any] = []

    def leaf(self, value: Any) -> int:
        return self._add(("leaf", repr(value)), ("leaf", value))

    def branch(self, operator: str, operands: list[int]) -> int:
        node = (operator, *operands)
        if node not in self._indexes:
            self._uses.update(operands)
        return self._add(node, node)

    def use(self, index: int) -> _Tree:
        self._uses[index] += 1
        return _Tree(index)

    def tree(self, index: int) -> Any:
        operator, *operands = self._nodes[index]
        if operator == "leaf":
            return operands[0]
        if index in self._names:
            return self._names[index]
        tree = [operator, *map(self.tree, operands)]
        if self._uses[index] == 1:
            return tree
        self._names[index] = f"@{len(self.shared)}"
        self.shared.append(tree)
        return self._names[index]

    def _add(self, key: tuple[Any, ...], node: tuple[Any, ...]) -> int:
        if key not in self._indexes:
            self._indexes[key] = len(self._nodes)
            self._nodes.append(node)
        return self._indexes[key]


@without_collection()
def pack_recipes(
    solutions: Iterable[tuple[Hashable, Solution]], binary_of: Callable[[Hashable, Launch], str | None]
) -> PackedRecipes:
    """Packs (group, solution) pairs. Recipes are shared inside a group: give the instance's target and types.

    `binary_of(group, launch)` is the path of the launch's binary in the library, or None where nothing is compiled.
    """
    alike: dict[Hashable, tuple[_Outline, list[list[Any]], list[dict[str, Any]]]] = {}
    instances: list[dict[str, Any]] = []
    for group, solution in solutions:
        outline = _Outline(solution, lambda launch, group=group: binary_of(group, launch))  # type: ignore[misc]
        _, rows, entries = alike.setdefault((group, repr(outline.skeleton), tuple(outline.nodes)), (outline, [], []))
        instances.append({})
        rows.append(outline.literals)
        entries.append(instances[-1])

    pool = _Pool()
    skeletons = []
    for number, (outline, rows, entries) in enumerate(alike.values()):
        skeleton, columns = _pooled(outline, rows, pool)
        skeletons.append(skeleton)
        for row, entry in enumerate(entries):
            entry.update(recipe=number, constants=[column[row] for column in columns])
    recipes = _filled(skeletons, pool.tree)
    rules = _moved_to_table(recipes, "rules")
    arguments = _moved_to_table([launch for recipe in recipes for launch in recipe["launches"]], "arguments")
    return PackedRecipes({"recipes": recipes, "rules": rules, "arguments": arguments, "shared": pool.shared}, instances)


def _moved_to_table(owners: list[dict[str, Any]], key: str) -> list[Any]:
    """The distinct entries of each owner's list, which is left holding their indexes."""
    table: dict[str, tuple[int, Any]] = {}
    for owner in owners:
        owner[key] = [table.setdefault(repr(entry), (len(table), entry))[0] for entry in owner[key]]
    return [entry for _, entry in table.values()]


def _pooled(outline: _Outline, rows: list[list[Any]], pool: _Pool) -> tuple[Any, list[tuple[Any, ...]]]:
    """Moves an outline's nodes into the pool. A literal that differs between the rows becomes a constant."""
    columns: dict[str, tuple[int, tuple[Any, ...]]] = {}
    literals: list[Any] = []
    for column in zip(*rows, strict=True):
        if len(set(column)) > 1:
            number, _ = columns.setdefault(repr(column), (len(columns), column))
            literals.append(f"${number}")
        else:
            literals.append(["text", column[0]] if isinstance(column[0], str) else column[0])
    indexes: list[int] = []
    for operator, *operands in outline.nodes:
        if operator in ("literal", "name"):
            indexes.append(pool.leaf(literals[operands[0]] if operator == "literal" else operands[0]))
        else:
            indexes.append(pool.branch(operator, [indexes[operand] for operand in operands]))
    return _filled(outline.skeleton, lambda node: pool.use(indexes[node])), [column for _, column in columns.values()]


def _filled(skeleton: Any, fill: Callable[[int], Any]) -> Any:
    if isinstance(skeleton, dict):
        return {key: _filled(value, fill) for key, value in skeleton.items()}
    if isinstance(skeleton, list):
        return [_filled(value, fill) for value in skeleton]
    return fill(skeleton) if isinstance(skeleton, _Tree) else skeleton
