"""How much arithmetic a node does."""

import math

from onnxlint.graph.ir import Node, Unknown


def macs(node: Node) -> int:
    """Multiply-accumulates of a convolution or matrix product; 0 for all else, or if unknown."""
    try:
        match node.op:
            case "Conv":
                return node.output.size * math.prod(node.inputs[1].dims[1:])
            case "ConvTranspose":
                return node.inputs[0].size * math.prod(node.inputs[1].dims[1:])
            case "MatMul":
                return node.output.size * node.inputs[0].dim(-1)
            case "Gemm":
                return node.output.size * node.inputs[0].dim(0 if node.param("transA") else 1)
    except (Unknown, IndexError):
        pass
    return 0
