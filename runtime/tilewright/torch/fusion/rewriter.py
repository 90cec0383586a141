"""Goes through a graph's products, and makes the fusions in which the cost model sees a gain."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

from torch import Tensor
from torch.fx import Graph, Node

from ...library import Library
from ...ops.gemm.problem import PARTS
from ..libraries import handle_of
from ..tensors import Declined
from .candidates import Candidate
from .costs import CostModel, Verdict
from .experts import expert_layer, second_product
from .formulas import Speller
from .graphs import Survey, fake, identity, is_same
from .layers import Proposer
from .products import Product, check_precision, is_grouped_product, is_product, layer_name, read_product
from .report import Decision

#: A gate's up is looked for among this many of the later products that share its input.
_REACH = 4


class _Offer(NamedTuple):
    candidate: Candidate
    verdict: Verdict


class Rewriter:
    """With `fuse_all`, it makes every fusion that the library serves, and takes plain products too."""

    def __init__(self, graph: Graph, library: Library, *, target: str | None = None, fuse_all: bool = False) -> None:
        self._proposer = Proposer(Survey(graph), Speller(library), handle_of(library), rounds_as_eager=fuse_all)
        self._costs, self._fuse_all = CostModel(library, target), fuse_all
        self._preview_kind = library.manifest.targets[library.sites.target(target)].kind if target else None
        self._waiting = dict.fromkeys(products_of(graph))
        #: For each product, why its most promising fusion was not made.
        self._reasons: dict[Node, str] = {}
        self._decisions: list[Decision] = []

    def rewrite(self) -> list[Decision]:
        for node in [each for each in self._waiting if is_grouped_product(each)]:
            if node in self._waiting and (second := second_product(node)):
                self._make(self._offer((node, second), partial(expert_layer, self._proposer, node, second)))
        siblings = self._siblings()
        # Gates come first, since a join could take one of their two products away.
        for node, later in siblings.items():
            for other in later[:_REACH]:
                if node in self._waiting and other in self._waiting and is_same(fake(node).shape, fake(other).shape):
                    self._make(self._with_epilogue((node, other)))
        for node, later in siblings.items():
            if node in self._waiting:
                self._make(self._best(node, [each for each in later if each in self._waiting][: len(PARTS) - 1]))
        unknown = "it is no layer of experts that the library knows"
        return self._decisions + [left(node, self._reasons.get(node, unknown)) for node in self._waiting]

    def _siblings(self) -> dict[Node, list[Node]]:
        """For each product that a library may take, the later ones that could be more columns of it."""
        groups: dict[Hashable, list[Node]] = defaultdict(list)
        for node in filter(is_product, self._waiting):
            try:
                product = read_product(node)
                check_precision(product, self._preview_kind)
            except Declined as declined:
                self._reasons[node] = str(declined)
                continue
            is_alone = product.window or product.addend or product.is_batched
            packing = product.packing and (product.packing.storage, product.packing.orders)
            key = identity(product.x), self._proposer.survey.regions[node], product.alpha, packing
            groups[node if is_alone else key].append(node)
        return dict(sorted((node, group[at + 1 :]) for group in groups.values() for at, node in enumerate(group)))

    def _best(self, node: Node, siblings: Sequence[Node]) -> _Offer | None:
        """A join, if it gains more than its products would with their own epilogues."""
        alone = {each: self._with_epilogue((each,)) for each in (node, *siblings)}
        for count in range(len(siblings), 0, -1):
            for others in combinations(siblings, count):
                nodes = node, *others
                join = self._offer(nodes, partial(self._proposer.joined, [read_product(each) for each in nodes]))
                if join and self._is_better(join, [offer for each in nodes if (offer := alone[each])]):
                    return join
        return alone[node]

    def _is_better(self, join: _Offer, alone: Sequence[_Offer]) -> bool:
        fusions = [each.verdict for each in alone if each.candidate.kind != "product"]
        if self._fuse_all or not fusions:
            return not fusions
        return join.verdict.is_recorded or join.verdict.gain_us > sum(each.gain_us for each in fusions)

    def _with_epilogue(self, nodes: Sequence[Node]) -> _Offer | None:
        """The longest epilogue that is worth having."""
        products: list[Product] = [read_product(each) for each in nodes]
        obstacle = "its result is needed as it is"
        try:
            region, ends = self._proposer.ends(products)
        except Declined as declined:
            self._reasons.setdefault(nodes[0], str(declined))
            return None
        for end in ends:
            if offer := self._offer(nodes, partial(self._proposer.with_epilogue, products, region, end)):
                return offer
        if len(nodes) == 1:
            self._reasons.setdefault(
                nodes[0], region.obstacle if len(region.values) == 1 and region.obstacle else obstacle
            )
        return None

    def _offer(self, nodes: Sequence[Node], propose: Callable[[], Candidate]) -> _Offer | None:
        is_optional = False
        try:
            candidate = propose()
            is_ours = all(is_product(each) and read_product(each).is_ours for each in nodes)
            is_optional = candidate.kind == "product" and not (is_ours or self._fuse_all)
            verdict = self._costs.weigh(candidate, is_ours=is_ours)
            if verdict.gain_us <= 0 and is_optional:
                return None
            if verdict.gain_us <= 0 and not (self._fuse_all or candidate.kind == "product" or verdict.is_recorded):
                raise Declined(f"its {candidate.kind} would gain nothing: {_times(verdict)}")
        except Declined as declined:
            for node in () if is_optional else nodes:  # what follows a plain product says more
                self._reasons.setdefault(node, str(declined))
            return None
        return _Offer(candidate, verdict)

    def _make(self, offer: _Offer | None) -> None:
        if offer:
            candidate, verdict = offer
            layers, choice = tuple(dict.fromkeys(map(layer_name, candidate.products))), verdict.choice
            self._decisions.append(
                Decision(candidate.kind, layers, str(choice.query.problem), _times(verdict), choice.instance.name)
            )
            for node in candidate.products:
                del self._waiting[node]
            candidate.apply()


def products_of(graph: Graph) -> Iterator[Node]:
    return (node for node in graph.nodes if is_product(node) or is_grouped_product(node))


def left(node: Node, reason: str) -> Decision:
    tensors = (fake(each) for each in node.all_input_nodes if isinstance(fake(each), Tensor))
    shapes = ", ".join("x".join(map(str, each.shape)) for each in tensors)
    return Decision("left", (layer_name(node),), f"{node.target.overloadpacket.__name__} of {shapes}", reason)


def _times(verdict: Verdict) -> str:
    return f"an estimated {verdict.ours_us:,.1f} us, against {verdict.theirs_us:,.1f} us unfused"
