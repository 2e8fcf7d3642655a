"""The report as one page that works offline: this module gives it data, and assets/ draws it."""

import base64
import hashlib
import json
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict
from importlib import resources
from string import Template
from typing import Any

from onnxlint import __version__
from onnxlint.report.outline import outline
from onnxlint.results import SEVERITIES, DiagramNode, Failure, Finding, Fix, Result
from onnxlint.words import count, inert

_FOLDING = "fold-constants"
_SCRIPTS = ("dagre.min.js", "elements.js", "graph.js", "panel.js", "report.js")
# The fields that like findings share, and those that each has for itself.
_SHARED = ("rule", "severity", "op_type", "effect", "help", "evidence", "source", "fixable")
_OWN = ("node", "message", "shapes", "location", "code")
_MOST_NAMESAKES = 50

Data = dict[str, Any]


def render_html(results: Sequence[Result], failures: Sequence[Failure] = ()) -> str:
    style, script = _asset("report.css"), "\n".join(map(_asset, _SCRIPTS))
    content = {
        "results": [_result(result) for result in results],
        "failures": [f"{failure.path}: {failure.message}" for failure in failures],
    }
    data = json.dumps(_inert(content), separators=(",", ":"))
    return Template(_asset("report.html")).substitute(
        version=__version__,
        policy=f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}",
        style=style,
        script=script,
        data=data.replace("<", "\\u003c"),  # Only `<` can end a script element early.
    )


def _asset(name: str) -> str:
    return (resources.files("onnxlint.report") / "assets" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _inert(data: object) -> object:
    if isinstance(data, dict):
        return {key: _inert(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_inert(item) for item in data]
    return inert(data) if isinstance(data, str) else data


def _result(result: Result) -> Data:
    settings = [
        f"{key}={','.join(map(str, value)) if isinstance(value, tuple | list) else value}"
        for key, value in result.options.items()
    ]
    settings += (f"{n}={'x'.join(map(str, dims))}" for n, dims in result.input_shapes.items())
    fix, before = result.fix, result.before
    if fix and before and fix.applied:
        rewrites = {change.node: change.rewrite for change in reversed(fix.applied) if change.node}
        old_nodes = {(node.name, node.op_type) for node in before.diagram or ()}
        views = [_view("Before", before, rewrites), _view("After", result, old_nodes=old_nodes)]
    else:
        views = [_view("", result)]
    aside = [(result.waived, "by a waiver"), (result.baselined, "by the baseline")]
    notes = [f"{count(number, 'finding')} hidden {how}." for number, how in aside if number]
    return {
        "path": result.path,
        "title": result.title,
        "settings": settings,
        "notes": [*notes, *result.notes],
        "fix": fix and _fix(fix),
        "views": views,
    }


def _fix(fix: Fix) -> Data:
    check = fix.verification
    remarks = [check.reason] if check.reason else []
    if check.max_abs_error is not None:
        remarks.append(f"the largest error is {check.max_abs_error:.2g}")
    return {
        "outputs": [*fix.outputs, *fix.data_files],
        "status": check.status,
        "remarks": remarks,
        "applied": [asdict(change) for change in fix.applied],
        "skipped": [asdict(skip) for skip in fix.skipped],
    }


def _view(
    label: str,
    result: Result,
    rewrites: Mapping[str, str] | None = None,
    old_nodes: set[tuple[str, str]] | None = None,
) -> Data:
    """One graph with its findings. `rewrites` says what `fix` then did to its nodes."""
    nodes = result.diagram or []
    places = _places(nodes, result.findings)
    remedies: dict[int, set[str | None]] = {}
    groups: dict[Hashable, Data] = {}
    for finding, positions in zip(result.findings, places, strict=True):
        rewrite = rewrites.get(finding.node or "") if rewrites else finding.rewrite
        for position in positions:
            remedies.setdefault(position, set()).add(rewrite)
        remedy = _remedy(finding) if rewrites is None else rewrite and f"applied {rewrite}"
        shared = {name: getattr(finding, name) for name in _SHARED} | {"fix": remedy}
        key = (*shared.values(), finding.check if finding.node else finding.message)
        own = {name: value for name in _OWN if (value := getattr(finding, name))}
        groups.setdefault(key, shared | {"cases": []})["cases"].append(own | {"at": positions})
    kinds = [_kind(node, remedies.get(position)) for position, node in enumerate(nodes)]
    return {
        "label": label,
        "partition": result.partition and asdict(result.partition) | {"cut_by": None},
        "nodes": [
            vars(node)
            | {"inner_nodes": len(node.inner_nodes)}
            | {"is_new": old_nodes is not None and (node.name, node.op_type) not in old_nodes}
            for node in nodes
        ],
        "outline": asdict(outline(nodes, kinds)),
        "groups": sorted(groups.values(), key=_urgency),
    }


def _urgency(group: Data) -> tuple[int, bool, int]:
    return SEVERITIES.index(group["severity"]), bool(group["op_type"]), -len(group["cases"])


def _places(nodes: Sequence[DiagramNode], findings: Sequence[Finding]) -> list[list[int]]:
    """Where each finding is drawn. One inside a body belongs to the node that holds the body."""
    own: dict[tuple[str | None, str | None], list[int]] = {}
    holders: dict[str | None, list[int]] = {}
    for position, node in enumerate(nodes):
        own.setdefault((node.name, node.op_type), []).append(position)
        for name in set(node.inner_nodes):
            holders.setdefault(name, []).append(position)
    places = []
    for finding in findings:
        found = own.get((finding.node, finding.op_type)) or holders.get(finding.node, [])
        if len(found) > 1:  # Nodes that share a name may still differ in what they give.
            gives = (finding.shapes or "").partition("->")[2].strip()
            found = [p for p in found if gives.startswith(nodes[p].output)] or found
        places.append(found[:_MOST_NAMESAKES])
    return places


def _remedy(finding: Finding) -> str:
    if finding.fixable:
        return f"onnxlint fix does this{f' ({finding.rewrite})' if finding.rewrite else ''}"
    return f"not automatic{f'; {finding.obstacle}' if finding.obstacle else ''}"


def _kind(node: DiagramNode, remedies: set[str | None] | None) -> Hashable:
    """Neighbours of one kind fold into one box."""
    if remedies is None:
        return node.subgraph, node.cuts
    return _FOLDING if remedies == {_FOLDING} else None
