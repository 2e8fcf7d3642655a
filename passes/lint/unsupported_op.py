"""The target's table does not list the operator.

Where the toolchain has a CPU to fall back on, the node runs there and cuts the network in two;
elsewhere the compile fails.
"""

from collections.abc import Iterator

from onnxlint.checking.problem import Problem
from onnxlint.checking.survey import Survey
from onnxlint.graph.ir import Node
from onnxlint.graph.schemas import newest_opset
from onnxlint.registry import Rule
from onnxlint.tables.schema import Fact, Section


class Note(Section, kw_only=True):
    help: str


class Unlisted(Fact, kw_only=True):
    ops: dict[str, Note] = {}
    """Advice on particular operators."""
    functions: Fact | None = None
    """What is known about calls of model-local functions."""


RULE = Rule("unsupported-op", __doc__, Unlisted, waived_when_fused=True)


@RULE.on_node
def _check(node: Node, rule: Unlisted, survey: Survey) -> Iterator[Problem]:
    if node.op in survey.target.rows or node.op == "Constant":
        return
    title = survey.target.title
    if node.expansion is not None:
        message = f"{node.op_type} is a model-local function, which {title} does not list"
        yield survey.problem(RULE.name, rule.functions or rule, message, "inline it", node)
        return
    if node.schema is None and node.opset > (newest_opset(node.domain) or node.opset):
        help = "upgrade onnx, then check again"
    elif note := rule.ops.get(node.op):
        help = note.help
    else:
        help = "express it with supported operators, or move it out of the model"
    yield survey.problem(RULE.name, rule, f"{title} does not support {node.op}", help, node)
