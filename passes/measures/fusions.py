"""The neighbours that a runtime or a compiler merges a node with."""

from onnxlint.extend import Node, Number, Op, Var, Window, measure
from onnxlint.graph.operands import pad_amounts

_X = Var()
_MEAN = Op("ReduceMean", Op("Pow", _X, 2))
_INVERSE = Op("Reciprocal", Op("Sqrt", Op("Add", _MEAN, Number())))
_NORMALIZED = Op("Mul", _X, _INVERSE)


@measure("leaves-model", "whether its result leaves the model")
def leaves_model(node: Node) -> bool:
    """Whether the first output leaves the model, perhaps through Identity nodes."""
    values = [node.output]
    for value in values:
        values += (reader.output for reader in value.consumers if reader.op == "Identity")
    return any(value.is_output for value in values)


@measure("read-by", "whether a {} reads it")
def read_by(node: Node, op: str) -> bool:
    """Whether a node of that operator reads the first output."""
    return any(reader.op == op for reader in node.output.consumers)


@measure("pads-next-window", "the padding of the next {}, less its window")
def pads_next_window(node: Node, op: str) -> int | None:
    """For a Pad of zeros that the next node could take over: its widest pad, less the window.

    The node's own pads count too. Windows of one cell are passed over.
    """
    readers, amounts = list(node.output.consumers), pad_amounts(node)
    if [reader.op for reader in readers] != [op] or node.param("mode") != "constant":
        return None
    if any(amounts[0] + amounts[1]) or max(map(max, amounts)) <= 0:
        return None
    window = Window.of(readers[0])
    added = [ends[side] for side in (0, 1) for ends in amounts[2:]]
    sides = zip(added, window.pads, window.extents * 2, strict=True)
    return max((pad + own - extent for pad, own, extent in sides if extent > 1), default=None)


@measure("reshape-keeps-inner-axes", "whether it reads [A,B,C,D] reshaped to [B,C,A*D]")
def reshape_keeps_inner_axes(node: Node) -> bool:
    """Whether the first input is a Reshape of [A,B,C,D] to [B,C,A*D], with A above 1."""
    x = node.inputs[0]
    if (source := x.made_by("Reshape")) is None or (old := source.inputs[0]).rank != 4:
        return False
    a, b, c, d = old.dims
    return a > 1 and b * c > 1 and x.dims[-3:] == (b, c, a * d)


@measure(
    "restores-product-columns", "whether it ends in as many columns as a transposed product had"
)
def restores_product_columns(node: Node) -> bool:
    """Whether it reads a transposed product by weights, and ends in as many columns as that."""
    if (transpose := node.inputs[0].made_by("Transpose")) is None:
        return False
    x = transpose.inputs[0]
    terms = bias.inputs if (bias := x.made_by("Add")) else [x]
    products = filter(None, (term.made_by("MatMul") for term in terms))
    has_weights = any(product.inputs[1].data is not None for product in products)
    return has_weights and x.dims[-1:] == node.output.dims[-1:]


@measure("reshaped-with-allowzero", "whether it reads a Reshape with allowzero")
def reshaped_with_allowzero(node: Node) -> bool:
    """Whether the first input is made by such a Reshape, which onnxruntime merges with no other."""
    source = node.inputs[0].made_by("Reshape")
    return source is not None and bool(source.param("allowzero"))


@measure("inverts-rms-for-weight", "whether it is in weight * (x * rsqrt(mean(x^2) + eps))")
def inverts_rms_for_weight(node: Node) -> bool:
    """Whether a Reciprocal is part of an RMS normalization whose weight is the first factor."""
    results = [match[_NORMALIZED] for match in _NORMALIZED.around(node, _INVERSE)]
    for value in results:
        for reader in value.consumers:
            if reader.op in ("Cast", "Identity") and reader.output.dtype == value.dtype:
                results.append(reader.output)
            elif reader.op == "Mul" and reader.inputs[0].data is not None:
                return True
    return False
