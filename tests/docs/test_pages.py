"""The manual's examples work, and its references match the product."""

import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tilewright_codegen import check, cli
from tilewright_codegen.kernels import family_names, find_family

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
#: The pages whose every `sh` and `python` block runs here, in order. A `cpp` block is saved under the page's name.
RUNNABLE = [
    "tutorial.md",
    "python.md",
    "epilogues.md",
    "quantisation.md",
    "fp8.md",
    "serving.md",
    "specs.md",
    "cli.md",
    "shipping.md",
    "c.md",
    "engine.md",
    "pytorch.md",
    "compile.md",
    "experts.md",
]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("name", RUNNABLE)
def test_the_examples_run(name, tmp_path, monkeypatch, run_cli):
    for folder in ("examples", "generated/sample"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    examples, scope = [block for block in blocks(ROOT / "docs" / name) if block[0] in ("sh", "python", "cpp")], {}
    assert examples
    for language, text in examples:
        if language == "python":
            exec(text, scope)
            continue
        if language == "cpp":
            Path(name).with_suffix(".cpp").write_text(text)
            continue
        for line in text.splitlines():
            program, *arguments = shlex.split(line, comments=True)
            if program == "python":
                monkeypatch.setattr("sys.argv", arguments)
                runpy.run_path(arguments[0], run_name="__main__")
                continue
            if program == "tilewright":
                result = run_cli(*arguments)
            elif program == "g++" and not shutil.which(program):
                pytest.skip("needs g++")
            else:
                result = subprocess.run([program, *arguments], capture_output=True, text=True, check=False)
            assert result.returncode == 0, result.stderr


def test_every_whole_spec_in_the_manual_gives_instances(tmp_path):
    specs = [text for page in PAGES for language, text in blocks(page) if language == "yaml" and "version:" in text]
    assert specs
    for text in specs:
        (tmp_path / "spec.yaml").write_text(text)
        assert check(tmp_path / "spec.yaml").instances, text


def links(page):
    """The file and the anchor of each link within the project."""
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text())
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose)
    return [(page.parent / file if file else page, anchor) for file, anchor in found]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    assert [file for file, _ in links(page) if not file.exists()] == []
    assert [(file.name, anchor) for file, anchor in links(page) if anchor and anchor not in anchors(file)] == []


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) - {file for file, _ in links(PAGES[0])} == set()


@pytest.mark.parametrize("family", family_names())
def test_the_reference_has_every_tile_key(family):
    section = (ROOT / "docs/specs.md").read_text().split(f"### `{family}`")[1].split("\n#")[0]
    assert re.findall(r"^\| `(\w+)`", section, re.MULTILINE) == list(find_family(family).tile_keys)


def test_the_reference_has_every_command():
    page = (ROOT / "docs/cli.md").read_text()
    names = [each.name or each.callback.__name__.replace("_", "-") for each in cli.app.registered_commands]
    assert [name for name in names if f"| `{name}" not in page] == []
