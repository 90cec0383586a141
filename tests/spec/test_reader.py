import copy
import json
import pickle
import random
import re

import pytest
import yaml
from jsonschema import Draft202012Validator

from tilewright_codegen import check
from tilewright_codegen.kernels import family_names, find_family
from tilewright_codegen.spec import SpecError, shipped_folder, spec_schema

SPEC = """\
version: 1
name: gemm_f16
op: gemm
kernel: block_mma
targets: [gfx90a, gfx942]
dtypes: [f16, {in: i8, out: i32}]
layouts: [rrr, rcr]
specializations: [default, mnk_padding]
tiles:
  - {m: 256, n: 128, k: 32, threads: 256, vector: 8}
  - {m: [32, 64, 128], n: [64, 128], k: 32}  # a list sweeps
"""
DEFAULTS = "defaults: {version: 1, op: gemm, kernel: block_mma, targets: gfx906, layouts: [rrr, rcr]}\n---\n"


@pytest.fixture
def names(tmp_path):
    def read(content):
        (tmp_path / "spec.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return list(check(tmp_path / "spec.yaml").instances)

    return read


@pytest.fixture
def mistakes(names):
    def read(content):
        with pytest.raises(SpecError) as caught:
            names(content)
        return [(mistake.place.line, mistake.message) for mistake in caught.value.mistakes]

    return read


SAME_SPEC = {
    "bom": "\ufeff" + SPEC,
    "crlf": SPEC.replace("\n", "\r\n"),
    "utf-16": SPEC.encode("utf-16"),
    "flow": yaml.safe_dump(yaml.safe_load(SPEC), default_flow_style=True),
    "block": yaml.safe_dump(yaml.safe_load(SPEC)),
    "json": json.dumps(yaml.safe_load(SPEC)),
    "markers": f"---\n{SPEC}...\n",
    "twice": f"{SPEC}---\n{SPEC}---\n",
    "defaults": DEFAULTS + re.sub(r"(?m)^(version|op|kernel|layouts):.*\n", "", SPEC),
    "version beside defaults": "version: 1\ndefaults: {}\n---\n" + SPEC.replace("version: 1\n", ""),
    "replaced defaults": f"defaults: {{repack: true}}\n---\n{DEFAULTS}{SPEC}",
    "spellings": SPEC.replace("[f16", "[Half, float16").replace("rcr", "RCR").replace("gfx942", "GFX942"),
    "numbers": SPEC.replace("64,", "064,").replace("256,", "256.0,").replace("version: 1", "version: 1.0"),
    "merge": SPEC.replace("- {m: 256, n: 128, k: 32,", "- {<<: &k {k: 32, m: 1}, m: 256, n: 128,").replace(
        "k: 32}  #", "<<: *k}  #"
    ),
}


@pytest.mark.parametrize("variant", SAME_SPEC)
def test_a_spec_reads_the_same_however_it_is_saved(names, variant):
    clean = names(SPEC)
    assert len(clean) == 2 * 2 * 2 * 2 * (1 + 6)
    assert names(SAME_SPEC[variant]) == clean


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("layouts:", "layout:", 7, "unknown key 'layout'. Did you mean layouts?"),
        ("threads:", "thread:", 10, "Did you mean threads?"),
        ("op: gemm", "op: gemm\nop: gemm", 4, "the key op is repeated; it is first on line 3"),
        ("n: 128,", "n: 128, n: 64,", 10, "the key n is repeated"),
        ("threads: 256", "threads:256", 10, "a colon and a space"),
        ("m: 256, ", "", 10, "lacks m"),
        ("version: 1\n", "", 1, "lacks version"),
        ("version: 1", "version: 2", 1, "reads version 1"),
        ("version: 1", "version: '1'", 1, "Leave the quotes out"),
        ("m: 256", "m: big", 10, "m has 'big', where it needs a whole number"),
        ("m: 256", "m: true", 10, "needs a whole number"),
        ("m: 256", "m: 0", 10, "the minimum is 1"),
        ("m: 256", "m: []", 10, "m is empty"),
        ("m: 256", "m: [[256]]", 10, "needs a whole number"),
        ("vector: 8", "vector: 7", 10, "the nearest is 8"),
        ("vector: 8", 'atom: "32x32x8\\n#error"', 10, "does not match"),
        ("vector: 8", "atom: 32x32", 10, "does not match the form of 32x32x8"),
        ("block_mma", "blockmma", 4, "Did you mean block_mma?"),
        ("block_mma", "[block_mma]", 4, "which is unknown"),
        ("op: gemm", "op: {gemm: 1}", 3, "which is unknown"),
        ("gfx942", "gfx924", 5, "unknown target 'gfx924'"),
        ("gfx942", "cnda", 5, "Did you mean cdna?"),
        ("gfx90a, gfx942", "not gfx942", 5, "as in [all, not gfx942]"),
        ("version: 1", "defaults: {op: gemm}\nversion: 1", 3, "name stands beside defaults"),
        ("version: 1", "defaults:\n---\nversion: 1", 1, "defaults is empty"),
        ("version: 1", "defaults: {tiles: [{}]}\n---\nversion: 1", 1, "tiles can have no default"),
        ("sweeps\n", "sweeps\n---\ndefaults: {}", 13, "no spec follows"),
        ("[f16", "[f17", 6, "unknown data type 'f17'"),
        ("out: i32", "out: f8e4m3", 6, "i8 inputs give i32"),
        ("{in: i8, ", "{", 6, "lacks in"),
        ("rcr", "nhwc", 7, "'nhwc' is no GEMM layout"),
        ("mnk_padding", "odd_c", 8, "'odd_c' is no gemm specialization"),
        ("tiles:", "directions: backward_data\ntiles:", 9, "is no gemm direction"),
        ("  - {m: 256", "\t- {m: 256", 10, "not tabs"),
        ("version: 1", "version:\xa01", 2, "no-break space"),
        ("m: 256", "m: '256'", 10, "Leave the quotes out"),
        ("rcr]", "rcr", 8, "from line 7"),
        ("m: 256", "m: *size", 10, "the alias *size"),
    ],
)
def test_a_mistake_has_its_line_and_its_remedy(mistakes, old, new, line, words):
    ((found_line, message),) = mistakes(SPEC.replace(old, new))
    assert words in message
    assert found_line == line


@pytest.mark.parametrize("default", ["dtype: f16", "repack: 3", "directions: sideways"])
def test_a_faulty_default_is_reported_once_at_its_own_line(mistakes, default):
    assert [line for line, _ in mistakes(f"defaults:\n  {default}\n---\n{SPEC}---\n{SPEC}")] == [2]


def test_defaults_end_with_their_file(tmp_path):
    (tmp_path / "a.yaml").write_text(DEFAULTS + SPEC)
    (tmp_path / "b.yaml").write_text(SPEC.replace("op: gemm\n", ""))
    with pytest.raises(SpecError, match=r"b\.yaml:1: the spec lacks op"):
        check(tmp_path)


def test_all_mistakes_come_in_one_run(mistakes):
    text = SPEC.replace("name:", "nmae:").replace("rcr", "rxr").replace("vector: 8", "vector: 8, k: 32")
    found = mistakes(text + "  - {m: 100, n: 128, k: 32}\n  - {m: 64, n: 64}\n")
    assert [line for line, _ in found] == [2, 7, 10, 12, 13]


@pytest.mark.parametrize(
    ("content", "words"),
    [("", "a spec is a mapping"), ("- 1", "a spec is a mapping"), (b"# caf\xe9\n" + SPEC.encode(), "not UTF-8")],
)
def test_a_file_that_is_no_spec(mistakes, content, words):
    ((_, message),) = mistakes(content)
    assert words in message


PAST_A_LIMIT = {
    "at most 1,048,576 bytes": SPEC + "#" * (1 << 20),
    "the limit is 100,000": SPEC + "  - {{m: {0}, n: {0}, k: {0}}}".format(list(range(1, 1000))),
    "at most 200,000 values": "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(99)),
    "at most 8,388,608 characters": f"name: &x {'X' * 30_000}\ntargets: [{'*x, ' * 20_000}]",
    "characters, with aliases and defaults": f"defaults: {{op: {'X' * 30_000}}}\n" + "---\n{}\n" * 20_000,
    "at most 64 deep": "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(99)),
    "at most 16 deep": "tiles: " + "[" * 100,
    "ends before it": "tiles: &loop [*loop]",
}


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_a_spec_past_a_limit_is_refused_before_it_is_expanded(mistakes, monkeypatch, limit):
    monkeypatch.delattr("tilewright_codegen.spec.remedy.derive")
    ((_, message),) = mistakes(PAST_A_LIMIT[limit])
    assert limit in message


LONG = "x" * 20_000
FLOODS = {
    "documents": "---\n{}\n" * 20_000,
    "keys": SPEC + "".join(f"key{i}: 1\n" for i in range(20_000)),
    "repeated keys": SPEC + f"? &x {LONG}\n: 1\n" + "*x : 1\n" * 300,
    **{
        key: SPEC.replace(f"{key}: [", f"{key}: [&x {LONG},\n" + " *x,\n" * 300)
        for key in ("targets", "dtypes", "layouts", "specializations")
    },
}


@pytest.mark.parametrize("flood", FLOODS)
def test_a_flood_of_mistakes_gives_a_report_of_bounded_size(mistakes, flood):
    found = [message for _, message in mistakes(FLOODS[flood])]
    assert len(found) <= 202
    assert max(map(len, found)) < 500
    assert "checking stops here, after 200 mistakes." in found


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SpecError, match=r"absent\.yaml.*No such file") as caught:
        check(tmp_path / "absent.yaml")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_the_published_schema_is_current_and_accepts_the_shipped_specs(root):
    published = json.loads((root / "docs/spec.schema.json").read_text())
    assert published == spec_schema(), "run `make generated`"
    Draft202012Validator.check_schema(published)
    validator = Draft202012Validator(published)
    for path in shipped_folder().rglob("*.yaml"):
        for document in yaml.safe_load_all(path.read_text()):
            validator.validate(document)
    assert not validator.is_valid(yaml.safe_load(SPEC.replace("threads", "thread")))


@pytest.mark.parametrize("family", family_names())
def test_any_value_anywhere_gives_instances_or_a_spec_error(root, names, family):
    samples = yaml.safe_load_all((root / "examples/sample.yaml").read_text())
    sample = next(document for document in samples if document["kernel"] == family)
    odd = [None, True, -1, 0, 1, 3, 8, 64, 1000, 10**30, 1.5, "", "x", "2x2", "all", "conv", [], [[]], {}, {"in": []}]
    generator, outcomes = random.Random(family), set()
    for _ in range(100):
        document = copy.deepcopy(sample)
        in_row = generator.random() < 0.6
        keys = find_family(family).tile_keys if in_row else spec_schema([])["properties"]
        value = generator.choice([generator.choice(odd), generator.sample(odd, 2)])
        (document["tiles"][0] if in_row else document)[generator.choice(list(keys))] = value
        try:
            outcomes.add(bool(names(yaml.safe_dump(document))))
        except SpecError as error:
            outcomes.add(type(error))
    assert outcomes == {True, SpecError}


def test_an_operand_may_be_named_as_a_word_of_yaml(names):
    entry = "epilogues: [{{formula: acc * {0} + {1}, operands: {{{0}: row, {1}: full}}}}]\n"
    assert names(SPEC + entry.format("on", "null")) == names(SPEC + entry.format("a", "b"))


@pytest.mark.parametrize("entry", ["[maximum(acc, 0)]", "{formula: maximum(acc, 0)}"])
def test_a_formula_that_yaml_splits_at_a_comma_is_told_to_stand_in_quotes(mistakes, entry):
    assert any("stands in quotes" in message for _, message in mistakes(f"{SPEC}epilogues: {entry}\n"))
