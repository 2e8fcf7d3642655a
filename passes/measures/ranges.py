"""What the graph alone says about the values in a tensor."""

from onnxlint.extend import Node, facts_of, measure

from .tensors import Key


@measure("never-negative", "whether no input can be negative")
def never_negative(node: Node) -> bool:
    """Whether the types, the constants or the nodes before rule out a negative input."""
    return all(facts_of(value).bottom >= 0 for value in node.inputs if value)


@measure("lowest", "the lowest value of input {}")
def lowest(node: Node, key: Key) -> float | None:
    """A proved lower bound on an input, which is -inf where nothing is known."""
    return facts_of(value).bottom if (value := node.input(key)) else None


@measure("whole", "whether input {} holds whole numbers")
def whole(node: Node, key: Key) -> bool:
    """Whether an input is proved to hold no fractions."""
    return facts_of(node.input(key)).is_whole
