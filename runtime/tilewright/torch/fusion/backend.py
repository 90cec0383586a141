"""The backend of `torch.compile`: Inductor, with our rewriting as a pass over its graph for inference."""

import hashlib
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any, Self

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.utils import counters
from torch._functorch.aot_autograd import make_boxed_func
from torch._guards import detect_fake_mode
from torch._inductor import compile_fx, config
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.fx_passes.post_grad import view_to_reshape
from torch.fx import Graph, GraphModule

from ...errors import ArgumentError, ArgumentTypeError
from ...library import Library
from ...settings import selection_settings, user_path
from ..libraries import handle_of
from ..precision import for_convolutions, for_products
from .attention import simplify_attention
from .report import Decision, Report
from .rewriter import Rewriter, left, products_of

Compiled = Callable[..., Any]
Pass = Callable[[Graph], None]

_LOG = logging.getLogger("tilewright.compile")
_PASS = "post_grad_custom_pre_pass"
#: Inductor keeps what a pass adds to its counters with the cached graph, and adds it again on a hit. So do decisions.
_COUNTER = f"{__name__} "


@dataclass(frozen=True)
class Options:
    """Those of `torch.compile`'s options that are ours. docs/compile.md explains them."""

    library: Library
    report: Report | None = None
    fuse_all: bool = False
    attention: bool = True
    inductor: bool = True
    preview: str | None = None
    mode: str | None = None

    def rewrite(self, graph: Graph, *, is_inference: bool) -> list[Decision]:
        if not is_inference:
            return [left(node, "a gradient is wanted; only inference is fused") for node in products_of(graph)]
        # Inductor runs a pass outside the mode of its fake tensors, where each new tensor would be real.
        with detect_fake_mode([node.meta.get("val") for node in graph.nodes]), torch.no_grad():
            decisions = Rewriter(graph, self.library, target=self.preview, fuse_all=self.fuse_all).rewrite()
            # Attention comes last, since a join changes how its keys and values lie.
            return decisions + (simplify_attention(graph) if self.attention else [])


def compile_graph(
    module: GraphModule,
    inputs: Sequence[object],
    given: Mapping[str, Any],
    default_library: Callable[[str | None], Library],
) -> Compiled:
    """`given` has our options and Inductor's. `default_library` takes the target of a preview."""
    own = {each.name: given[each.name] for each in fields(Options) if given.get(each.name) is not None}
    own["library"] = own.get("library") or default_library(own.get("preview"))
    options = Options(**own)
    _check(options)
    others = {key: value for key, value in given.items() if key not in {each.name for each in fields(Options)}}
    try:
        patches = torch._TorchCompileInductorWrapper(options.mode, others, None).config
    except RuntimeError as error:
        ours = ", ".join(each.name for each in fields(Options))
        fault = str(error).partition(", known options")[0]
        raise ArgumentError(f"{fault}. The options are {ours}, and those of Inductor") from None
    if options.inductor and not options.preview:
        compiled, decisions = _with_inductor(module, inputs, options, patches)
    else:
        compiled, decisions = _step_by_step(module, inputs, options)
    if not options.preview and (compile_kernels := getattr(options.library, "compile_kernels", None)):
        compile_kernels({(each.problem, each.instance.partition(".")[0]) for each in decisions if each.instance})
    this_graph = Report()
    for report in filter(None, (this_graph, options.report)):
        report.decisions += decisions
    _LOG.info("%s", this_graph)
    return compiled


def _check(options: Options) -> None:
    handle_of(options.library)
    if not isinstance(getattr(options.report or Report(), "decisions", None), list):
        raise ArgumentTypeError(f"the option report takes a tilewright.torch.Report(), not {options.report!r:.60}")
    if options.preview:
        options.library.sites.target(options.preview)


def _with_inductor(
    module: GraphModule, inputs: Sequence[object], options: Options, patches: dict[str, Any]
) -> tuple[Compiled, list[Decision]]:
    rewriting = _Rewriting(options, patches.get(_PASS) or getattr(config, _PASS))

    def compile_inner(*arguments: Any, **keywords: Any) -> Any:
        rewriting.is_inference, rewriting.is_backward = keywords.get("is_inference"), keywords.get("is_backward")
        return compile_fx.compile_fx_inner(*arguments, **keywords)

    try:
        compiled = compile_fx.compile_fx(module, inputs, compile_inner, patches | {_PASS: rewriting})
    finally:
        kept = {key: counters["inductor"].pop(key) for key in list(counters["inductor"]) if key.startswith(_COUNTER)}
    lists = (json.loads(key.removeprefix(_COUNTER)) * count for key, count in kept.items())
    return compiled, [Decision(kind, tuple(layers), *rest) for each in lists for kind, layers, *rest in each]


class _Rewriting(CustomGraphPass):  # type: ignore[misc]
    """Runs the user's own passes of the same hook first."""

    def __init__(self, options: Options, earlier: Pass | Sequence[Pass] | None) -> None:
        self._options = options
        self._earlier = list(earlier) if isinstance(earlier, Sequence) else [earlier] if earlier else []
        self.is_inference = self.is_backward = None

    def __call__(self, graph: Graph) -> None:
        for each in self._earlier:
            each(graph)
        if not self.is_backward:
            decisions = self._options.rewrite(graph, is_inference=bool(self.is_inference))
            counters["inductor"][_COUNTER + json.dumps(decisions)] += 1

    def uuid(self) -> str | None:
        """All that steers the rewriting, beside the graph and the devices, which Inductor's key has already."""
        earlier = [each.uuid() if isinstance(each, CustomGraphPass) else None for each in self._earlier]
        if None in earlier:
            return None
        library, settings = self._options.library, selection_settings()
        tuning = library.db or (settings.tuning_file and user_path(settings.tuning_file))
        records = tuning.read_bytes() if tuning and tuning.is_file() else b""
        content = getattr(library.manifest, "fingerprint", None) or library.manifest.document  # an older wheel has none
        switches = self._options.fuse_all, self._options.attention
        parts = _own_source(), handle_of(library), content, records, settings, switches
        return hashlib.sha256(
            repr((*parts, for_products(), for_convolutions(), __name__, earlier)).encode()
        ).hexdigest()

    def __deepcopy__(self, _: object) -> Self:
        return self  # Inductor copies its configuration, and a library is not for copying


@cache
def _own_source() -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[2].rglob("*.py"))))).hexdigest()


def _step_by_step(module: GraphModule, inputs: Sequence[object], options: Options) -> tuple[Compiled, list[Decision]]:
    """Traces as Inductor does, and runs the graph one operator at a time. A preview rewrites a copy."""
    decisions: list[Decision] = []

    def compiler(is_inference: bool) -> Callable[[GraphModule, Sequence[object]], Compiled]:
        def compile_traced(traced: GraphModule, _: Sequence[object]) -> Compiled:
            view_to_reshape(traced)
            graph = traced.graph
            if options.preview:
                graph = Graph(traced)
                graph.output(graph.graph_copy(traced.graph, {}))
            decisions.extend(options.rewrite(graph, is_inference=is_inference))
            graph.lint()
            traced.recompile()
            boxed: Compiled = make_boxed_func(traced)
            return boxed

        return compile_traced

    backend = aot_autograd(
        fw_compiler=compiler(False),
        inference_compiler=compiler(True),
        bw_compiler=lambda traced, _: make_boxed_func(traced),
        decompositions=select_decomp_table(),
        keep_inference_input_mutations=True,
    )
    return backend(module, inputs), decisions
