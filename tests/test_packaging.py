"""What an installation holds, and that it works away from the checkout."""

import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
import tomli

from onnxlint.tables.files import target_folders

import samples
from helpers import SAMPLES, cli

ROOT = Path(__file__).parents[1]
SOURCES = {"onnxlint": "onnxlint", "passes": "onnxlint/passes", "targets": "onnxlint/targets"}


def source_files(folder):
    return [p for p in (ROOT / folder).rglob("*") if p.is_file() and "__pycache__" not in p.parts]


def test_every_package_is_listed():
    listed = tomli.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = [
        ".".join(Path(home, path.parent.relative_to(ROOT / folder)).parts)
        for folder, home in SOURCES.items()
        for path in (ROOT / folder).rglob("__init__.py")
    ]
    assert sorted(listed) == sorted(found)


@pytest.mark.parametrize("folder", ["onnxlint", "passes"])
def test_no_code_depends_on_a_targets_name(folder):
    names = set(target_folders()) - {"onnx"}
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Constant):
                assert node.value not in names, path
            if isinstance(node, ast.ImportFrom) and folder == "onnxlint":
                assert not re.match(r"(onnxlint\.)?passes", node.module or ""), path


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*samples.py")), ids=lambda path: path.stem)
def test_the_samples_are_what_their_builders_make(path):
    __import__(path.stem)
    for name, build in samples.SAMPLES.items():
        assert onnx.load(SAMPLES / f"{name}.onnx") == build(), "run python models/samples.py"


def test_the_two_cameras_go_from_two_subgraphs_to_one(tmp_path):
    model = shutil.copy(SAMPLES / "two_cameras.onnx", tmp_path)
    before = cli("check", model, "-t", "tidl", "--format", "json").json["results"][0]
    after = cli("fix", model, "-t", "tidl", "--format", "json").json["results"][0]
    assert (before["partition"]["subgraphs"], before["partition"]["cut_by"]) == (2, ["/sum"])
    assert (after["partition"]["subgraphs"], after["findings"]) == (1, [])
    assert after["fix"]["outputs"] == [str(tmp_path / "two_cameras.tidl.onnx")]


@pytest.mark.real
def test_an_installation_from_git_is_whole_and_works_elsewhere(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)

    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin/pip", "install", f"git+{ROOT.as_uri()}")
    [site] = venv.glob("lib/*/site-packages")
    assert not [name for name in ("passes", "targets", "models", "tests") if (site / name).exists()]
    for folder, home in SOURCES.items():
        for path in source_files(folder):
            assert (site / home / path.relative_to(ROOT / folder)).is_file(), path
    shutil.copy(SAMPLES / "two_cameras.onnx", tmp_path)
    assert (
        "1 subgraph" in run(venv / "bin/onnxlint", "fix", "two_cameras.onnx", "-t", "tidl").stdout
    )
