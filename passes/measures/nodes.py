"""A node as a whole: its operator, all of its tensors, and its bodies."""

from onnxlint.files.weights import is_external
from onnxlint.graph import folding
from onnxlint.graph.control_flow import sure_body
from onnxlint.graph.ir import Node, Unknown, Value
from onnxlint.registry import measure

from .tensors import Key


@measure("operator", "the operator")
def operator(node: Node) -> str:
    """The operator, with its domain unless that is the default one."""
    return node.op


@measure("largest-rank", "the largest rank")
def largest_rank(node: Node) -> int:
    """The largest rank among the inputs and outputs whose rank is known."""
    return max((len(value.shape or ()) for value in (*node.inputs, *node.outputs)), default=0)


@measure("largest-size", "the size of the largest tensor")
def largest_size(node: Node) -> int:
    """The most elements in an input or output of static shape."""
    return max((v.size for v in (*node.inputs, *node.outputs) if v.is_static), default=0)


@measure("static", "whether input {} has a static shape")
def static(node: Node, key: Key) -> bool | None:
    """Whether every size of an input is known."""
    return value.is_static if (value := node.input(key)) else None


@measure("static-inputs", "whether the inputs have static shapes")
def static_inputs(node: Node) -> bool:
    """Whether every size of every input is known."""
    return all(value.is_static for value in node.inputs if value)


@measure("known-dim", "axis {1} of input {0}")
def known_dim(node: Node, key: Key, axis: int) -> int | None:
    """The size of one axis of an input. An open size is passed over."""
    try:
        return node.input(key).dim(axis)
    except Unknown:
        return None


@measure("is-folded", "whether it is computed from constants")
def is_folded(node: Node) -> bool:
    """Whether constant folding removes the node, once the inputs have their shapes."""
    if not folding.folds_away(node):
        return False
    *_, top = node.graph.scopes()
    # Under static inputs, a size that is still open depends on values.
    return not (all(v.is_static for v in top.inputs) and _follows_an_open_size(node.output))


@measure("same-every-run", "whether {} is the same on every run")
def same_every_run(node: Node, key: Key) -> bool | None:
    """Whether an input is a constant, or is computed from constants and static shapes."""
    if not (value := node.input(key)):
        return None
    if folding.is_fixed(value):
        return True
    if _follows_an_open_size(value):
        raise Unknown(f"'{value.name}' is computed from a size that is open")
    return False


def _follows_an_open_size(value: Value) -> bool:
    pending, seen = [value], {value}
    while pending:
        if (node := pending.pop().producer) is None:
            continue
        if node.op in ("Shape", "Size") and not node.input(0).is_static:
            return True
        # Sizes travel in small tensors.
        small = (v for v in node.inputs if v.data is None and len(v.shape or ()) <= 2)
        pending += (fresh := set(small) - seen)
        seen |= fresh
    return False


def is_empty(value: Value) -> bool:
    return 0 in (value.shape or ())


@measure("empty-inputs", "the number of empty inputs")
def empty_inputs(node: Node) -> int:
    """How many inputs have an axis of size 0."""
    return sum(map(is_empty, node.inputs))


@measure("starts-empty-tensor", "whether an empty tensor starts here")
def starts_empty_tensor(node: Node) -> bool:
    """Whether the node makes an empty tensor out of full ones, or reads an empty graph input."""
    empty = [value for value in node.inputs if is_empty(value) and value.data is None]
    if empty:
        return any(value.is_input for value in empty)
    return any(is_empty(value) and value.data is None for value in node.outputs)


@measure("output-used", "whether output {} is used")
def output_used(node: Node, index: int) -> bool:
    """Whether a node or the graph reads an output."""
    return index < len(node.outputs) and bool(node.outputs[index]) and node.outputs[index].is_used


@measure("is-decided", "whether the condition is constant")
def is_decided(node: Node) -> bool:
    """Whether an If always takes the same branch."""
    return sure_body(node) is not None


@measure("body-external-data", "whether a body has external data")
def body_external_data(node: Node) -> bool:
    """Whether a weight inside the node's own bodies is stored in a data file."""
    bodies = [body for graphs in node.bodies.values() for body in graphs]
    values = [v for body in bodies for v in (*body.initializers, *(n.output for n in body))]
    tensors = (v.data.proto for v in values if v.is_constant and v.data is not None)
    return any(tensor is not None and is_external(tensor) for tensor in tensors)
