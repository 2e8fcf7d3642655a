"""The vendor knows a faster way, which takes a compiler flag or a change to the network.

Each hint is given once, at the first node that it concerns, and `fix` leaves it.
"""

from collections.abc import Iterator

from onnxlint.checking.problem import Problem
from onnxlint.checking.survey import Survey
from onnxlint.graph.folding import folds_away
from onnxlint.graph.ir import Node, Unknown
from onnxlint.registry import Rule
from onnxlint.tables.conditions import Row
from onnxlint.tables.schema import Fact, Requirement
from onnxlint.words import count


class Hint(Requirement, kw_only=True):
    ops: list[str]


class Hints(Fact, kw_only=True):
    hints: dict[str, Hint] = {}


RULE = Rule("tuning-hint", __doc__, Hints)


@RULE.on_model
def _check(rule: Hints, survey: Survey) -> Iterator[Problem]:
    for name, hint in rule.hints.items():
        row = Row(name, hint, survey.target.options)
        nodes = [node for node in survey.nodes if node.op in hint.ops and row.guard.in_force]
        if found := [(node, message) for node in nodes if (message := _violation(row, node))]:
            node, message = found[0]
            if len(found) > 1:
                message += f" (and {count(len(found) - 1, 'more node')} like it)"
            yield survey.problem(hint.rule or RULE.name, hint, message, "", node, key=name)


def _violation(row: Row, node: Node) -> str | None:
    if node.breaches or node.schema is None or node.graph.is_dormant or folds_away(node):
        return None
    try:
        return row.violation(node)
    except Unknown:
        return None
