"""What the family's designs share: the depth of a step, and a launch of one template with its epilogue."""

from collections.abc import Iterable

from tilewright.dtypes import DTYPES
from tilewright.weights import CODES
from tilewright.weights.storage import LEAST_GROUP

from ...contract import Request
from ...epilogue import Epilogue, EpilogueTerms
from ...recipe import BATCH_INVARIANT, Argument, Kernel, Launch, Rule, Signature, Value, where
from ...source import render
from ...support.weights import weights_definition
from .vectors import VectorUnit

#: Products are added in chains of this length, and then the chains are. Equal chains give equal bits.
CHAIN = 256
#: For a GEMM whose bits are not those of the packed path.
SAME_ORDER = Rule(~BATCH_INVARIANT, "it adds in another order than the instances for more rows do")


class ExactDesign:
    """Every path carries what an integer sum has beyond an i32: see `Finisher` in finish.j2."""

    sums_exactly = True


def halves_of(request: Request) -> int:
    """How many runs of B's columns a run of the output's needs: two where the gate and up are halves of B."""
    return 2 if Epilogue.of(request).gating == "halves" else 1


def depth_for(request: Request, wanted: int = CHAIN) -> int:
    """How much of k is packed at a time: as given, or the most whole steps that are no more than `wanted`."""
    step = request.tile["k"]
    return int(request.tile.get("depth", step * max(1, wanted // step)))


def chain_of(unit: VectorUnit) -> int:
    """A chain of narrow elements is as many words long as one of f32."""
    return CHAIN * unit.k_pack if unit.is_narrow else CHAIN


def sizes(**values: Value) -> list[Argument]:
    return [Argument(name, "i64", value) for name, value in values.items()]


def launch(
    request: Request,
    unit: VectorUnit,
    template: str,
    traits: Iterable[str],
    arguments: Iterable[Argument],
    epilogue_terms: EpilogueTerms,
    *,
    sum_length: Value,
    blocks: Value,
    scratch_words: Value,
    cycles: Value,
    **context: object,
) -> Launch:
    """`traits` set the source apart, beside its template and types; `cycles` is the slowest thread's time."""
    epilogue = Epilogue.of(request)
    symbol = epilogue.symbol(request.op, template, request.dtype, request.weight, request.out_dtype, *traits)
    arguments = [*arguments, *epilogue.arguments(epilogue_terms)]
    # Long sums get a second copy of the scratch memory, for their carries.
    if most_terms := DTYPES[request.dtype].most_terms:
        carries = where(sum_length > most_terms, scratch_words, 0)
        arguments += sizes(carries=carries)
        scratch_words += carries

    def source(signature: Signature) -> str:
        names = {"symbol": symbol, "signature": signature, "unit": unit, "epilogue": epilogue}
        names["weights"] = request.weight and weights_definition(request.weight)
        names |= {"code": CODES.get(request.weight), "chain": CHAIN, "least_group": LEAST_GROUP}
        return render(f"cpu_packed/templates/{template}.cpp.j2", request.target.name, **names, **context)

    return Launch(
        Kernel(symbol, source),
        tuple(arguments),
        grid=(blocks, 1, 1),
        cost=unit.prices.rates["call_us"] + cycles * unit.cycle_us,
        shared_bytes=scratch_words * unit.word_bytes,
    )
