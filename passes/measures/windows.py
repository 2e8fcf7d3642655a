"""The sliding windows of convolutions and pools."""

from onnxlint.graph.ir import Node
from onnxlint.graph.operands import Window
from onnxlint.registry import measure


def _by(sizes: tuple[int, ...]) -> str:
    return "x".join(map(str, sizes))


@measure("spatial-axes", "the number of spatial axes", shallow=True)
def spatial_axes(node: Node) -> int:
    """2 for a 2-D convolution or pool."""
    kernel = node.attrs.get("kernel_shape")
    return len(kernel) if kernel else node.inputs[0].rank - 2


@measure("window", "the window", shallow=True)
def window(node: Node) -> str:
    """Kernel and stride, as in `3x3 s2`, or `1x3 s1x3` where the strides differ."""
    found = Window.of(node)
    strides = found.strides[:1] if len(set(found.strides)) == 1 else found.strides
    return f"{_by(found.kernel)} s{_by(strides)}"


@measure("kernel", "the kernel", shallow=True)
def kernel(node: Node) -> tuple[int, ...]:
    """The kernel's size on each axis."""
    return Window.of(node).kernel


@measure("strides", "the stride", shallow=True)
def strides(node: Node) -> tuple[int, ...]:
    """The stride on each axis."""
    return Window.of(node).strides


@measure("equal-strides", "whether the strides are equal", shallow=True)
def equal_strides(node: Node) -> bool:
    """Whether every axis has the same stride."""
    return len(set(Window.of(node).strides)) == 1


@measure("dilations", "the dilation", shallow=True)
def dilations(node: Node) -> tuple[int, ...]:
    """The dilation on each axis."""
    return Window.of(node).dilations


@measure("pads", "the padding", shallow=True)
def pads(node: Node) -> tuple[int, ...]:
    """The larger of the two pads on each axis, with `auto_pad` worked out."""
    found = Window.of(node).pads
    return tuple(map(max, found, found[len(found) // 2 :]))


@measure("side-pad", "the padding at the sides", shallow=True)
def side_pad(node: Node) -> int:
    """The larger of the left and right pads."""
    return pads(node)[-1]


@measure("leading-pad-excess", "the excess of a leading pad over the trailing one", shallow=True)
def leading_pad_excess(node: Node) -> int:
    """By how much a written top or left pad exceeds the bottom or right one."""
    found = node.attrs.get("pads") or (0, 0)
    return int(max(a - b for a, b in zip(found, found[len(found) // 2 :], strict=False)))


@measure("depthwise", "whether it is depthwise", shallow=True)
def depthwise(node: Node) -> bool:
    """Whether each output channel is a group of its own, of one or `group` input channels."""
    weight, groups = node.inputs[1], node.param("group")
    return bool(weight.dim(0) == groups and weight.dim(1) in (1, groups))


@measure("patch-size", "the patch size", shallow=True)
def patch_size(node: Node) -> int:
    """N for an ungrouped NxN convolution that tiles its input exactly; else 0."""
    found, x = Window.of(node), node.inputs[0]
    size = found.kernel[0]
    is_patch = {*found.kernel, *found.strides, *found.extents} == {size} and not any(found.pads)
    is_patch = is_patch and node.param("group") == 1
    return size if is_patch and all(x.dim(a) % size == 0 for a in range(2, x.rank)) else 0


@measure("kernel-is-reversed-plane", "whether the kernel equals the input's [W, H]", shallow=True)
def kernel_is_reversed_plane(node: Node) -> bool:
    """Whether the kernel equals the input's spatial sizes, read from the last to the first."""
    x = node.inputs[0]
    return Window.of(node).kernel == tuple(x.dim(axis) for axis in reversed(range(2, x.rank)))


@measure("output-plane", "the size of the output's plane", shallow=True)
def output_plane(node: Node) -> tuple[int, ...]:
    """The output's spatial sizes."""
    return tuple(node.output.dim(axis) for axis in range(2, node.output.rank))


@measure("beside-pointwise-conv", "whether a 1x1 Conv is beside it")
def beside_pointwise_conv(node: Node) -> bool:
    """Whether a 1x1 convolution feeds the node or reads its result."""
    beside = (node.inputs[0].producer, *node.output.consumers)
    return any(other and other.op == "Conv" and set(kernel(other)) == {1} for other in beside)
