"""What a node is, and what it is called."""

from onnxlint.extend import Node, measure


@measure("operator", "the operator", shallow=True)
def operator(node: Node) -> str:
    """The operator, with its domain unless that is the default one."""
    return node.written_op


@measure("opset", "the opset", shallow=True)
def opset(node: Node) -> int:
    """The version of the node's domain."""
    return node.opset


@measure("node-name", "the node's name")
def node_name(node: Node) -> str:
    """The name of the node in the file, or for an unnamed node its first output's."""
    # A draft's node of the same operator is about to inherit the name.
    return (node.origin if not node.name and node.op == node.origin.op else node).label


@measure("name-bytes", "the length of a name in bytes")
def name_bytes(node: Node) -> int:
    """The longest name of the node or of a tensor that it touches."""
    longest = len(node.name.encode())
    for value in (*node.inputs, *node.outputs):
        if (size := len(value.name.encode())) > longest:
            longest = size
    return longest
