"""Subgraphs as unbroken runs of accepted nodes in breadth-first order.

Unlike with connected components, a CPU node on one branch also cuts the branches beside it.
"""

import math
from collections import deque
from collections.abc import Iterator

from onnxlint.checking.survey import Placement, Survey
from onnxlint.graph.ir import Node
from onnxlint.registry import placer
from onnxlint.tables.schema import Section

from .boundary import boundary

Group = list[Node]
Fused = dict[Node, Group]


class Runs(Section, kw_only=True):
    max_subgraphs: int | str
    max_nodes: int | str | None = None
    max_nodes_when_quantized: int | None = None
    quantized: int | str = 0
    shape_only_ops: list[str] = []
    """A run of nothing but these is not worth offloading."""
    keeps_largest: bool = True


@placer("runs", Runs)
def place(rule: Runs, survey: Survey) -> Placement:
    setting = survey.target.setting
    order = breadth_first([node for node in survey.model.graph if node.op != "Constant"])
    fused = _fused_nodes(order, survey)
    runs = [
        run
        for run in _runs(order, fused, survey)
        if any(node.op not in rule.shape_only_ops for node in run)
    ]
    groups = _merge(runs)
    limit = rule.max_nodes_when_quantized if setting(rule.quantized) else rule.max_nodes
    if limit is not None:
        groups = [piece for group in groups for piece in _divide(group, setting(limit), fused)]
    kept, surplus = _keep(groups, setting(rule.max_subgraphs), fused, rule.keeps_largest)
    return Placement(order, kept, _cuts(order, groups, survey), surplus)


def breadth_first(nodes: list[Node]) -> list[Node]:
    """One root at a time, each followed by all that it makes ready."""
    members = set(nodes)
    waiting = dict.fromkeys(nodes, 0)
    readers: dict[object, list[Node]] = {}
    for node in nodes:
        for value in dict.fromkeys(node.reads()):
            if value.producer in members:
                readers.setdefault(value, []).append(node)
                waiting[node] += 1
    order: dict[Node, None] = {}
    for root in [node for node in nodes if not waiting[node]]:
        queue = deque([root])
        while queue:
            order[node := queue.popleft()] = None
            for value in node.outputs:
                for reader in readers.get(value, ()):
                    waiting[reader] -= 1
                    if not waiting[reader]:
                        queue.append(reader)
    return [*order, *(node for node in nodes if node not in order)]  # The rest are in cycles.


def _fused_nodes(order: list[Node], survey: Survey) -> Fused:
    fused: Fused = {}
    for pattern in survey.target.patterns:
        for node in order:
            if match := pattern.ending_at(node):
                members = list(match.values())
                if not any(member in fused or survey.falls_back(member) for member in members):
                    fused |= dict.fromkeys(members, members)
    return fused


def _runs(order: list[Node], fused: Fused, survey: Survey) -> Iterator[Group]:
    run: Group = []
    placed: set[Node] = set()
    for node in order:
        if node in placed:
            continue
        if survey.falls_back(node):
            yield run
            run = []
        else:
            run += (members := fused.get(node, [node]))
            placed.update(members)
    yield run


def _merge(runs: list[Group]) -> list[Group]:
    """Join each group to another that produces everything that it reads from outside."""
    groups = dict(enumerate(runs))
    home: dict[Node | None, int] = {node: index for index, run in groups.items() for node in run}
    changed = True
    while changed:
        changed = False
        for index in list(groups):
            sources = {home.get(value.producer) for value in boundary(groups[index])[0]}
            host = min((i for i in groups if i != index), default=None) if not sources else None
            host = sources.pop() if len(sources) == 1 else host
            if host is not None:
                home |= dict.fromkeys(groups[index], host)
                groups[host] += groups.pop(index)
                changed = True
    return list(groups.values())


def _divide(group: Group, limit: int, fused: Fused) -> Iterator[Group]:
    step = len(group) // math.ceil(len(group) / limit) + 1
    start = 0
    while len(group) - start > step:
        stop = start + step
        while stop > start and group[stop - 1] in fused:
            stop -= 1
        stop = stop if stop > start else start + step
        yield group[start:stop]
        start = stop
    yield group[start:]


def _keep(
    groups: list[Group], limit: int, fused: Fused, largest: bool
) -> tuple[list[Group], list[Group]]:
    if len(groups) <= limit:
        return groups, []
    sizes = [len({fused.get(node, [node])[0] for node in group}) for group in groups]
    threshold = sorted(sizes, reverse=True)[limit - 1] if largest else 0
    kept = [index for index, size in enumerate(sizes) if size >= threshold][:limit]
    return [groups[i] for i in kept], [g for i, g in enumerate(groups) if i not in kept]


def _cuts(order: list[Node], groups: list[Group], survey: Survey) -> list[Node]:
    """The refused nodes that are visited between nodes of two different groups."""
    home = {node: index for index, group in enumerate(groups) for node in group}
    cuts: list[Node] = []
    pending: list[Node] = []
    last: int | None = None
    for node in order:
        if node in home:
            cuts += pending if last not in (None, home[node]) else ()
            pending, last = [], home[node]
        elif survey.falls_back(node):
            pending.append(node)
    # Those with a fault of their own come before those that only follow a dynamic shape.
    return sorted(cuts, key=lambda node: all(problem.muted for problem in survey.verdict(node)))
