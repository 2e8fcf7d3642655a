"""How large a layer's windows, weights and tensors are."""

import math

from onnxlint.graph.ir import Node
from onnxlint.graph.operands import Window, resize_factors
from onnxlint.registry import measure

from .tensors import Key


@measure("one-filter-per-channel", "whether it has one filter for each channel", shallow=True)
def one_filter_per_channel(node: Node) -> bool:
    """Whether a convolution is depthwise, with several channels and a multiplier of 1."""
    groups, weight = node.param("group"), node.inputs[1]
    return bool(groups > 1 and (weight.dim(0), weight.dim(1)) == (groups, 1))


@measure("kernel-area", "the kernel's area", shallow=True)
def kernel_area(node: Node) -> int:
    """The product of the kernel's sizes."""
    return math.prod(Window.of(node).kernel)


@measure("longest-kernel-side", "the kernel's longest side", shallow=True)
def longest_kernel_side(node: Node) -> int:
    """The largest of the kernel's sizes."""
    return max(Window.of(node).kernel)


@measure("weight-tiles", "the number of {0}x{0} tiles in the weights", shallow=True)
def weight_tiles(node: Node, side: int) -> int:
    """How many whole square tiles fit into a layer's input channels by its output channels."""
    weight = node.inputs[1]
    axes = (0, 1) if node.op.startswith("Conv") else (-2, -1)
    return math.prod(weight.dim(axis) // side for axis in axes) if weight.rank > 1 else 0


@measure("largest-tensor", "the number of values in its largest tensor", shallow=True)
def largest_tensor(node: Node) -> int:
    """The most elements in any input or output."""
    return max(value.size for value in (*node.inputs, *node.outputs) if value)


@measure("matrices", "the number of matrices in {}", shallow=True)
def matrices(node: Node, key: Key) -> int:
    """The product of an input's axes before the last two."""
    value = node.input(key)
    return math.prod(map(value.dim, range(value.rank - 2)))


@measure("pool-window", "the window", shallow=True)
def pool_window(node: Node) -> tuple[int, ...]:
    """A pool's kernel; for a global pool, the input's plane."""
    x = node.inputs[0]
    is_global = node.op.startswith("Global")
    return tuple(map(x.dim, range(2, x.rank))) if is_global else Window.of(node).kernel


@measure("pool-width", "the window's width", shallow=True)
def pool_width(node: Node) -> int:
    """The last size of `pool-window`."""
    return math.prod(pool_window(node)[-1:])


@measure("pool-area", "the window's area", shallow=True)
def pool_area(node: Node) -> int:
    """The product of `pool-window`."""
    return math.prod(pool_window(node))


@measure("left-pad", "the padding on the left", shallow=True)
def left_pad(node: Node) -> int:
    """The leading pad of the last axis."""
    window = Window.of(node)
    return window.pads[len(window.kernel) - 1]


@measure("pads-alike", "whether every axis is padded alike", shallow=True)
def pads_alike(node: Node) -> bool:
    """Whether all spatial axes have the same pair of pads, with `auto_pad` worked out."""
    pads = Window.of(node).pads
    return len(set(zip(pads, pads[len(pads) // 2 :], strict=False))) == 1


@measure("ceil-mode-adds-windows", "whether ceil_mode adds a window", shallow=True)
def ceil_mode_adds_windows(node: Node) -> bool:
    """Whether a pool's output is larger than it would be without `ceil_mode`."""
    if not node.param("ceil_mode"):
        return False
    window, x, y = Window.of(node), node.inputs[0], node.output
    padding = (sum(window.pads[axis :: len(window.kernel)]) for axis in range(len(window.kernel)))
    sides = enumerate(zip(padding, window.extents, window.strides, strict=True), 2)
    return any(y.dim(a) > (x.dim(a) + pad - extent) // step + 1 for a, (pad, extent, step) in sides)


@measure("whole-spatial-factor", "whether the spatial axes share a whole factor", shallow=True)
def whole_spatial_factor(node: Node) -> bool:
    """Whether a Resize scales every axis after the second by the same whole number."""
    factors = set(resize_factors(node)[2:])
    return len(factors) == 1 and factors.pop().is_integer()


@measure("equal-size-ratios", "whether height and width grow alike", shallow=True)
def equal_size_ratios(node: Node) -> bool:
    """Whether output size over input size, rounded down, is the same on the last two axes."""
    x, y = node.inputs[0], node.output
    return len({y.dim(axis) // max(x.dim(axis), 1) for axis in range(x.rank)[-2:]}) == 1
