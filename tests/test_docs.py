"""The manual's Python examples run, and its links lead somewhere."""

import re
import shutil

import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config

from tests.conftest import ROOT
from validation import manual

NUMBER = re.compile(r"\d+(?:\.\d+)?")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, name(page), "exec"), namespace)


@pytest.mark.parametrize("page", manual.pages(), ids=name)
def test_study_files_print_what_the_page_shows(page):
    """Another processor may round the last digit the other way."""
    for example in manual.EXAMPLE.finditer(page.read_text(encoding="utf-8")):
        shown, found = example["output"], manual.printed(example["study"])
        assert NUMBER.sub("", found).split() == NUMBER.sub("", shown).split()
        numbers = [list(map(float, NUMBER.findall(text))) for text in (found, shown)]
        assert numbers[0] == pytest.approx(numbers[1], rel=0.02, abs=0.011)


def test_the_site_builds_with_every_link_and_anchor_in_place(tmp_path):
    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(tmp_path)))
    assert "labels" in (tmp_path / "search" / "search_index.json").read_text(encoding="utf-8")
    assert (tmp_path / "data" / "nhefs" / "study.toml").is_file()
