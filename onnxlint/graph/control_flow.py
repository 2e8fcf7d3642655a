"""Carry types into and out of the bodies of If, Loop, Scan and function calls."""

from collections.abc import Callable

from onnx import TensorProto

from onnxlint.graph.ir import Dim, Graph, Node, Shape, Value
from onnxlint.graph.types import assume_shape, common_shape, is_typed

_DEEPEST_LOOP = 4
_ATTEMPTS = 3
InferBody = Callable[[Graph], None]
_Steps = tuple[Dim, Dim]
"""A loop's number of turns: as the file has it, and as far as it is proved."""


def sure_body(node: Node) -> Graph | None:
    """The one body that always runs in the node's place: a function's, or a decided branch."""
    if node.op == "If" and not node.violations:
        condition = node.input(0)
        if condition.is_readable and condition.size == 1:
            return node.bodies["then_branch" if condition.array().item() else "else_branch"][0]
    return node.expansion


def infer(node: Node, infer_body: InferBody) -> None:
    sure = sure_body(node)
    is_loop = node.op == "Loop" or (node.op == "Scan" and node.opset >= 9)
    if is_loop and not node.violations:
        _infer_loop(node, infer_body)
        return
    for body in node.subgraphs():
        body.never_runs = sure is not None and body is not sure
        infer_body(body)
    if node.op == "If" and not node.violations:
        _join_branches(node)
    if sure is not None:
        for value, result in zip(node.outputs, sure.outputs, strict=False):
            if value:
                value.take_type_of(result)
                value.data, value.elements = result.data, result.elements


def _join_branches(node: Node) -> None:
    one, other = (node.bodies[name][0].outputs for name in ("then_branch", "else_branch"))
    if not len(one) == len(other) == len(node.outputs):
        counts = f"{len(one)} and {len(other)} outputs, and the node has {len(node.outputs)}"
        node.violations = (f"the branches give {counts}",)
        return
    for value, a, b in zip(node.outputs, one, other, strict=True):
        if a.dtype and b.dtype and a.dtype != b.dtype:
            node.violations += (f"one branch gives {a.type_text} and the other {b.type_text}",)
        elif value:
            value.take_type_of(a if is_typed(a) else b)
            _take_either_shape(value, a, b)


def _take_either_shape(value: Value, one: Value, other: Value) -> None:
    proved = common_shape(one.proved_shape, other.proved_shape)
    assume_shape(value, common_shape(one.shape, other.shape), proved)


def _infer_loop(node: Node, infer_body: InferBody) -> None:
    [body] = node.bodies["body"]
    is_scan = node.op == "Scan"
    states = len(node.inputs) - (node.param("num_scan_inputs") if is_scan else 2)
    results = body.outputs if is_scan else body.outputs[1:]
    if len(body.inputs) != max(len(node.inputs), 2 - is_scan) or len(results) < len(node.outputs):
        node.violations = ("the body's inputs and outputs do not match the node's",)
        infer_body(body)
        return
    states, first = max(states, 0), 0 if is_scan else 2
    initial = node.inputs[first : first + states]
    carried = body.inputs[first : first + states]
    for formal, actual in zip(carried, initial, strict=False):
        if is_typed(actual):
            formal.take_type_of(actual)
        else:
            assume_shape(formal, formal.shape, None)
    if is_scan:
        steps = _feed_scan(node, body, states)
        infer_body(body)
    else:
        steps = _feed_loop(body)
        _infer_turns(carried, results, body, infer_body)
    axes = node.param("scan_output_axes") or (0,) * len(results)
    for index, (value, result) in enumerate(zip(node.outputs, results, strict=False)):
        if value:
            value.take_type_of(result)
            if index < states:
                _take_either_shape(value, result, initial[index])
            else:
                axis = axes[(index - states) % len(axes)]
                proved = _stacked(result.proved_shape, steps[1], axis)
                assume_shape(value, _stacked(result.shape, steps[0], axis), proved)


def _infer_turns(
    carried: list[Value], results: list[Value], body: Graph, infer_body: InferBody
) -> None:
    """A Loop's state may change shape, so it keeps only the sizes that a turn gives back."""
    # Nested loops would be inferred attempts**depth times.
    for _ in range(_ATTEMPTS if len(list(body.scopes())) <= _DEEPEST_LOOP else 0):
        infer_body(body)
        before = [(formal.shape, formal.proved_shape) for formal in carried]
        for formal, result in zip(carried, results, strict=False):
            _take_either_shape(formal, formal, result)
        if before == [(formal.shape, formal.proved_shape) for formal in carried]:
            return
        _forget(body)
    for formal in carried:
        assume_shape(formal, None, None)
    infer_body(body)


def _forget(body: Graph) -> None:
    """Drop what was worked out from shapes that do not hold on every turn."""
    for graph in body.graphs():
        graph.never_runs = graph is body and body.never_runs
        for node in graph:
            node.violations = ()
            for value in filter(None, node.outputs if node.op != "Constant" else ()):
                value.shape = value.data = value.oversized = value.elements = None
                value.assumed = False


def _feed_loop(body: Graph) -> _Steps:
    for formal, dtype in zip(body.inputs, (TensorProto.INT64, TensorProto.BOOL), strict=False):
        formal.dtype = formal.dtype or dtype
    return None, None


def _feed_scan(node: Node, body: Graph, states: int) -> _Steps:
    steps: list[Dim] = [None, None]
    axes = node.param("scan_input_axes") or (0,) * len(node.inputs)
    for formal, actual, axis in zip(body.inputs[states:], node.inputs[states:], axes, strict=False):
        formal.dtype = actual.dtype or formal.dtype
        items = [formal.shape, None]
        for index, shape in enumerate((actual.shape, actual.proved_shape)):
            if shape:
                sizes = list(shape)
                steps[index], items[index] = sizes.pop(axis % len(sizes)), tuple(sizes)
        assume_shape(formal, *items)
    return steps[0], steps[1]


def _stacked(shape: Shape | None, steps: Dim, axis: int) -> Shape | None:
    if shape is None:
        return None
    axis %= len(shape) + 1
    return (*shape[:axis], steps, *shape[axis:])
