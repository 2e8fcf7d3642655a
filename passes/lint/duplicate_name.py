"""Two nodes of one graph have the same name.

onnx's checker lets this pass, but onnxruntime refuses to load the model, and compile options
that name a node become ambiguous.
"""

from collections.abc import Iterator

from onnxlint.checking.problem import Problem
from onnxlint.checking.survey import Survey
from onnxlint.registry import Rule
from onnxlint.tables.schema import Fact

RULE = Rule("duplicate-name", __doc__, Fact)


@RULE.on_model
def _check(fact: Fact, survey: Survey) -> Iterator[Problem]:
    seen = set()
    for node in survey.nodes:
        if node.name and (node.graph, node.name) in seen:
            message = "an earlier node has the same name"
            yield survey.problem(RULE.name, fact, message, "give each node its own name", node)
        seen.add((node.graph, node.name))
