"""The layers around a node, which decide how a toolchain lays its tensors out."""

import math
from collections.abc import Callable, Collection, Iterable
from itertools import accumulate
from operator import mul

from onnxlint.extend import Node, Value, measure
from onnxlint.graph.operands import slice_ranges
from onnxlint.graph.traits import ELEMENTWISE_OPS, UNARY_OPS, VIEW_OPS

_REACH = 32
_TOKEN_LAYERS = {"Einsum", "Gemm", "LayerNormalization", "MatMul", "ReduceMean", "Softmax"}
_PHASES = [(0, 0), (1, 0), (0, 1), (1, 1)]


def _makers(node: Node) -> list[Node]:
    return [value.producer for value in node.inputs if value.producer and value.data is None]


def _readers(node: Node) -> list[Node]:
    return [reader for value in node.outputs for reader in value.consumers]


def _unviewed(value: Value) -> Value:
    while view := value.made_by(*VIEW_OPS):
        value = view.inputs[0]
    return value


def _nearest(
    node: Node, beside: Callable[[Node], Iterable[Node]], passed: Collection[str]
) -> tuple[str, ...]:
    """The first operators in one direction that are not among those passed over."""
    found = list(beside(node))
    for other in found:
        if other.op in passed and len(found) < _REACH:
            found += (further for further in beside(other) if further not in found)
    return tuple(dict.fromkeys(other.op for other in found if other.op not in passed))


@measure("layers-before", "the layer before it")
def layers_before(node: Node) -> tuple[str, ...]:
    """The operators that make the node's inputs, with activations passed over."""
    return _nearest(node, _makers, UNARY_OPS)


@measure("layers-beside", "the layer beside it")
def layers_beside(node: Node) -> tuple[str, ...]:
    """The operators before and after it, with reshaping and arithmetic passed over."""
    passed = {*VIEW_OPS, *ELEMENTWISE_OPS, "Gather", "Split", "Transpose"}
    return (*_nearest(node, _makers, passed), *_nearest(node, _readers, passed))


@measure("beside-token-layer", "whether a product, a norm or a Softmax is beside it")
def beside_token_layer(node: Node) -> bool:
    """Whether only reshaping and arithmetic lie between it and a product, a norm or a Softmax."""
    return not _TOKEN_LAYERS.isdisjoint(layers_beside(node))


def _projected(term: Value, least: int, reach: int = _REACH) -> set[Value]:
    """What the products by weights read, that lie in a sum and have no other use."""
    node = term.producer
    if node is None or term.is_output or len(term.consumers) != 1 or not reach:
        return set()
    if node.op in ("Gemm", "MatMul"):
        x, weights, *bias = node.inputs
        is_layer = x.data is None and weights.data is not None
        return {x} if is_layer and (any(bias) or weights.size > least) else set()
    has_constant = any(value.data is not None for value in node.inputs)
    if node.op not in ("Add", "Sum", *VIEW_OPS) and not (node.op == "Mul" and has_constant):
        return set()
    least = 0 if node.op == "Add" and has_constant else least
    return {x for inner in set(node.inputs) for x in _projected(inner, least, reach - 1)}


@measure("adds-twin-products", "whether it adds two products of one tensor by weights")
def adds_twin_products(node: Node, size: int) -> bool:
    """Whether two inputs are products of one tensor, each with a bias or over SIZE weights.

    They may be scaled, reshaped or added to on the way.
    """
    sources = [x for term in set(node.inputs) for x in _projected(term, size)]
    return len(set(sources)) < len(sources)


@measure("scores-attention", "whether it gives the scores of an attention")
def scores_attention(node: Node) -> bool:
    """Whether a product, perhaps scaled and masked, goes through a Softmax into a MatMul."""
    found = _readers(node)
    for _ in range(2):
        found += (n for one in found[:] if one.op in ("Add", "Div", "Mul") for n in _readers(one))
    weights = (other for other in found if other.op == "Softmax")
    return any([reader.op for reader in _readers(softmax)] == ["MatMul"] for softmax in weights)


@measure("attention-projection", "the projection that it splits for an attention")
def attention_projection(node: Node) -> str | None:
    """What a Split cuts an attention's three inputs from: `MatMul`, `Gemm` or `biased Gemm`.

    It cuts that one's columns, with only reshaping between. The attention's result is transposed.
    """
    x, source = node.inputs[0], _unviewed(node.inputs[0])
    if len(node.outputs) != 3 or (product := source.made_by("Gemm", "MatMul")) is None:
        return None
    if product.inputs[1].data is None or not source.dim(-1) == x.dim(-1) > node.output.dim(-1):
        return None
    found = _readers(node)
    for other in found:
        if other.op in (*VIEW_OPS, "Div", "Mul", "Transpose") and len(found) < _REACH:
            found += _readers(other)
    products = [n for n in found if n.op == "MatMul" and n.output.rank == 4]
    scores = next(filter(scores_attention, products), None)
    is_merged = any(reader.op == "Transpose" for n in products for reader in _readers(n))
    if scores is None or scores.output.dim(-1) == 1 or not is_merged:
        return None
    if any(product.inputs[2:]):
        return "biased Gemm"
    return product.op if scores.output.dim(1) > 1 else None


@measure("rejoins-copies", "whether it joins reshaped copies, and is reshaped")
def rejoins_copies(node: Node) -> bool:
    """Whether a Concat between Reshapes takes a 4-D tensor twice, and could join it as it was."""
    parts: list[Value] = []
    for value in node.inputs:  # Concats on one axis are merged first.
        inner = value.made_by("Concat")
        parts += inner.inputs if inner and inner.axis() == node.axis() else [value]
    sources = list(map(_unviewed, parts))
    if len(set(sources)) == len(sources) or not set(sources).isdisjoint(parts):
        return False
    before = math.prod(node.output.dims[: node.axis()])
    fits = (x.rank == 4 and before in accumulate(x.dims[:-1], mul, initial=1) for x in sources)
    return all(fits) and any(op in VIEW_OPS for op in _nearest(node, _readers, {"Concat"}))


def _phase(value: Value) -> tuple[Value, tuple[int, ...]]:
    """The tensor behind some Slices of step 2, and where they start, in the order of the axes."""
    starts: dict[int, int] = {}
    while (cut := value.made_by("Slice")) is not None:
        halved = {axis: kept.start for axis, kept in slice_ranges(cut).items() if kept.step == 2}
        if not halved:
            break
        starts, value = starts | halved, cut.inputs[0]
    return value, tuple(starts[axis] for axis in sorted(starts))


@measure("takes-a-phase", "whether it is part of a space-to-depth")
def takes_a_phase(node: Node) -> bool:
    """Whether a Slice helps to stack the four cells of each 2x2 block, column by column.

    That is YOLOv5's Focus and Swin's patch merging.
    """
    for reader in _readers(node):
        for last in _readers(reader) if reader.op == "Slice" else [reader]:
            if last.op == "Concat" and len(last.inputs) == len(_PHASES):
                sources, phases = zip(*map(_phase, last.inputs), strict=True)
                if len(set(sources)) == 1 and list(phases) == _PHASES:
                    return True
    return False
