"""Remarks on operators that a table makes without accepting or refusing them.

They are checks of the model and not of a node, so no rewrite is offered the node: a chain of
replacements could well be slower, or less certain, than what it replaces.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from onnxlint.checking.problem import Problem
from onnxlint.checking.survey import Survey
from onnxlint.graph.folding import folds_away
from onnxlint.graph.ir import Unknown
from onnxlint.registry import Rule
from onnxlint.tables.conditions import Guard
from onnxlint.tables.schema import Fact


class Case(Fact, kw_only=True):
    ops: list[str]
    message: str


class Cases(Fact, kw_only=True):
    cases: dict[str, Case] = {}


def _check(rule: str, settings: Cases, survey: Survey) -> Iterator[Problem]:
    for name, case in settings.cases.items():
        guard = Guard(case, survey.target.options)
        for node in survey.nodes if guard.in_force else ():
            if node.op not in case.ops or node.breaches or node.graph.is_dormant:
                continue
            with suppress(Unknown):
                is_gone = survey.target.table.folds_constants and folds_away(node)
                if not is_gone and guard.covers(node):
                    yield survey.problem(
                        rule, case, case.message, "change the layer", node, key=name
                    )


for _name, _explanation in {
    "slow-operator": """The target runs the node, but by a slow path.

    The remedy usually lies in the network's design, so `fix` leaves most of these.
    """,
    "risky-operator": """What is known of the target casts doubt on the node.

    No list says whether the operator is supported. Try the model in the vendor's tools.
    """,
}.items():
    Rule(_name, _explanation, Cases).on_model(partial(_check, _name))
