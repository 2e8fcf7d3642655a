"""What becomes of a window's pads in an importer that merges Pads and derives pads from sizes.

Pads are listed as ONNX lists them: top, left, bottom, right.
"""

from collections.abc import Sequence

from onnxlint.extend import Node, Window, measure
from onnxlint.graph.operands import pad_amounts
from onnxlint.graph.traits import QDQ_OPS

from .parameters import pad_value

_NONE = (0, 0, 0, 0)


def zero_pad_before(node: Node) -> tuple[Node, tuple[int, ...]] | None:
    """The Pad that puts zeros around the plane for this node alone, and its pads."""
    value = node.inputs[0]
    while len(value.consumers) == 1 and not value.is_output and (source := value.producer):
        if source.op in QDQ_OPS:
            value = source.inputs[0]
            continue
        if source.op != "Pad" or source.violations or source.param("mode") != "constant":
            break
        if not all(v.is_readable for v in source.inputs[1:] if v) or pad_value(source):
            break
        *leading, (top, bottom), (left, right) = [(0, 0), *pad_amounts(source)]
        return None if any(map(any, leading)) else (source, (top, left, bottom, right))
    return None


def _merged_pads(window: Window) -> tuple[int, ...]:
    """What the importer takes from a Pad before the node into the node itself."""
    if len(window.kernel) != 2 or (found := zero_pad_before(window.node)) is None:
        return _NONE
    op, pads = window.node.op, found[1]
    halves = [size // 2 for size in window.kernel]
    if op == "AveragePool" or [max(pads[0::2]), max(pads[1::2])] == halves:
        return pads
    if op == "Conv" and pads[1] == pads[3] > 0 and not any(window.pads):
        return 0, pads[1], 0, pads[3]
    return _NONE


def _shifts(window: Window, growth: Sequence[int] = _NONE) -> tuple[int, ...]:
    """The derived leading pad less the true one, for each axis.

    `growth` is the zeros that the importer first puts around the kernel.
    """
    node, own, merged = window.node, window.pads, _merged_pads(window)
    is_same_upper_pool = node.op != "Conv" and node.param("auto_pad") == "SAME_UPPER"
    rounds_down = is_same_upper_pool or (own[0] < own[2] and own[1] < own[3])
    shifts = []
    for axis, (extent, stride) in enumerate(zip(window.extents, window.strides, strict=True)):
        before, after = (own[i] + merged[i] + growth[i] for i in (axis, axis + 2))
        size = node.inputs[0].dim(axis + 2) - sum(merged[axis::2])
        unread = (size + before + after - extent - sum(growth[axis::2])) % stride
        total = max(before + after - unread, 0)
        shifts.append((total if rounds_down else total + 1) // 2 - before)
    return tuple(shifts)


@measure("derived-pad-shift", "the shift of the windows")
def derived_pad_shift(node: Node) -> int | None:
    """By how many cells the windows move if the padding that they read is split in halves.

    The odd cell goes in front, unless both axes have more padding behind. A Pad that is merged
    into the node counts as its padding.
    """
    window = Window.of(node)
    if len(window.kernel) != 2:
        return None
    if not any(window.pads) and not any(_merged_pads(window)):
        return 0  # Whatever the input's size.
    return max(map(abs, _shifts(window)))


@measure("grown-kernel-shift", "the shift of the windows")
def grown_kernel_shift(node: Node) -> int:
    """`derived-pad-shift`, once a 2-D kernel has gained a row and a column of zeros.

    They go in front, unless an axis has more padding there than behind.
    """
    window = Window.of(node)
    top, left, bottom, right = map(sum, zip(window.pads, _merged_pads(window), strict=True))
    growth = (1, 1, 0, 0) if top <= bottom and left <= right else (0, 0, 1, 1)
    return max(map(abs, _shifts(window, growth)))


@measure("merged-pad", "the padding of the Pad before it")
def merged_pad(node: Node) -> int:
    """The widest side of a zero Pad that is merged into the node; else 0.

    One is merged into any AveragePool, and into a Conv or MaxPool if it is half the kernel wide.
    """
    return max(map(abs, _merged_pads(Window.of(node))))


@measure("padding-read", "the padding that its windows read", shallow=True)
def padding_read(node: Node) -> int:
    """The most cells by which a window sticks out of the input, on any side."""
    window = Window.of(node)
    if not any(window.pads) and not node.param("ceil_mode"):
        return 0  # Whatever the input's size.
    return max(map(max, window.reach))
