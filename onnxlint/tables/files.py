"""Find a table's TOML files and merge each onto those that it extends."""

import tomllib
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from onnxlint.errors import OnnxlintError, did_you_mean, first_line
from onnxlint.plugins import entry_points
from onnxlint.tables.schema import FORMAT, Index

BASE = "onnx"
Toml = dict[str, Any]
_Struct = TypeVar("_Struct")


@cache
def target_folders() -> dict[str, Path]:
    return {
        folder.name: folder
        for package in entry_points("onnxlint.targets")
        for folder in sorted(Path(str(resources.files(package))).iterdir())
        if (folder / "index.toml").is_file() or (folder / "table.toml").is_file()
    }


def read_toml(path: Path) -> Toml:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise OnnxlintError(f"{path}: not UTF-8 text") from error
    except (OSError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise OnnxlintError(f"{path}: {first_line(error)}") from error


def validate(data: object, schema: type[_Struct], where: object, key: str = "") -> _Struct:
    try:
        return msgspec.convert(data, schema)
    except msgspec.ValidationError as error:
        raise OnnxlintError(f"{where}: {key}{': ' if key else ''}{error}") from error


@cache
def index_of(name: str) -> Index | None:
    path = target_folders()[name] / "index.toml"
    return validate(read_toml(path), Index, path) if path.exists() else None


def locate(spec: str, relative_to: Path = Path()) -> Path:
    """The file for NAME, NAME@RELEASE or a path."""
    name, at, release = spec.partition("@")
    name, folders = name.lower(), target_folders()
    if name not in folders:
        if spec.endswith(".toml") or (relative_to / spec).is_file():
            return relative_to / spec
        raise OnnxlintError(f"unknown target '{name}'{did_you_mean(name, folders)}")
    if (index := index_of(name)) is None:
        if at:
            raise OnnxlintError(f"the target '{name}' has no releases")
        return folders[name] / "table.toml"
    spellings = {s: key for key, row in index.releases.items() for s in (key, *row.aliases)}
    if at and release not in spellings:
        known = ", ".join(index.releases)
        raise OnnxlintError(f"'{name}' has no release '{release}'; choose from {known}")
    return folders[name] / f"{spellings[release] if at else index.default}.toml"


def read_table(path: Path) -> Toml:
    merged: Toml = {}
    for layer in _layers(locate(BASE), (), set()) + _layers(path, (), {locate(BASE).resolve()}):
        merged = _merge(merged, layer)
    return merged


def _layers(path: Path, trail: tuple[Path, ...], seen: set[Path]) -> list[Toml]:
    """The files that make up a table, each once, the most basic first."""
    real = path.resolve()
    if real in trail:
        raise OnnxlintError(f"{path}: the table extends itself")
    if real in seen:
        return []
    seen.add(real)
    own = read_toml(path)
    if own.get("format") != FORMAT:
        raise OnnxlintError(f"{path}: this onnxlint reads tables that say `format = {FORMAT}`")
    parents: str | list[str] = validate(own.pop("extends", []), str | list[str], path, "extends")  # type: ignore[arg-type]
    layers = [
        layer
        for parent in ([parents] if isinstance(parents, str) else parents)
        for layer in _layers(locate(parent, path.parent), (*trail, real), seen)
    ]
    ops = validate(own.pop("ops", {}), dict[str, Any], path, "ops")
    # One key may name several operators, with spaces between them.
    rows = [{"ops": dict.fromkeys(key.split(), row)} for key, row in ops.items()]
    return [*layers, own, *rows]


def _merge(old: Toml, new: Toml) -> Toml:
    """`false` removes a section, and a row that names its `measure` replaces the old row."""
    merged = dict(old)
    for key, value in new.items():
        previous = merged.get(key)
        if value is False and isinstance(previous, dict):
            del merged[key]
        elif isinstance(value, dict) and isinstance(previous, dict) and "measure" not in value:
            merged[key] = _merge(previous, value)
        else:
            merged[key] = value
    return merged
