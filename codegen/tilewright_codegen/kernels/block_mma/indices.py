"""The kernel's index expressions: each layout is proved, and then called on the template's variables."""

from dataclasses import dataclass
from functools import lru_cache

from ...layout import Index, symbol
from ...layout.proofs import BANK_BYTES
from .gate import Gate
from .operand import Operand
from .pipeline import atoms_in_step, phases
from .shuffle import Shuffle
from .tiling import Tiling


def kernel_indices(tiling: Tiling, gate: Gate | None = None) -> dict[str, object]:
    a, b = tiling.a, tiling.b
    rest, j = divmod(symbol("atom", a.repeats * a.atoms * b.atoms), b.atoms)
    repeat, i = divmod(rest, a.atoms)
    return {
        "a": _operand_indices(a),
        "b": _operand_indices(b),
        "pipeline": _pipeline_indices(tiling) if tiling.is_pipelined else None,
        "atom": {
            "i": i,
            "j": j,
            "a": symbol("i", a.atoms) * a.repeats + repeat,
            "b": symbol("j", b.atoms) * b.repeats + repeat,
        },
        "shuffle": _shuffle_indices(tiling.shuffle, a.atoms, b.atoms),
        "turns": {n: _turn_indices(tiling.shuffle, a.atoms, b.atoms, n, gate) for n in (1, tiling.shuffle.vector)},
    }


def _pipeline_indices(tiling: Tiling) -> dict[str, object]:
    """A's atoms go slowest in a slice, so that their registers come free one by one."""
    a, b = tiling.a, tiling.b
    rest, j = divmod(symbol("atom", atoms_in_step(a, b)), b.atoms)
    rest, repeat = divmod(rest, a.repeats)
    k_slice, i = divmod(rest, a.atoms)
    parts = {x.name: symbol(name, x.atoms) * x.repeats + repeat for x, name in ((a, "i"), (b, "j"))}
    return {"atoms": atoms_in_step(a, b), "atom": {"slice": k_slice, "i": i, "j": j, **parts}, "phases": phases(a, b)}


@dataclass(frozen=True)
class Address:
    """A place in shared memory: statements that name its row, swizzle and column, and what to add to a pointer."""

    definitions: str
    offset: str


def _address(index: Index, row_length: int, *unrolled: str, prefix: str = "", ored: bool = False) -> Address:
    """Added last, the part that unrolling makes constant needs no register.

    AMD's compiler would add a row and a column anew in each step. `ored` joins them where it can, and it then does not.
    """
    constant, varying = index.separate(*unrolled)
    row, column = varying.rows(row_length)
    column, flips = column.name_flips(f"{prefix}swizzle")
    named = {f"{prefix}row": row, **flips, f"{prefix}column": column}
    place = str(symbol(f"{prefix}row", row.extent) * row_length + symbol(f"{prefix}column", column.extent))
    if ored and column.extent <= row_length and row_length.bit_count() == 1:
        place = place.replace("+", "|")
    return Address(
        "\n".join(f"const int {name} = {value};" for name, value in named.items() if value.extent > 1),
        " + ".join(f"({part})" for part in (place, str(constant)) if part != "0") or "0",
    )


@lru_cache(1024)
def _operand_indices(x: Operand) -> dict[str, Index | Address]:
    x.prove()
    thread, width = symbol("thread", x.threads), x.writes.width
    places = symbol("o", x.outers), symbol("d", x.depths)
    fetched = x.fetched_for(x.copy(thread, 0, *places))
    load_depth, load_outer = divmod(x.load_order(symbol("load", x.loads)), x.outers)
    written = symbol("write", x.size // x.threads // width) * width
    piece = x.write_order(written + symbol("piece", width // x.write_piece) * x.write_piece)
    lane, wave, k_slice = symbol("lane", x.atom.lanes), symbol("wave", x.waves), symbol("slice", x.slices)
    read = x.read_from(lane, wave, k_slice, symbol("part", x.fragment_reads))

    def address(position: Index, *unrolled: str) -> Address:
        return _address(x.shared_byte(position), x.target.banks * BANK_BYTES, *unrolled, ored=x.target.kind == "hip")

    return {
        "outer": fetched % x.extent,
        "depth": fetched // x.extent,
        "load_outer": load_outer,
        "load_depth": load_depth,
        "wave_lands": x.packed(x.copy(0, 0, *places)) * x.element_bytes,
        "copy_to": address(fetched, "o", "d"),
        "write_to": address(x.written(thread, written), "write"),
        "piece_part": piece % x.vector // x.write_piece,
        "piece_outer": piece // x.vector % x.outers,
        "piece_depth": piece // (x.vector * x.outers),
        "read_from": address(read, "slice", "part"),
    }


@lru_cache(1024)
def _shuffle_indices(shuffle: Shuffle, atoms_m: int, atoms_n: int) -> dict[str, Index | Address]:
    shuffle.prove()
    atom, width = shuffle.atom, shuffle.writes.width
    rounds_n = atoms_n // shuffle.atoms[1]
    rounds = atoms_m // shuffle.atoms[0] * rounds_n
    rest, value = divmod(symbol("write", shuffle.size // shuffle.threads // width) * width, atom.d[1].size)
    atom_m, atom_n = divmod(rest, shuffle.atoms[1])
    waves = symbol("wave_m", shuffle.waves[0]), symbol("wave_n", shuffle.waves[1])
    part_m, part_n = divmod(symbol("part", rounds), rounds_n)
    owned = shuffle.owners(symbol("lane", atom.lanes), *waves, atom_m, atom_n, value)
    return {
        "atom_m": part_m * shuffle.atoms[0] + atom_m,
        "atom_n": part_n * shuffle.atoms[1] + atom_n,
        "value": value,
        "write_to": _address(shuffle.swizzle(owned), shuffle.columns, "write", prefix="staged_"),
    }


@lru_cache(1024)
def _turn_indices(shuffle: Shuffle, atoms_m: int, atoms_n: int, vector: int, gate: Gate | None) -> dict[str, object]:
    """Rows and columns count outputs. With a gate, a vector of them is made of two runs of sums."""
    rounds_m, rounds_n = atoms_m // shuffle.atoms[0], atoms_n // shuffle.atoms[1]
    round_m, round_n = divmod(symbol("round", rounds_m * rounds_n), rounds_n)
    sides, width = 2 if gate else 1, min(vector, shuffle.reads.width)
    columns, turns = shuffle.columns // sides, shuffle.turns(sides * vector)
    taken = first = shuffle.taken(symbol("thread", shuffle.threads), symbol("turn", turns), vector)
    side, piece = divmod(symbol("piece", sides * vector // width), vector // width)
    if gate:
        run = gate.run(vector)
        first = (taken // run * 2 + side) * run + taken % run
    return {
        "sums": sides * vector,
        "width": width,
        "turns": turns,
        "row": round_m * shuffle.rows + taken // columns,
        "col": round_n * columns + taken % columns,
        "read_from": _address(shuffle.swizzle(first + piece * width), shuffle.columns, prefix="staged_"),
    }
