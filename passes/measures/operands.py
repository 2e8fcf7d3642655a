"""Where a node's operands come from, and how they compare with its result."""

from onnxlint.extend import Node, Value, measure
from onnxlint.graph.folding import is_fixed
from onnxlint.graph.tensor import dtype_name
from onnxlint.graph.values.stored import contents

from .tensors import Key, reads_as_constant, variables


def _fed(node: Node) -> list[Value]:
    return [value for value in node.inputs if value.is_input and not value.is_constant]


@measure("has-input", "whether {} is given", shallow=True)
def has_input(node: Node, key: Key) -> bool:
    """Whether an optional input is given."""
    return bool(node.input(key))


@measure("unfixed-inputs", "the number of inputs that folding leaves variable")
def unfixed_inputs(node: Node) -> int:
    """How many inputs depend on the model's inputs."""
    return sum(not (is_fixed(value) or reads_as_constant(value)) for value in node.inputs if value)


@measure("graph-input-dtypes", "the type of a graph input")
def graph_input_dtypes(node: Node) -> tuple[str, ...] | None:
    """The element types of the model's inputs that the node reads."""
    return tuple(dict.fromkeys(dtype_name(value.dtype) for value in _fed(node))) or None


@measure("graph-input-ranks", "the rank of a graph input")
def graph_input_ranks(node: Node) -> tuple[int, ...]:
    """The ranks of the model's inputs that the node reads."""
    return tuple(value.rank for value in _fed(node))


@measure("uniform-value", "the one value in input {}")
def uniform_value(node: Node, key: Key) -> float | None:
    """The number that fills a constant input, whatever its shape."""
    array = contents(node.input(key))
    is_uniform = array is not None and array.size and (array == array.flat[0]).all()
    return float(array.flat[0]) if array is not None and is_uniform else None


@measure("uniform", "whether input {} is one constant throughout")
def uniform(node: Node, key: Key) -> bool:
    """Whether an input is a constant that one number fills."""
    return uniform_value(node, key) is not None


@measure("smallest-rank", "the smallest rank of an operand", shallow=True)
def smallest_rank(node: Node) -> int:
    """The smallest rank among the inputs."""
    return min(value.rank for value in node.inputs if value)


@measure("smallest-variable-rank", "the smallest rank of a variable operand", shallow=True)
def smallest_variable_rank(node: Node) -> int | None:
    """The smallest rank among the inputs that are not constants."""
    return min((value.rank for value in variables(node)), default=None)


@measure("source", "the operator behind input {}, {} back")
def source(node: Node, key: Key, steps: int) -> str:
    """The operator that makes an input; with more steps, the one that makes its first input."""
    maker = node.input(key).producer
    for _ in range(1, steps):
        maker = maker and maker.input(0).producer
    return maker.op if maker else ""


@measure("stretched", "whether input {} is broadcast", shallow=True)
def stretched(node: Node, key: Key) -> bool:
    """Whether an input has fewer elements than the output."""
    return node.input(key).size != node.output.size


@measure("keeps-size", "whether the output is as large as the input", shallow=True)
def keeps_size(node: Node) -> bool:
    """Whether the output has as many elements as the first input."""
    return not stretched(node, 0)


@measure("repeated-axes", "the repeated axis", shallow=True)
def repeated_axes(node: Node) -> tuple[int, ...]:
    """The axes that an Expand or a Tile makes longer, where 0 is the output's first."""
    x, y = node.inputs[0], node.output
    before = (1,) * (y.rank - x.rank) + x.dims
    return tuple(axis for axis, size in enumerate(y.dims) if size != before[axis])


@measure("repeated-axis-count", "the number of repeated axes", shallow=True)
def repeated_axis_count(node: Node) -> int:
    """How many axes an Expand or a Tile makes longer."""
    return len(repeated_axes(node))
