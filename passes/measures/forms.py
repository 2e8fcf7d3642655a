"""The less common forms of single operators."""

import copy
import math

import numpy as np

from onnxlint.fixing.builder import Declined
from onnxlint.graph.cost import macs
from onnxlint.graph.ir import Node, Unknown, Value
from onnxlint.graph.operands import Window, resize_factors
from onnxlint.registry import measure

from ..rewrite.resizing import nearest_cells

_USUAL_ACTIVATIONS = {
    "RNN": ("tanh",),
    "GRU": ("sigmoid", "tanh"),
    "LSTM": ("sigmoid", "tanh", "tanh"),
}


@measure("window-cells", "the number of cells in the window")
def window_cells(node: Node) -> int:
    """The product of the kernel's sizes."""
    return math.prod(Window.of(node).kernel)


@measure("even-padding", "whether each axis is padded alike at both ends")
def even_padding(node: Node) -> bool:
    """Whether the pads before and after are equal, with `auto_pad` worked out."""
    window = Window.of(node)
    if node.param("auto_pad", "").startswith("SAME") and set(window.strides) == {1}:
        return all(extent % 2 for extent in window.extents)  # Whatever the input's size.
    return window.pads[: len(window.kernel)] == window.pads[len(window.kernel) :]


@measure("window-misses-input", "whether a window lies wholly in the padding")
def window_misses_input(node: Node) -> bool:
    """Whether a written pad is as wide as the window."""
    pairs = zip(node.attrs.get("pads") or (), Window.of(node).extents * 2, strict=False)
    return any(pad >= extent for pad, extent in pairs)


@measure("prime-batch", "the batch, which is prime,")
def prime_batch(node: Node) -> int | None:
    """The size of the first axis, if that is known and prime."""
    size = (node.inputs[0].shape or (None,))[0]
    if not isinstance(size, int) or not 1 < size < 1 << 40:
        return None
    return size if all(size % divisor for divisor in range(2, math.isqrt(size) + 1)) else None


@measure("names-every-axis", "whether `axes` names every axis in order")
def names_every_axis(node: Node) -> bool | None:
    """Whether leaving `axes` out would mean the same."""
    if not (axes := node.param("axes")):
        return None
    rank = node.inputs[0].rank
    return [axis % rank for axis in axes] == list(range(rank))


def _with_sizes_filled_in(resize: Node) -> Node:
    x, y, filled = Value(), Value(), copy.copy(resize)
    x.shape = tuple(d if isinstance(d, int) else 4 for d in resize.inputs[0].shape or ())
    y.shape = tuple(int(d * f) for d, f in zip(x.dims, resize_factors(resize), strict=True))
    filled.inputs, filled.outputs = [x, *resize.inputs[1:]], [y]
    return filled


@measure("picks-cells-like", "whether it picks the cells that {} with {} does")
def picks_cells_like(node: Node, coordinates: str, rounding: str) -> bool:
    """Whether a nearest Resize gives the same with another coordinate mode and rounding."""
    form = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    if all(node.param(name) == value for name, value in form.items()):
        return True
    # With whole factors, the pattern of cells repeats, whatever the size.
    scales = node.param("scales") if coordinates != "align_corners" else ()
    if scales and not node.inputs[0].is_static and all(scale.is_integer() for scale in scales):
        node = _with_sizes_filled_in(node)
    other = copy.copy(node)
    other.attrs = node.attrs | form
    axes = [axis for axis, factor in enumerate(resize_factors(node)) if factor != 1]
    try:
        return all(np.array_equal(nearest_cells(node, a), nearest_cells(other, a)) for a in axes)
    except Declined as refusal:
        raise Unknown(str(refusal)) from refusal


@measure("usual-activations", "whether the activations are the default ones")
def usual_activations(node: Node) -> bool:
    """Whether an RNN, GRU or LSTM uses the activations that it has by default."""
    given = tuple(name.lower() for name in node.attrs.get("activations", ()))
    return given in (_USUAL_ACTIVATIONS[node.op] * times for times in range(3))


@measure("selects-whole-shape", "whether it gives the whole shape")
def selects_whole_shape(node: Node) -> bool:
    """Whether a Shape's `start` and `end` leave nothing out."""
    start, end = node.param("start", 0), node.param("end")
    if not start and end is None:
        return True
    return len(range(node.inputs[0].rank)[start:end]) == node.inputs[0].rank


@measure("uneven-parts", "the remainder of the axis over num_outputs")
def uneven_parts(node: Node) -> int | None:
    """What is left when a Split's axis is divided by `num_outputs`."""
    parts = node.attrs.get("num_outputs")
    return node.inputs[0].dim(node.axis()) % parts if parts else None


@measure("slope-per-channel", "whether the slope is one value, or one for each channel")
def slope_per_channel(node: Node) -> bool:
    """Whether a PRelu's slope has one value or as many as axis 1."""
    x, slope = node.inputs
    return slope.size == 1 or (x.rank > 1 and slope.size == x.dim(1))


@measure("holds-zero-and-one", "whether {} is [0, 1]")
def holds_zero_and_one(node: Node, name: str) -> bool:
    """Whether a constant input is [0, 1]."""
    return bool(node.param(name) == (0, 1))


def _terms(node: Node) -> tuple[list[str], str]:
    left, arrow, output = node.param("equation").replace(" ", "").partition("->")
    if not arrow:
        once = sorted(label for label in left if label.isalpha() and left.count(label) == 1)
        output = "..." * ("..." in left) + "".join(once)
    return left.split(","), output


@measure("equation", "the equation")
def equation(node: Node) -> str:
    """An Einsum's equation with its output, relabelled a, b, c in order of first use."""
    terms, output = _terms(node)
    text = f"{','.join(terms)}->{output}"
    labels = dict.fromkeys(filter(str.isalpha, text))
    return text.translate({ord(label): ord("a") + index for index, label in enumerate(labels)})


@measure("repeats-label", "whether a term has a label twice")
def repeats_label(node: Node) -> bool:
    """Whether an Einsum takes a diagonal."""
    return any(term.count(c) > 1 for term in _terms(node)[0] for c in term if c.isalpha())


@measure("contracts", "whether it is a matrix product")
def contracts(node: Node) -> bool:
    """Whether an Einsum sums over a label that its two inputs share."""
    terms, output = _terms(node)
    return len(terms) == 2 and bool(set(terms[0]) & set(terms[1]) - {*output, "."})


@measure("macs", "the number of multiply-accumulates")
def multiply_accumulates(node: Node) -> int:
    """The work of a convolution or matrix product; 0 if it is not known."""
    return macs(node)


@measure("block-waste", "the work in blocks of {} and {}, over the real work")
def block_waste(node: Node, block: int, inner_block: int) -> float:
    """By what factor the work grows when channels, or M, K and N, are rounded up to blocks.

    The second size is for the axis that is summed over.
    """
    x, y = node.inputs[0], node.output
    outer: tuple[int, ...]
    if node.op == "Conv":
        inner, outer = x.dim(1), (y.dim(1),)
    else:
        inner, outer = x.dim(0 if node.param("transA") else -1), y.dims[-2:]
    sizes = [(inner, inner_block), *((size, block) for size in outer)]
    return round(math.prod(-(-size // step) * step / max(size, 1) for size, step in sizes), 1)


@measure("size-is-odd", "whether size is odd")
def size_is_odd(node: Node) -> bool:
    """Whether an LRN's window has a middle."""
    return bool(node.param("size") % 2)
