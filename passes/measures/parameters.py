"""Attributes, and the inputs that stand for attributes."""

from typing import Any

from onnxlint.graph.ir import Node
from onnxlint.graph.operands import clip_bounds
from onnxlint.registry import measure


@measure("param", "{}", shallow=True)
def param(node: Node, name: str) -> Any:
    """An attribute, or the constant input of that name, with ONNX's default."""
    return node.param(name)


@measure("length", "the length of {}", shallow=True)
def length(node: Node, name: str) -> int | None:
    """How many entries a parameter has."""
    if value := node.input(name):
        return value.size
    found = node.param(name)
    return len(found) if isinstance(found, tuple) else None


@measure("written", "whether {} is given", shallow=True)
def written(node: Node, name: str) -> bool:
    """Whether the file states a parameter, as opposed to leaving it to a default."""
    return name in node.attrs or bool(node.input(name))


@measure("attribute", "whether {} is an attribute", shallow=True)
def attribute(node: Node, name: str) -> bool:
    """Whether the file states a parameter as an attribute."""
    return name in node.attrs


@measure("opset", "the opset", shallow=True)
def opset(node: Node) -> int:
    """The version of the node's domain."""
    return node.opset


@measure("axis", "the axis", shallow=True)
def axis(node: Node) -> int:
    """The `axis` attribute, counted from the end: -1 is the last."""
    return node.axis() - node.inputs[0].rank


@measure("clip-min", "the lower bound", shallow=True)
def clip_min(node: Node) -> float:
    """A Clip's lower bound, which is -inf if absent."""
    return clip_bounds(node)[0]


@measure("clip-max", "the upper bound", shallow=True)
def clip_max(node: Node) -> float:
    """A Clip's upper bound, which is inf if absent."""
    return clip_bounds(node)[1]


@measure("name-bytes", "the length of a name in bytes")
def name_bytes(node: Node) -> int:
    """The longest name of the node or of a tensor that it touches."""
    longest = len(node.name.encode())
    for value in (*node.inputs, *node.outputs):
        if len(value.name) * 4 > longest:
            longest = max(longest, len(value.name.encode()))
    return longest
