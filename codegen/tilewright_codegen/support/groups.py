"""Groups of rows whose sizes only the device knows: the tables that list them, and the launch that fills those."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..recipe import Argument, Launch, Pointer, Value, maximum, minimum
from ..source import Fragment
from ..targets import Target
from .streaming import streaming_launch

#: The C++ structs `Strips` and `GroupTile`, for file scope.
STRIPS = Fragment("support/strips.j2", {})
#: The most strips that go through a group's matrix together. Their rows of A stay in the last cache meanwhile.
BAND = 16
_ENTRY_BYTES = 16


@dataclass(frozen=True, eq=False)
class Strips:
    """Each group cut into strips of `rows` rows. There are at `most` so many, and likely the number `expected`."""

    table: Pointer
    rows: Value
    most: Value
    expected: Value

    @property
    def arguments(self) -> tuple[Argument, ...]:
        """In the order of the C++ struct's members."""
        return Argument("strip_table", "pointer", self.table, "const void*"), Argument("strip_rows", "i32", self.rows)


@dataclass(frozen=True, eq=False)
class Groups:
    """`count` groups that share `rows` rows. Group g is from `bounds[g]` to `bounds[g + 1]`, of type i32.

    For costs, `active` of them are taken to have rows, and `mean` each.
    """

    count: Value
    rows: Value
    bounds: Pointer
    listed: Strips | None = None

    @property
    def active(self) -> Value:
        return minimum(self.count, self.rows)

    @property
    def mean(self) -> Value:
        return self.rows / maximum(self.active, 1)

    @property
    def strips(self) -> Strips:
        assert self.listed, "a design that wants strips says how many `strip_rows` they have"
        return self.listed

    def cut(self, height: Value, table: Pointer) -> Strips:
        """Sizes vary, so a group that is not much smaller than a strip leaves half of one empty."""
        most = minimum(self.rows, self.rows // height + self.active)
        return Strips(table, height, most, self.active * maximum(self.mean / height + 0.5, 1))


def bounds_bytes(groups: Value) -> Value:
    return 4 * (groups + 1)


def table_bytes(strips: Strips) -> Value:
    return _ENTRY_BYTES * (strips.most + 1)


def table_arguments(groups: Groups, tables: Mapping[str, Strips]) -> list[Argument]:
    """What the macros of group_tables.j2 read."""
    arguments = [Argument("groups", "i32", groups.count), Argument("bounds", "pointer", groups.bounds, "i32*")]
    for name, strips in tables.items():
        arguments.append(Argument(f"{name}_table", "pointer", strips.table, "void*"))
        arguments.append(Argument(f"{name}_rows", "i32", strips.rows))
    return arguments


def groups_launch(target: Target, offsets: Pointer, groups: Groups) -> Launch:
    """Fills the tables from each group's end, whatever values `offsets` holds."""
    tables = {"strip": groups.listed} if groups.listed else {}
    arguments = (
        Argument("offsets", "pointer", offsets, "const i32*"),
        Argument("rows", "i32", groups.rows),
        *table_arguments(groups, tables),
    )
    return streaming_launch(
        target,
        "list_strips" if tables else "list_groups",
        "support/groups.j2",
        arguments,
        tiles=1,
        bytes_moved=0,
        when=True,
        tables=list(tables),
        band=BAND,
    )
