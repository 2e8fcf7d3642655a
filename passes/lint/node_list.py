"""An entry of a deny list or an allow list has no effect.

The toolchain passes over a name that matches no node, so a typing error or a new export quietly
changes what is offloaded. The nodes that a list does keep on the CPU are there by the user's wish:
they are not reported, and `fix` leaves them as they are.
"""

from collections.abc import Iterator

import onnx.defs

from onnxlint.errors import did_you_mean
from onnxlint.extend import Analysis, Fact, Node, Problem, Rule
from onnxlint.words import listing

from ..placement.lists import list_name

RULE = Rule("node-list", __doc__, Fact, waived_when_fused=True)
RULE.judges = lambda op, target: target.listed("deny-ops")


@RULE.on_node
def _check_new_node(node: Node, fact: Fact, analysis: Analysis) -> Iterator[Problem]:
    """A rewrite gains nothing by building an operator that the user denies."""
    if node.origin is not node and node.op_type in analysis.target.listed("deny-ops"):
        message = f"{node.op_type} is on the deny list"
        yield analysis.problem(RULE.name, fact, message, "take it off", node, effect="fallback")


@RULE.on_model
def _check(fact: Fact, analysis: Analysis) -> Iterator[Problem]:
    target = analysis.target
    lists = {"deny": target.listed("deny-nodes"), "allow": target.listed("allow-nodes")}
    for kind, names in lists.items():
        if names:
            yield from _unmatched_names(names, kind, fact, analysis)
    if ops := target.listed("deny-ops"):
        known = {node.op_type for node in analysis.nodes}
        for op in (op for op in ops if op not in known and not onnx.defs.has(op)):
            message = f"the deny list names the operator '{op}', which does not exist"
            help = f"use ONNX's spelling{did_you_mean(op, known)}"
            yield analysis.problem(RULE.name, fact, message, help, key=op)
    if (denied := set(lists["deny"])) and analysis.placement:
        fused = [f"'{node.label}'" for node in analysis.placement.fused if node.label in denied]
        if fused:
            message = f"the deny list names {listing(fused)}, but fused patterns skip the list"
            help = "take the name off the list, or spell the layer so that it is not fused"
            yield analysis.problem(RULE.name, fact, message, help, key="fused")


def _unmatched_names(
    names: tuple[str, ...], kind: str, fact: Fact, analysis: Analysis
) -> Iterator[Problem]:
    nodes = list(analysis.model.graph)
    known = set(filter(None, map(list_name, nodes)))
    if not (missing := [name for name in names if name.replace(" ", "") not in known]):
        return
    first = missing[0]
    writer = next((node for node in nodes if any(v.name == first for v in node.outputs)), None)
    if any(node.label == first for node in nodes):
        help = "rename the node: spaces are stripped from the list, so it cannot be addressed"
    elif writer is not None:
        help = f"'{first}' is a tensor; name the node that writes it, '{writer.label}'"
    else:
        help = f"use the node names of this file{did_you_mean(first, known)}"
    quoted = listing(f"'{name}'" for name in missing)
    message = f"no node matches {quoted} on the {kind} list"
    yield analysis.problem(RULE.name, fact, message, help, key=kind)
