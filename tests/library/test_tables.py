import pytest

import tilewright
from tilewright.select.tuning import Record
from tilewright_codegen import generate
from tilewright_codegen.library import tables
from tilewright_codegen.spec import SpecError

SPEC = "{version: 1, op: gemm, kernel: block_mma, targets: gfx90a, dtypes: f16, tiles: [{m: [32, 64], n: 64, k: 32}]}"
PROBLEM = "gemm m=4096 n=4096 k=4096 dtype=f16"


@pytest.fixture
def library_with(tmp_path, monkeypatch):
    def make(*answers):
        records = (Record("a device", tilewright.parse_problem(line), name) for line, name in answers)
        (tmp_path / "tuning/table.jsonl").write_bytes(tables.table_bytes(records))
        return tilewright.load(generate(tmp_path / "spec.yaml", tmp_path / "lib"))

    (tmp_path / "tuning").mkdir()
    (tmp_path / "spec.yaml").write_text(SPEC)
    monkeypatch.setattr(tables, "shipped_folder", lambda: tmp_path)
    return make


def name(m, target="gfx90a"):
    return f"{target}.gemm.block_mma.f16.rrr.default.{m}x64x32"


@pytest.mark.parametrize("m", [32, 64])
def test_a_table_travels_with_the_library_less_the_records_of_other_instances(library_with, m):
    library = library_with((PROBLEM, name(m)), (PROBLEM, name(m)), (PROBLEM, name(128, "gfx942")))
    choice = library.choose(PROBLEM)
    assert (choice.instance.name, choice.reason) == (name(m), "shipped")
    assert b"gfx942" not in library.manifest.read(*library.manifest.tables)


def test_two_answers_for_one_key_are_an_error(library_with):
    with pytest.raises(SpecError, match=r"table\.jsonl:2: .* another answer at .*table\.jsonl:1"):
        library_with((PROBLEM, name(32)), (PROBLEM + " alpha=2", name(64)))
