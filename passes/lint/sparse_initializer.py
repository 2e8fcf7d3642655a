"""A weight is stored as a sparse tensor, which the toolchain does not read.

`fix` stores it densely.
"""

from collections.abc import Iterator

from onnxlint.checking.problem import Problem
from onnxlint.checking.survey import Survey
from onnxlint.graph.ir import Node, text
from onnxlint.registry import Rule
from onnxlint.tables.schema import Fact
from onnxlint.words import listing

RULE = Rule("sparse-initializer", __doc__, Fact)


def sparse_constants(survey: Survey) -> list[Node]:
    constants = (node for node in survey.nodes if node.op == "Constant" and not node.breaches)
    return [node for node in constants if "sparse_value" in node.attrs]


@RULE.on_model
def _check(fact: Fact, survey: Survey) -> Iterator[Problem]:
    graphs = survey.model.graph.graphs()
    names = [f"'{text(s.values.name)}'" for graph in graphs for s in graph.proto.sparse_initializer]
    names += (f"'{node.output.name}'" for node in sparse_constants(survey))
    if names:
        message = f"sparse tensors are not read: {listing(names, 3)}"
        yield survey.problem(RULE.name, fact, message, "store them as dense tensors")
