"""The shipped table for gfx90a against MIGraphX's own two lists."""

import csv

import tilewright
import tilewright_codegen
from tilewright.select.tuning import parse_records


def test_each_shape_gets_migraphxs_tile(shared, root, tmp_path):
    tiles, choices = (
        list(csv.DictReader((shared / f"workloads/migraphx_{name}.csv").read_text().splitlines()))
        for name in ("instances", "choices")
    )
    lib = tilewright.load(
        tilewright_codegen.generate(root / "instance_specs/gemm/migraphx.yaml", tmp_path, targets="gfx90a")
    )
    first_answers = {"gemm m={m} n={n} k={k} dtype=f16".format(**choice): choice for choice in reversed(choices)}
    for problem, choice in first_answers.items():
        tile, chosen = tiles[int(choice["instance"])], lib.choose(problem)
        wanted = {key: int(tile[key]) for key in ("m", "n", "k", "threads", "k_pack_a", "k_pack_b")}
        divides = all(int(choice[axis]) % wanted[axis] == 0 for axis in "mnk")
        assert chosen.reason == "shipped"
        assert wanted.items() <= chosen.instance.tile.items()
        assert chosen.instance.specialization == ("default" if divides else "mnk_padding")

    records, _ = parse_records((root / "instance_specs/tuning/gfx90a.jsonl").read_bytes())
    assert len(records) == len(first_answers) == len(choices) - 1
    assert {(record.origin, record.time_us) for _, record in records} == {("imported from MIGraphX", None)}
