"""A node of a QDQ model, seen through the DequantizeLinear and QuantizeLinear nodes around it."""

from onnxlint.extend import Node, Value, is_float, measure
from onnxlint.graph.tensor import dtype_name
from onnxlint.graph.traits import QDQ_OPS

from .tensors import Key


def dequantizer(value: Value) -> Node | None:
    return value.made_by("DequantizeLinear")


def quantizers(value: Value) -> list[Node]:
    """The QuantizeLinear nodes that read a value, if nothing else does."""
    is_private = not value.is_output and all(
        reader.op == "QuantizeLinear" and reader.input(0) is value for reader in value.consumers
    )
    return list(value.consumers) if is_private else []


@measure("quantized", "whether it is quantized")
def quantized(node: Node) -> bool:
    """Whether the node's float variables are all dequantized, and its float results quantized."""
    if node.op in QDQ_OPS or not any(map(dequantizer, node.inputs)):
        return False
    inputs = (value for value in node.inputs if is_float(value.dtype) and value.data is None)
    outputs = (value for value in node.outputs if is_float(value.dtype) and value.is_used)
    return all(map(dequantizer, inputs)) and all(map(quantizers, outputs))


@measure("quantized-dtype", "the quantized type of input {}")
def quantized_dtype(node: Node, key: Key) -> str | None:
    """The integer type that an input is dequantized from, as in `uint16`."""
    source = dequantizer(node.input(key))
    return dtype_name(source.input(0).dtype) if source else None


@measure("per-channel", "whether input {} is quantized per channel")
def per_channel(node: Node, key: Key) -> bool | None:
    """Whether a dequantized input has more than one scale."""
    source = dequantizer(node.input(key))
    return source.input(1).size > 1 if source else None


@measure("symmetric", "whether input {} is quantized symmetrically")
def symmetric(node: Node, key: Key) -> bool | None:
    """Whether the zero point of a dequantized input lies in the middle of its type."""
    if (source := dequantizer(node.input(key))) is None:
        return None
    name, zero = dtype_name(source.input(0).dtype), source.input(2)
    middle = 1 << int(name[4:]) - 1 if name.startswith("uint") else 0
    return bool((zero.array() == middle).all()) if zero else middle == 0
