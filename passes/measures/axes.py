"""Which axes a node works on. They are counted from the end: -1 is the last."""

import math
from itertools import pairwise

from onnxlint.graph import operands
from onnxlint.graph.ir import Node
from onnxlint.registry import measure


@measure("reduced-axes", "the reduced axis", shallow=True)
def reduced_axes(node: Node) -> tuple[int, ...]:
    """The axes that a Reduce operator removes."""
    return tuple(axis - node.inputs[0].rank for axis in operands.reduced_axes(node))


@measure("sliced-axes", "the sliced axis", shallow=True)
def sliced_axes(node: Node) -> tuple[int, ...]:
    """The axes that a Slice names."""
    return tuple(axis - node.inputs[0].rank for axis in operands.slice_axes(node))


@measure("padded-axes", "the padded axis", shallow=True)
def padded_axes(node: Node) -> tuple[int, ...]:
    """The axes that a Pad changes or names."""
    amounts, rank = operands.pad_amounts(node), node.inputs[0].rank
    named = {axis % rank for axis in node.param("axes") or ()}
    return tuple(axis - rank for axis in range(rank) if any(amounts[axis]) or axis in named)


@measure("pad-value", "the fill value", shallow=True)
def pad_value(node: Node) -> object:
    """What a Pad fills with, if it says."""
    return node.attrs.get("value", node.param("constant_value"))


@measure("resized-axes", "the resized axis", shallow=True)
def resized_axes(node: Node) -> tuple[int, ...]:
    """The axes whose factor is not 1."""
    factors = operands.resize_factors(node)
    return tuple(axis - len(factors) for axis, factor in enumerate(factors) if factor != 1)


@measure("resize-factor", "the factor on axis {}", shallow=True)
def resize_factor(node: Node, axis: int) -> float:
    """The factor on one axis."""
    factors = operands.resize_factors(node)
    return factors[axis] if -len(factors) <= axis < len(factors) else 1.0


@measure("resize-is-doubling", "whether the plane is scaled by one power of two", shallow=True)
def resize_is_doubling(node: Node) -> bool:
    """Whether the last two axes share one factor, which is 1, 2, 4 and so on."""
    height, width = resize_factor(node, -2), resize_factor(node, -1)
    return height == width >= 1 and math.log2(width).is_integer()


@measure("flattens", "whether it spans several axes", shallow=True)
def flattens(node: Node) -> bool:
    """Whether a Softmax, LogSoftmax or Hardmax below opset 13 differs from its later meaning."""
    x = node.inputs[0]
    if node.opset >= 13:
        return False
    later_axis = node.attrs.get("axis", -1) % x.rank
    return any(x.dim(axis) != 1 for axis in range(node.axis(), x.rank) if axis != later_axis)


@measure("perm", "the permutation", shallow=True)
def perm(node: Node) -> str:
    """A Transpose's permutation, as in `0,2,1,3`."""
    return ",".join(map(str, operands.permutation(node)))


@measure("perm-at", "entry {} of the permutation", shallow=True)
def perm_at(node: Node, index: int) -> int:
    """One entry of a Transpose's permutation."""
    return operands.permutation(node)[index]


@measure("perm-pairs", "the number of axes that keep their predecessor", shallow=True)
def perm_pairs(node: Node) -> int:
    """How many axes of a Transpose still follow the axis that they followed before."""
    return sum(b == a + 1 for a, b in pairwise(operands.permutation(node)))


@measure(
    "perm-pairs-from-start",
    "the number of axes that keep their predecessor or stay first",
    shallow=True,
)
def perm_pairs_from_start(node: Node) -> int:
    """As `perm-pairs`, with one more if axis 0 stays first."""
    return perm_pairs(node) + (perm_at(node, 0) == 0)


@measure("perm-position", "the new place of axis {}", shallow=True)
def perm_position(node: Node, axis: int) -> int | None:
    """Where a Transpose puts an axis."""
    order = operands.permutation(node)
    return order.index(axis) if axis in order else None


@measure("moved-axes", "the moved axis", shallow=True)
def moved_axes(node: Node) -> tuple[int, ...]:
    """The axes that a Transpose does not leave in place."""
    order = operands.permutation(node)
    return tuple(axis - len(order) for place, axis in enumerate(order) if axis != place)


@measure("axis-from-front", "the axis", shallow=True)
def axis_from_front(node: Node) -> int:
    """The `axis` attribute, counted from the front: 0 is the first."""
    return node.axis()


@measure("size-before-axis", "the product of the axes before `axis`", shallow=True)
def size_before_axis(node: Node) -> int:
    """How many times the node repeats its work on `axis`."""
    return math.prod(map(node.inputs[0].dim, range(node.axis())))


@measure("axis-size", "the size of `axis`", shallow=True)
def axis_size(node: Node) -> int:
    """The size of the first input along `axis`."""
    return node.inputs[0].dim(node.axis())


@measure("indices-are-a-run", "whether the indices are a run")
def indices_are_a_run(node: Node) -> bool:
    """Whether a Gather's indices are constant and rise in steps of 1."""
    indices = node.inputs[1]
    return indices.is_constant and all(b == a + 1 for a, b in pairwise(indices.array().ravel()))


@measure("scattered-rank", "the rank of each update", shallow=True)
def scattered_rank(node: Node) -> int:
    """The rank of the slices that a ScatterND writes."""
    return node.output.rank - node.inputs[1].dim(-1)


@measure("keeps-last-axes", "the number of trailing axes kept", shallow=True)
def keeps_last_axes(node: Node) -> int:
    """How many trailing axes are the same in the first input and the output."""
    pairs = list(zip(node.inputs[0].dims[::-1], node.output.dims[::-1], strict=False))
    return next((index for index, (a, b) in enumerate(pairs) if a != b), len(pairs))


@measure("splits-into-blocks", "whether the plane divides into blocks", shallow=True)
def splits_into_blocks(node: Node) -> bool:
    """Whether `blocksize` divides a SpaceToDepth's height and width."""
    return all(node.inputs[0].dim(axis) % node.param("blocksize") == 0 for axis in (-2, -1))
