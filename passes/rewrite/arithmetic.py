"""Elementwise arithmetic."""

from onnxlint.fixing.builder import Builder, Declined
from onnxlint.graph.ir import Node, Value
from onnxlint.graph.tensor import dtype_name
from onnxlint.registry import rewrite


def negate(b: Builder, x: Value) -> Value:
    if dtype_name(x.dtype).startswith("uint"):
        raise Declined("an unsigned number has no negative")
    # A rank-0 integer constant suits fewer toolchains than a vector of one.
    return b.Mul(x, b.constant(-1 if x.rank == 0 else [-1], x.dtype))


@rewrite("sub-to-add", "Sub")
def sub_to_add(node: Node, b: Builder) -> Value:
    """Turn a - b into a + b * -1, which rounds the same."""
    minuend, subtrahend = node.inputs
    return b.Add(minuend, negate(b, subtrahend))


@rewrite("neg-to-mul", "Neg")
def neg_to_mul(node: Node, b: Builder) -> Value:
    """Multiply by -1."""
    return negate(b, node.inputs[0])
