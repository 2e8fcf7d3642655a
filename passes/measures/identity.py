"""A node by name, for a row that records what a compiler did without knowing why."""

from onnxlint.graph.ir import Node
from onnxlint.registry import measure


@measure("node-name", "the node's name")
def node_name(node: Node) -> str:
    """The name of the node in the file, or for an unnamed node its first output's."""
    return node.label
