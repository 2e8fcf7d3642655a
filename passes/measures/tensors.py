"""A node's inputs and outputs. An input is named by position or by its name in the schema."""

import math

from onnxlint.graph.ir import Node, Value
from onnxlint.graph.tensor import dtype_name
from onnxlint.registry import measure

Key = int | str


def reads_as_constant(value: Value) -> bool:
    """A constant, also behind DequantizeLinear or a Quantize and Dequantize pair."""
    for op in ("DequantizeLinear", "QuantizeLinear"):
        if (node := value.made_by(op)) is None:
            break
        value = node.input(0)
    return value.is_constant


def variables(node: Node) -> list[Value]:
    return [value for value in node.inputs if value and not reads_as_constant(value)]


def constants(node: Node) -> list[Value]:
    return [value for value in node.inputs if value and reads_as_constant(value)]


def rank_without_leading_ones(value: Value) -> int:
    first = next((axis for axis in range(value.rank) if value.dim(axis) != 1), value.rank - 1)
    return value.rank - first


@measure("constant", "whether {} is a constant", shallow=True)
def constant(node: Node, key: Key) -> bool | None:
    """Whether an input is an initializer or a Constant node, perhaps quantized."""
    return reads_as_constant(value) if (value := node.input(key)) else None


@measure("variable-parameters", "the number of computed inputs after the first", shallow=True)
def variable_parameters(node: Node) -> int:
    """How many inputs after the first are not constants."""
    return sum(not reads_as_constant(value) for value in node.inputs[1:] if value)


@measure("inputs", "the number of inputs", shallow=True)
def inputs(node: Node) -> int:
    """How many inputs are given."""
    return sum(map(bool, node.inputs))


@measure("variable-inputs", "the number of variable inputs", shallow=True)
def variable_inputs(node: Node) -> int:
    """How many inputs are not constants."""
    return len(variables(node))


@measure("constant-inputs", "the number of constant inputs", shallow=True)
def constant_inputs(node: Node) -> int:
    """How many inputs are constants."""
    return len(constants(node))


@measure("outputs", "the number of outputs", shallow=True)
def outputs(node: Node) -> int:
    """How many outputs are named."""
    return sum(map(bool, node.outputs))


@measure("rank", "the rank of input {}", shallow=True)
def rank(node: Node, key: Key) -> int | None:
    """The rank of an input."""
    return value.rank if (value := node.input(key)) else None


@measure("output-rank", "the rank of the output", shallow=True)
def output_rank(node: Node) -> int:
    """The rank of the first output."""
    return node.output.rank


@measure("significant-rank", "the rank without leading ones", shallow=True)
def significant_rank(node: Node) -> int | None:
    """The first variable input's rank, not counting leading axes of size 1."""
    return next(map(rank_without_leading_ones, variables(node)), None)


@measure("significant-rank-of", "the rank of {} without leading ones", shallow=True)
def significant_rank_of(node: Node, key: Key) -> int | None:
    """An input's rank, not counting leading axes of size 1."""
    return rank_without_leading_ones(value) if (value := node.input(key)) else None


@measure("dim", "axis {1} of input {0}", shallow=True)
def dim(node: Node, key: Key, axis: int) -> int | None:
    """The size of one axis of an input. An axis before the first has size 1."""
    if not (value := node.input(key)):
        return None
    return 1 if axis < -value.rank else value.dim(axis)


@measure("output-dim", "axis {} of the output", shallow=True)
def output_dim(node: Node, axis: int) -> int:
    """The size of one axis of the first output. An axis before the first has size 1."""
    return 1 if axis < -node.output.rank else node.output.dim(axis)


@measure("size", "the number of values in {}", shallow=True)
def size(node: Node, key: Key) -> int | None:
    """How many elements an input has."""
    return value.size if (value := node.input(key)) else None


@measure("plane", "the size of the input's plane", shallow=True)
def plane(node: Node) -> int:
    """The product of the first input's spatial axes."""
    x = node.inputs[0]
    return math.prod(x.dim(axis) for axis in range(2, x.rank))


@measure("dtype", "the type of input {}", shallow=True)
def dtype(node: Node, key: Key) -> str | None:
    """The element type of an input, as in `float32`."""
    return dtype_name(value.dtype) if (value := node.input(key)).dtype else None


@measure("constant-dtypes", "the type of a constant", shallow=True)
def constant_dtypes(node: Node) -> tuple[str, ...]:
    """The element types of the constant inputs."""
    return tuple(dict.fromkeys(dtype_name(v.dtype) for v in node.inputs if v.is_constant))


@measure("all-zero", "whether {} is all zero")
def all_zero(node: Node, key: Key) -> bool | None:
    """Whether a constant input holds only zeros."""
    return not value.array().any() if (value := node.input(key)).is_constant else None


@measure("loose-scalar", "whether a scalar is computed", shallow=True)
def loose_scalar(node: Node) -> bool:
    """Whether a variable input has rank 0, while no output has."""
    if not any(value.shape == () for value in node.inputs):
        return False
    has_scalar = any(value.shape == () for value in variables(node))
    return has_scalar and not any(value.shape == () for value in node.outputs)


@measure("at-graph-edge", "whether it touches a graph input or output")
def at_graph_edge(node: Node) -> bool:
    """Whether the node reads an input of the graph or writes an output."""
    return any(v.is_input for v in node.inputs) or any(v.is_output for v in node.outputs)
