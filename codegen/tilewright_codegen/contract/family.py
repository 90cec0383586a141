"""What a kernel family offers."""

from collections.abc import Mapping
from typing import Any, Protocol

from ..recipe import Solution
from .matrix import Need
from .request import Request, TileValue


class Design(Protocol):
    """A request with every parameter derived.

    It is refused the i8 problems whose sums may overflow i32, unless it has a true attribute `sums_exactly`. With an
    attribute `thin_rows`, it gets a GEMM of more rows than that, and than columns, as the transposed problem.
    """

    @property
    def tile(self) -> Mapping[str, TileValue]:
        """The given and the derived parameters, as `list` and `show` print them."""

    @property
    def needs(self) -> Mapping[str, Need]:
        """How the kernel needs each operand to lie: `a`, `b` and `out`, or for a convolution `x`, `w` and `y`."""

    def solution(self, terms: Any) -> Solution:
        """The launches for `GemmTerms` or `ConvTerms` whose operands meet `needs`, and any further rules."""


class Family(Protocol):
    """Exported as `FAMILY` by the folder of its name under `kernels/`.

    One that serves `grouped_gemm`, and with that `experts`, has an attribute `grouped_forms`, which names the forms.
    Its designs get `GroupedTerms`, and those with an attribute `strip_rows` get their groups cut into strips.
    """

    @property
    def tile_keys(self) -> Mapping[str, Mapping[str, Any]]:
        """The JSON Schema, with a description, of one value of each key that a spec may give, in naming order."""

    @property
    def required_keys(self) -> tuple[str, ...]: ...

    def derive(self, request: Request) -> Design:
        """Raises `Impossible`, also for a target or operation that the family lacks. Renders nothing: it runs for each
        point of a sweep. A GEMM's C is always row-major here."""


#: The tile key `widen`, which a family lists to take quantised weights in a dense GEMM's kernels.
WIDEN_KEY = {"type": "boolean", "description": "Widen a quantised weight into the workspace, and run the dense kernel."}


def integer_key(description: str, minimum: int = 1, maximum: int | None = None) -> dict[str, Any]:
    """The JSON Schema of a tile key that is a whole number."""
    limit = {} if maximum is None else {"maximum": maximum}
    return {"type": "integer", "minimum": minimum, **limit, "description": description}
