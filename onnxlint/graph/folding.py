"""What a toolchain's constant folding removes, which is more than onnxlint ever computes."""

from onnxlint.graph.ir import Node, Value

# Beyond the values whose contents are known, this many nodes are followed.
_REACH = 6
_NEVER_FOLDED = ("Random", "Multinomial", "Bernoulli", "QuantizeLinear", "DequantizeLinear")


def is_fixed(value: Value, reach: int = _REACH) -> bool:
    """Whether a value is the same on every run, even if it is too large to be worked out."""
    if value.data is not None or value.is_constant:
        return True
    return reach > 0 and value.producer is not None and folds_away(value.producer, reach - 1)


def folds_away(node: Node, reach: int = _REACH) -> bool:
    """Whether folding replaces the node by constants."""
    if node.op == "Constant" or node.schema is None or node.bodies:
        return False
    if node.output.data is not None:
        return True
    if node.op.startswith(_NEVER_FOLDED):
        return False
    return all(is_fixed(value, reach) for value in node.inputs if value)
