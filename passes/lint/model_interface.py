"""The graph has no input or no output, and the toolchain needs one of each."""

from collections.abc import Iterator

from onnxlint.checking.problem import Problem
from onnxlint.checking.survey import Survey
from onnxlint.registry import Rule
from onnxlint.tables.schema import Fact

RULE = Rule("model-interface", __doc__, Fact)


@RULE.on_model
def _check(fact: Fact, survey: Survey) -> Iterator[Problem]:
    graph = survey.model.graph
    for kind, values in (("input", graph.inputs), ("output", graph.outputs)):
        if not values:
            help = f"export the model with at least one {kind}"
            yield survey.problem(RULE.name, fact, f"the graph has no {kind}", help, key=kind)
