"""Judges by its name whether a field that no reader knows may change the problem."""

import re
from functools import lru_cache

_OF_THE_PROBLEM = re.compile(
    r"type|trans(?!f)|scal(e|ing)|bias|strid|batch|layout|group|quant|shuffl|swizzl|epilog|spars|major|alpha|beta|offset"
    r"|precision|residual|expert|align|activation|direction|contiguous|conj|complex|amax|zero ?p|\b(pad|dil|fus)"
    r"|\b(ld[a-e]?|act|dir|order|bits|format|fmt|gated?|gating|uplo|relu|gelu|silu|fp\d+|int\d+)\b"
)
#: Short names of what a table may have beside m, n and k: a size, such as G for its groups, or an operand's transpose.
_ABBREVIATION = re.compile(r"[cdghlw]|bsz?|nb|(t|tr|op) ?[ab]|[ab] ?(t|tr|op)")
# A name's last word says what it is: `bias_us` is a time, and `kernel_type` a label.
_MEASUREMENT = re.compile(r"[mnuµμ]?s|time|latency|[gt]flops|bw|speedup|err(or)?")
_LABEL = re.compile(r"((layer|op|lib|kernel|model|gpu|device|gemm|shape|test) ?)?type|(run|sort) order|order")
#: Names for which 0 or false is a choice like any other, as in `row_major`.
_NEVER_OFF = re.compile("major|order|layout|stride|contiguous")


@lru_cache(maxsize=4096)
def may_change_the_problem(name: str, *, off: bool, in_table: bool) -> bool:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    text = " ".join(words)
    if not words or _MEASUREMENT.fullmatch(words[-1]) or (in_table and _LABEL.fullmatch(text)):
        return False
    if off and not _NEVER_OFF.search(text):
        return False
    return bool(_OF_THE_PROBLEM.search(text) or (in_table and _ABBREVIATION.fullmatch(text)))
