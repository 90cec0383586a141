"""How a product is shared among threads, and for the packed path, what that costs."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from tilewright.dtypes import DTYPES

from ...recipe import Argument, Value, ceil_div, floor, maximum, minimum, round_up, where
from ...source import Fragment
from .panels import Panels


class PieceLimits(NamedTuple):
    """The most that a block works on at a time. Bands of columns are multiples of `column_multiple` wide."""

    rows: int
    columns: int
    column_multiple: int


@dataclass(frozen=True, eq=False)
class Sharing:
    """The columns fall into bands, and each band into strips of rows, which the kernel's scheduler deals to blocks.

    `groups` names the axis that a grouped product divides. Its scheduler reads `arguments`, through `definition`.
    """

    band_columns: Value
    blocks: Value
    cycles: Value  # of the slowest thread
    groups: Literal["rows", "k"] | None = None
    gathers: bool = False  # whether the rows of A are read through an index
    arguments: tuple[Argument, ...] = ()
    definition: Fragment | None = None

    @property
    def traits(self) -> list[str]:
        return ["gather"] if self.gathers else []


def share(
    panels: Panels,
    batches: Value,
    m: Value,
    n: Value,
    k: Value,
    gathers: tuple[Value, ...] = (0, 0, 0),
    each: Value = 0,
) -> Sharing:
    """`gathers` are the cycles that a view adds to an element of A, B and the output, and `each` to a product."""
    unit, prices = panels.unit, panels.unit.prices
    products = (m + 2) * round_up(n, unit.lanes) * k * unit.multiply_add.cost / (2 * unit.lanes * unit.k_pack)
    copies = m * n * (0.25 + gathers[2]) + m * k * (0.25 + gathers[0])
    threads = prices.useful_threads(batches * (each + products + copies))
    parts = ceil_div(threads, batches)
    # Square pieces pack the least for their area, but threads side by side contend for each row where they meet.
    abreast = maximum(1, minimum(parts, floor((parts * n * k / (m * (k + prices.rates["seam_depth"]))) ** 0.5 + 0.7)))
    bands = round_up(ceil_div(n, panels.columns), abreast)
    band_columns = round_up(ceil_div(n, bands), panels.nr * panels.halves)
    bands = ceil_div(n, band_columns)
    band_strips, most = ceil_div(m, panels.mr), panels.rows // panels.mr
    fewest = ceil_div(batches * bands * ceil_div(band_strips, most), maximum(1, most // band_strips))
    wanted = maximum(fewest, where(parts > 1, batches * bands * (parts // abreast), 1))
    blocks = minimum(batches * bands * band_strips, round_up(wanted, threads))

    layers = maximum(1, blocks / (batches * bands))
    gathering = (bands * m * gathers[0] + layers * n * gathers[1]) * k + m * n * gathers[2]
    cycles = batches * (matrix_cycles(panels, m, n, k, bands, layers) + gathering + each)
    return Sharing(band_columns, blocks, cycles / minimum(threads, blocks))


def matrix_cycles(panels: Panels, m: Value, n: Value, k: Value, bands: Value, layers: Value) -> Value:
    """One product, on one thread. A is packed once for each of the `bands`, and B for each of the `layers` of rows."""
    unit, lanes = panels.unit, panels.unit.lanes
    words, steps, strips = k / unit.k_pack, ceil_div(k, panels.depth), ceil_div(m, panels.mr)
    vectors, groups = ceil_div(n, lanes), bands * ceil_div(n / bands, panels.group_n)
    rows, narrow = round_up(m, panels.heights[0]), vectors % (panels.nr // lanes)
    a_lines = bands * (m * steps if panels.a_along_k else k * ceil_div(m, panels.group_m))
    b_lines = layers * (n * steps if panels.b_along_k else k * groups)
    ragged_a = where(k % lanes != 0, m, 0) if panels.a_along_k else k
    ragged_b = where(k % lanes != 0, n, 0) if panels.b_along_k else where(n % lanes != 0, k, 0)
    a_vectors = bands * strips * panels.a[0].size * words / lanes
    b_vectors = layers * vectors * words
    instruction = unit.multiply_add
    steps_of_k = round_up(k, instruction.words * unit.k_pack) * (instruction.cost / unit.k_pack)
    itemsize = DTYPES[unit.dtype].size
    far = unit.prices.far_share((m + n) * k * itemsize + m * n * unit.word_bytes)
    return unit.prices.cycles(
        multiply_add=rows * vectors * steps_of_k,
        narrow_multiply_add=rows * narrow * steps_of_k,
        register_tile=strips * ceil_div(n, panels.nr) * steps,
        strip=strips * groups * steps,
        line=a_lines + b_lines,
        ragged_line=bands * ragged_a + layers * ragged_b,
        copy_vector=a_vectors + b_vectors,
        transpose_vector=(b_vectors if panels.b_along_k else 0) + (a_vectors if panels.turns_a else 0),
        panel_vector=far * m * (groups * words / lanes + vectors * steps),
        output_vector=(1 + far) * m * vectors,
        output_row=where(n % lanes != 0, m * bands, 0),
        far_byte=far * (bands * m + layers * n) * k * itemsize,
    )
