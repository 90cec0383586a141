import pytest

from tilewright_codegen.targets import TargetFileError, find_target, read_target
from tilewright_codegen.targets.rates import fitted_rates


def with_rates(folder, line):
    (folder / "mine.toml").write_text(f'base = "gfx942"\n[block_mma]\n{line}\n')
    return read_target(folder / "mine.toml")


def test_a_file_gives_some_rates_and_borrows_the_rest(tmp_path):
    rates = fitted_rates(with_rates(tmp_path, "start = 7"), "block_mma")
    assert vars(rates) == {**find_target("sm_90a").tables["block_mma"], "start": 7}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("strat = 7", "no rate 'strat'"),
        ("start = '7'", "above 0"),
        ("load_rate = 0", "above 0"),
        ("wide = nan", "not nan"),
    ],
)
def test_a_bad_rate_is_named(tmp_path, line, message):
    with pytest.raises(TargetFileError, match=message):
        fitted_rates(with_rates(tmp_path, line), "block_mma")
