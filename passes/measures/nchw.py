"""Tensors of any rank, as a toolchain sees them that has only N, C, H and W."""

import math

from onnxlint.extend import Node, Window, measure
from onnxlint.graph.operands import pad_amounts, permutation, slice_axes

from ..rewrite.shuffles import blocks, fewest_axes

_LETTERS = {1: "C", 2: "CW", 3: "NCW", 4: "NCHW", 5: "-NCHW"}


@measure("padded-nchw-axes", "the padded axes", shallow=True)
def padded_nchw_axes(node: Node) -> str:
    """The axes that a Pad changes, as in `HW`. A matrix is CW, and three axes are NCW.

    A fifth axis of size 1 in front is passed over. Any other axis is `-`.
    """
    x = node.inputs[0]
    letters = _LETTERS[x.rank] if x.rank < 5 or (x.rank, x.dim(0)) == (5, 1) else "-" * x.rank
    return "".join(a for a, ends in zip(letters, pad_amounts(node), strict=True) if any(ends))


@measure("channels-before-pad", "the number of channels that it pads behind", shallow=True)
def channels_before_pad(node: Node) -> int | None:
    """The number of channels, where a Pad only adds more behind them."""
    if padded_nchw_axes(node) != "C":
        return None
    [(size, (front, _))] = (
        pair for pair in zip(node.inputs[0].dims, pad_amounts(node), strict=True) if any(pair[1])
    )
    return None if front else size


@measure("is-channel-vector", "whether the output is one value for each channel", shallow=True)
def is_channel_vector(node: Node) -> bool:
    """Whether the output has several elements, all on one axis that would be C."""
    dims = node.output.dims
    channels = dims[1:2] if len(dims) == 4 or dims[:1] == (1,) * (len(dims) == 3) else dims[:1]
    return math.prod(dims) == math.prod(channels) > 1


@measure("volume", "the product of the axes {}", shallow=True)
def volume(node: Node, axes: str, block: int) -> int | None:
    """The product of some axes of a 4-D input, as in `hW`. Lower case rounds up to whole blocks."""
    if (x := node.inputs[0]).rank != 4:
        return None
    sizes = {a: x.dim("NCHW".index(a.upper())) for a in str(axes)}
    return math.prod(n if a.isupper() else -(-n // block) * block for a, n in sizes.items())


@measure("merged-rank", "the number of axes that move apart", shallow=True)
def merged_rank(node: Node) -> int:
    """A Transpose's rank, once axes of size 1 are dropped and those that move together are one."""
    return fewest_axes(node)


@measure("longest-moved-run", "the length of the axes that move together", shallow=True)
def longest_moved_run(node: Node) -> int:
    """The most elements in neighbouring axes that a Transpose moves as one."""
    sizes, order = blocks(node.inputs[0].dims, permutation(node))
    return max((sizes[axis] for place, axis in enumerate(order) if axis != place), default=1)


@measure("sliced-axes-from-front", "the sliced axis", shallow=True)
def sliced_axes_from_front(node: Node) -> tuple[int, ...]:
    """The axes that a Slice names, where 0 is the first."""
    return slice_axes(node)


@measure("plane-strides", "the stride", shallow=True)
def plane_strides(node: Node) -> tuple[int, ...]:
    """The strides on the height and width, and not on a depth."""
    return Window.of(node).strides[-2:]


@measure("whole-ratios", "whether each axis grows or shrinks by a whole factor", shallow=True)
def whole_ratios(node: Node) -> bool:
    """Whether a Resize makes each axis a multiple or a divisor of its size."""
    pairs = list(zip(node.inputs[0].dims, node.output.dims, strict=True))
    return all(0 not in pair and max(pair) % min(pair) == 0 for pair in pairs)
