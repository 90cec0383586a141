"""How a tile lies in shared memory, so that the copy engine and wgmma agree on it."""

import math
from dataclasses import dataclass

from ...layout import Index, Layout, Position, Swizzle

LINE_BYTES = 128  # The widest line that the hardware swizzles.
CORE_LINES = 8  # The swizzle repeats after this many lines.
INSTRUCTION_K_BYTES = 32  # What one wgmma takes of k.
_PIECE_BYTES = 16  # What the swizzle keeps together.
_SWIZZLE_CODES = {128: 1, 64: 2, 32: 3}


def aligned(size: int) -> int:
    """Rounded up to where the widest swizzle repeats."""
    return -(-size // (CORE_LINES * LINE_BYTES)) * CORE_LINES * LINE_BYTES


@dataclass(frozen=True)
class Panels:
    """A matrix of `lines` by `length`, cut along its contiguous axis into swizzled panels.

    A panel is one box of a tensor map.
    """

    lines: int
    length: int
    element_bytes: int
    run: int = 0  # Where given, no panel spans two runs of this length.
    is_tf32: bool = False  # Whether TMA rounds the f32 that lands here. wgmma itself would cut it short.

    @property
    def line_bytes(self) -> int:
        return math.gcd((self.run or self.length) * self.element_bytes, LINE_BYTES)

    @property
    def width(self) -> int:
        """The elements in one line of a panel."""
        return self.line_bytes // self.element_bytes

    @property
    def count(self) -> int:
        return self.length // self.width

    @property
    def panel_bytes(self) -> int:
        return self.lines * self.line_bytes

    @property
    def bytes(self) -> int:
        return self.count * self.panel_bytes

    @property
    def swizzle_bytes(self) -> int:
        """The tensor map's swizzle; lines of a single 16-byte piece have none."""
        return self.line_bytes if self.line_bytes in _SWIZZLE_CODES else 0

    @property
    def layout(self) -> Layout:
        """From a line and a place along it to a byte, before the swizzle."""
        shape = self.lines, (self.width, self.count)
        return Layout(shape, (self.line_bytes, (self.element_bytes, self.panel_bytes)))

    def address(self, line: Position, along: Position) -> Position:
        """The byte that holds an element."""
        return Swizzle(_PIECE_BYTES, self.line_bytes // _PIECE_BYTES, LINE_BYTES)(self.layout(line, along))


@dataclass(frozen=True)
class Operand:
    """One input's share of a pipeline stage: `extent` rows of A or columns of B, by `depth` of k.

    They come in `runs` of equal length, each from one matrix. An f32 operand in `limbs` is so many of bf16.
    """

    name: str
    extent: int
    depth: int
    element_bytes: int
    k_major: bool
    runs: int = 1
    limbs: int = 1
    is_tf32: bool = False

    @property
    def run(self) -> int:
        return self.extent // self.runs

    @property
    def panels(self) -> Panels:
        if self.k_major:
            return Panels(self.extent, self.depth, self.element_bytes, is_tf32=self.is_tf32)
        return Panels(self.depth, self.extent, self.element_bytes, self.run)

    @property
    def limb_bytes(self) -> int:
        return aligned(self.panels.bytes)

    @property
    def bytes(self) -> int:
        return self.limbs * self.limb_bytes

    @property
    def box_lines(self) -> int:
        """The lines of a panel that one load takes, unless blocks share them out."""
        return self.run if self.k_major else self.depth

    def offset(self, outer: int, k: int) -> int:
        """The byte at which a wgmma that starts at this element reads, before the swizzle."""
        return int(self.panels.layout(*((outer, k) if self.k_major else (k, outer))))

    def offset_at_depth(self, k: Index) -> Index:
        """The same for the first row or column, at a k that only the kernel knows."""
        return self.panels.layout[self.k_major](k)

    @property
    def descriptor(self) -> int:
        """A wgmma matrix descriptor without its address. Its offsets count 16-byte units."""
        panels = self.panels
        leading = 16 if self.k_major else panels.panel_bytes  # Not read when k is contiguous.
        stride = CORE_LINES * panels.line_bytes
        return _SWIZZLE_CODES[panels.line_bytes] << 62 | stride // 16 << 32 | leading // 16 << 16
