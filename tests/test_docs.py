"""The hand-written pages stay true."""

import re
from pathlib import Path

import pytest

from onnxlint.registry import registry

from helpers import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for link in re.findall(r"\]\(([^):]+)\)", prose):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [p.name for p in (ROOT / "docs").glob("*.md") if f"docs/{p.name}" not in readme] == []


def test_the_readme_shows_real_output(monkeypatch, tmp_path):
    (tmp_path / "models").mkdir()
    sample = Path("models/two_cameras.onnx")
    (tmp_path / sample).write_bytes((ROOT / sample).read_bytes())
    monkeypatch.chdir(tmp_path)
    runs = blocks(ROOT / "README.md", "console")[0].split("$ onnxlint ")[1:]
    assert len(runs) == 2
    for run in runs:
        command, *shown = run.splitlines()
        printed = cli(*command.split()).out.splitlines()
        assert [line for line in shown if line not in (*printed, "", "...")] == []


def test_the_example_rewrite_passes_its_example_tests(monkeypatch):
    monkeypatch.setattr(registry(), "rewrites", dict(registry().rewrites))
    definition, checks = blocks(ROOT / "docs/adding-a-rewrite.md", "python")
    exec(definition + checks, {})
    assert "shrink-to-relus" in registry().rewrites


def test_the_comparison_names_rewrites_that_exist():
    named = set(
        re.findall(r"`([a-z][a-z0-9]*-[a-z0-9-]+)`", (ROOT / "docs/tidl-optimizer.md").read_text())
    )
    assert len(named) > 40
    assert named - set(registry().rewrites) == set()
