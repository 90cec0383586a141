"""A family's own order of its instances, which comes before their costs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..manifest import Instance
from ..manifest.expressions import Compiler, Scope
from .ranking import Ranking


class Preferences:
    """`runs` pairs each recipe with its instances, as for a `Ranking`."""

    def __init__(self, runs: Sequence[tuple[dict[str, Any], Sequence[Instance]]], compiler: Compiler) -> None:
        families = np.array([instance.kernel for _, instances in runs for instance in instances])
        opinionated = {each.kernel for recipe, instances in runs if "preference" in recipe for each in instances}
        self._families = [np.flatnonzero(families == family) for family in opinionated]
        as_costs = [
            ({"parameters": [], "rules": [], "cost": recipe.get("preference", 0)}, instances)
            for recipe, instances in runs
        ]
        self.values = Ranking(as_costs, compiler) if opinionated else None

    def ranks(self, costs: "np.ndarray[Any, Any]", scope: Scope) -> "np.ndarray[Any, Any]":
        """The costs, with that of each instance raised just above those of the preferred ones of its family."""
        contested = [members for members in self._families if costs[members].min() < math.inf]
        if not contested or not self.values:
            return costs
        values, ranks = self.values(scope), costs.copy()
        for members in contested:
            accepted = members[costs[members] < math.inf]
            floor = 0.0
            for index in accepted[np.lexsort((costs[accepted], -values[accepted]))].tolist():
                floor = ranks[index] = max(costs[index], math.nextafter(floor, math.inf))
        return ranks
