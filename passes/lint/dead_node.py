"""No output of the graph depends on a node.

A runtime with its optimizations off still runs it, and a compiler still has to place it.
"""

from collections.abc import Iterator

from onnxlint.checking.problem import Problem
from onnxlint.checking.survey import Survey
from onnxlint.graph.ir import Graph, Node
from onnxlint.registry import Rule
from onnxlint.tables.schema import Fact

RULE = Rule("dead-node", __doc__, Fact)


@RULE.on_model
def _check(fact: Fact, survey: Survey) -> Iterator[Problem]:
    for node in reversed(list(_dead_nodes(survey.model.graph))):
        yield survey.problem(RULE.name, fact, "no output depends on it", "remove the node", node)


def _dead_nodes(graph: Graph) -> Iterator[Node]:
    needed = set(graph.outputs)
    for node in reversed(list(graph)):
        if node.outputs and needed.isdisjoint(node.outputs):
            yield node
            continue
        needed.update(node.reads())
        for bodies in node.bodies.values():
            for body in bodies:
                yield from _dead_nodes(body)
