"""How a repacked weight lies in memory, on every device.

Columns stand in panels of 16, and each panel runs through all of k. A word holds the codes of 4 or 8 neighbours in k.

    codes[matrix][panel][word of k][16]     scales[matrix][panel][group][16]     zeros, as the scales

A CPU reads one cache line as a vector with a column in each lane, and a GPU's lane gets a run of k in each word.
With act-order the rows are sorted by group, and `order[matrix][i]` is the k of the row that stands at i.
"""

from typing import NamedTuple, Self

from ..checks import whole_number
from ..errors import ArgumentError
from ..operand import FULL_ALIGNMENT, Operand, dense_strides
from .codes import CODES, code_name

PANEL = 16
LEAST_GROUP = 32
#: Kernels find a row's group by a shift. No k reaches 2 to this power, so it is the shift of a single group.
WHOLE_SHIFT = 31
#: Each follows the name of the codes' buffer.
SCALES, ZEROS, ORDER = "_scales", "_zeros", "_order"


class Storage(NamedTuple):
    """The keys of a problem's line that describe its weight. A `group` of 0 is all of k."""

    weight: str
    group: int = 0
    zeros: bool = False
    act_order: bool = False

    def settled(self, k: int) -> Self:
        """Checked, and in its one spelling."""
        name, group = code_name(self.weight), whole_number("group", self.group, -1)
        if k >> WHOLE_SHIFT:
            raise ArgumentError(f"a quantised weight has fewer than 2^{WHOLE_SHIFT} rows, not {k}")
        if 0 < group < k and (group < LEAST_GROUP or group.bit_count() > 1):
            raise ArgumentError(f"a group is all of k or a power of two from {LEAST_GROUP} up, not {group}")
        if self.zeros and not CODES[name].is_integer:
            raise ArgumentError(f"zero points are for integer codes, not for {name}")
        return type(self)(name, group if 0 < group < k else 0, bool(self.zeros), bool(self.act_order))

    @property
    def group_shift(self) -> int:
        return self.group.bit_length() - 1 if self.group else WHOLE_SHIFT

    def groups(self, k: int) -> int:
        return -(-k >> self.group_shift)

    def operands(self, matrices: int, k: int, n: int) -> dict[str, Operand]:
        """Each array, by the ending of its buffer's name. Bytes are called i8, and read as unsigned."""
        code, panels = CODES[self.weight], -(-n // PANEL)
        grouped = matrices, panels, self.groups(k), PANEL
        found = {
            "": _dense((matrices, panels, -(-k // code.per_word), PANEL), "i32"),
            SCALES: _dense(grouped, "i8" if code.has_byte_scales else "f32"),
        }
        if self.zeros:
            found[ZEROS] = _dense(grouped, "i8")
        if self.act_order:
            found[ORDER] = _dense((matrices, k), "i32", align=4)
        return found

    def __str__(self) -> str:
        return " ".join(
            f"{key}={value if key == 'weight' else int(value)}" for key, value in self._asdict().items() if value
        )


def _dense(shape: tuple[int, ...], dtype: str, align: int = FULL_ALIGNMENT) -> Operand:
    return Operand(shape, dense_strides(shape), dtype, align)
