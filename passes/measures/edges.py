"""What happens at the far edge of a window's or a Resize's input."""

import math

import numpy as np

from onnxlint.extend import Declined, Node, Unknown, Window, measure
from onnxlint.graph.operands import resize_factors

from ..rewrite.resizing import nearest_cells


def _slack(window: Window) -> list[int]:
    """On each axis, the padded input's size less the window's."""
    x, axes = window.node.inputs[0], len(window.kernel)
    padded = (x.dim(2 + axis) + sum(window.pads[axis::axes]) for axis in range(axes))
    return [size - extent for size, extent in zip(padded, window.extents, strict=True)]


@measure("window-overhang", "the window's excess over the padded input", shallow=True)
def window_overhang(node: Node) -> int:
    """By how much the window is larger than the input with its padding."""
    return -min(_slack(Window.of(node)))


@measure("drops-last-window", "whether ceil_mode starts a window past the input", shallow=True)
def drops_last_window(node: Node) -> bool:
    """Whether rounding up would add a window that holds only padding, which runtimes leave out."""
    if not node.param("ceil_mode"):
        return False
    window = Window.of(node)
    sides = zip(_slack(window), window.strides, node.output.dims[2:], strict=True)
    return any(-(-slack // stride) + 1 > size for slack, stride, size in sides)


@measure("output-area", "the area of the output's plane", shallow=True)
def output_area(node: Node) -> int:
    """The product of the output's spatial axes."""
    return math.prod(map(node.output.dim, range(2, node.output.rank)))


@measure("output-padding-excess", "the excess of output_padding over the last pad", shallow=True)
def output_padding_excess(node: Node) -> int | None:
    """How many cells a ConvTranspose adds that no input reaches."""
    if not (extra := node.param("output_padding")):
        return None
    return int(max(np.subtract(extra, Window.of(node).pads[len(extra) :])))


@measure("exact-factors", "whether each factor gives a whole size", shallow=True)
def exact_factors(node: Node) -> bool:
    """Whether a Resize's factors are the ratios of its output's sizes to its input's."""
    sides = zip(resize_factors(node), node.inputs[0].dims, node.output.dims, strict=True)
    return all(math.isclose(factor * size, out, rel_tol=1e-5) for factor, size, out in sides)


@measure("picks-cells-by-sizes", "whether it picks the cells that {} does by sizes", shallow=True)
def picks_cells_by_sizes(node: Node, coordinates: str) -> bool:
    """Whether a nearest Resize picks the cells that follow from its sizes alone.

    `asymmetric` rounds down, and `half_pixel` and `align_corners` round halves up.
    """
    for axis, (size, out) in enumerate(zip(node.inputs[0].dims, node.output.dims, strict=True)):
        if size == out:
            continue
        try:
            own, cells, last = nearest_cells(node, axis), np.arange(out), max(out - 1, 1)
        except Declined as refusal:
            raise Unknown(str(refusal)) from refusal
        picked = {
            "asymmetric": cells * size // out,
            "half_pixel": (2 * cells + 1) * size // (2 * out),
            "align_corners": (2 * cells * (size - 1) + last) // (2 * last),
        }
        if not np.array_equal(own, picked[coordinates]):
            return False
    return True
