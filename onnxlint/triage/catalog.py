"""What each toolchain prints: the schema of `logs.toml`. docs/triage.md describes each key."""

import re
from collections.abc import Iterator
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from onnxlint.errors import OnnxlintError, did_you_mean
from onnxlint.plugins import entry_points
from onnxlint.tables import files
from onnxlint.tables.schema import Evidence, Scalar, Section

FORMAT = 1

Phrase = Annotated[str, Meta(min_length=3)]
Kind = Literal["error", "consequence", "summary", "fallback", "warning", "echo", "success"]
Blame = Literal["yes", "maybe", "no"]


class Message(Section, kw_only=True):
    match: list[Phrase]
    line: str | None = None
    alarming: bool = False
    needs: list[Phrase] = []
    unless: list[Phrase] = []
    last: bool = False
    common: bool = False
    kind: Kind = "error"
    follows: list[str] = []
    graph: Blame = "yes"
    cause: str = ""
    remedy: str = ""
    evidence: Evidence | None = None
    rules: list[str] = []
    ops: list[str] = []
    rows: list[str] = []
    options: dict[str, Scalar] = {}
    fix_flags: list[str] = []


class Symptom(Section, kw_only=True):
    """Trouble that prints nothing."""

    symptom: str
    remedy: str
    graph: Blame = "no"


class Reading(Section, kw_only=True):
    """A value that a log states: the first group of `value`, on a line that holds `match`."""

    match: Phrase
    value: str


class Verdicts(Section, kw_only=True):
    """Where a toolchain says which nodes it refused."""

    header: Reading
    row: str
    totals: dict[Literal["offloaded", "refused", "subgraphs"], list[Reading]] = {}
    groups_file: str
    nodes_files: list[str]
    node_line: str
    otherwise: str


class Catalog(Section, kw_only=True):
    format: int
    title: str
    source: str
    evidence: Evidence
    signs: list[Phrase] = []
    names: list[str] = []
    release: Reading | None = None
    options: dict[str, Reading] = {}
    messages: dict[str, Message]
    symptoms: list[Symptom] = []
    verdicts: Verdicts | None = None

    def readings(self) -> Iterator[tuple[str, Reading]]:
        if self.release:
            yield "release", self.release
        yield from ((f"option:{name}", reading) for name, reading in self.options.items())
        for name, readings in self.verdicts.totals.items() if self.verdicts else ():
            yield from ((name, reading) for reading in readings)


@cache
def catalogs() -> dict[str, Catalog]:
    return {
        path.parent.name: load_catalog(path)
        for package in entry_points("onnxlint.targets")
        for path in sorted(Path(str(resources.files(package))).glob("*/logs.toml"))
    }


def load_catalog(path: Path) -> Catalog:
    data = files.read_toml(path)
    if data.get("format") != FORMAT:
        raise OnnxlintError(
            f"{path}: this onnxlint reads log patterns that say `format = {FORMAT}`"
        )
    for name, row in files.validate(data.get("messages"), dict[str, object], path).items():
        files.validate(row, Message, path, f"messages.{name}")  # To name a faulty row.
    catalog = files.validate(data, Catalog, path)
    if fault := next(_faults(catalog), None):
        raise OnnxlintError(f"{path}: {fault}")
    return catalog


def _faults(catalog: Catalog) -> Iterator[str]:
    references = [name for message in catalog.messages.values() for name in message.follows]
    regexes: list[tuple[str, set[str | int]]] = [(regex, set()) for regex in catalog.names]
    regexes += ((reading.value, {1}) for _, reading in catalog.readings())
    for name, message in catalog.messages.items():
        regexes.append((message.line or "", set()))
        if message.kind not in ("echo", "success") and not (message.cause and message.remedy):
            yield f"messages.{name} needs a cause and a remedy"
    if verdicts := catalog.verdicts:
        references.append(verdicts.otherwise)
        regexes.append((verdicts.header.value, set()))
        regexes.append((verdicts.row, {"node", "op", "reason"}))
        regexes.append((verdicts.node_line, {"index", "node", "op", "reason"}))
    for name in references:
        if name not in catalog.messages:
            yield f"unknown message '{name}'{did_you_mean(name, catalog.messages)}"
    for regex, groups in regexes:
        try:
            compiled = re.compile(regex)
        except re.error as error:
            yield f"'{regex}' is no regular expression: {error}"
        else:
            if missing := groups - {*compiled.groupindex, *range(compiled.groups + 1)}:
                yield f"'{regex}' lacks the group {min(map(str, missing))}"


def vendor_of(spec: str) -> str | None:
    """The target whose messages apply to NAME, NAME@RELEASE or a table that extends one."""
    if (name := spec.lower()) in catalogs():
        return name
    pending = [files.locate(spec)]
    files.read_table(pending[0])  # A table that extends itself would never end the loop below.
    while pending:
        path = pending.pop()
        if (name := path.parent.name) in catalogs() and path.parent == files.target_folders().get(
            name
        ):
            return name
        parents = files.read_toml(path).get("extends", [])
        pending += (
            files.locate(p, path.parent)
            for p in ([parents] if isinstance(parents, str) else parents)
        )
    return None
