import json

import pytest

import tilewright
from tilewright.manifest.text import AlteredError, in_full, manifest_bytes, parse_manifest

DOCUMENT = {
    "instances": [{"name": 'a\n"shared": [\n'}],
    "recipes": [{"cost": ["add", 1, "@0"]}, {"cost": "\n],\n"}],
    "rules": [],
    "arguments": [{"name": "crc32"}],
    "shared": [["mul", "m", 0.5], 3, "k"],
}


@pytest.mark.parametrize("keys", [list(DOCUMENT), list(reversed(DOCUMENT))])
def test_a_manifest_read_lazily_is_what_json_reads(keys):
    text = manifest_bytes({key: DOCUMENT[key] for key in keys})
    document = parse_manifest(text)
    assert not isinstance(document["recipes"], list)
    assert in_full(document) == json.loads(text) == DOCUMENT | {"crc32": document["crc32"]}
    assert manifest_bytes(json.loads(text)) == text


def test_an_edited_manifest_is_read_whole_so_that_damage_shows_at_once():
    text = manifest_bytes(DOCUMENT)
    assert parse_manifest(text.replace(b"0.5", b"\n0.50"))["shared"][0] == ["mul", "m", 0.5]
    with pytest.raises(AlteredError):
        parse_manifest(text.replace(b"0.5", b"0.6"))
    for damaged in (text.replace(b"0.5", b"0.?"), text[:-3], b""):
        with pytest.raises(json.JSONDecodeError):
            parse_manifest(damaged)


def test_a_manifests_recipes_and_shared_trees_are_lists(lib):
    document = json.loads(lib.manifest.path.read_bytes())
    assert (lib.manifest.recipes, lib.manifest.shared) == (document["recipes"], document["shared"])


def choose_with_damaged(tree, lib, folder):
    problem = "gemm m=8 n=8 k=8"
    document = json.loads(lib.manifest.path.read_bytes())
    for recipe in document["recipes"]:
        recipe[tree] = ["add", "no_such_field", 1]
    (folder / "manifest.json").write_bytes(manifest_bytes(document))
    return tilewright.load(folder).choose(problem, instance=lib.select(problem).name)


def test_a_damaged_cost_is_a_library_error_only_once_it_is_read(lib, tmp_path):
    choice = choose_with_damaged("cost", lib, tmp_path)
    with pytest.raises(tilewright.LibraryError, match=r"is damaged .*no_such_field"):
        _ = choice.solution.estimate_us


def test_a_damaged_workspace_size_is_a_library_error_when_the_instance_is_chosen(lib, tmp_path):
    with pytest.raises(tilewright.LibraryError, match=r"is damaged .*no_such_field"):
        choose_with_damaged("workspace_bytes", lib, tmp_path)
