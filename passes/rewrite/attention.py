"""The masks and guards that exporters write around attention."""

import math

import numpy as np
from onnx import TensorProto

from onnxlint.files.payload import Array
from onnxlint.fixing.builder import Builder, Declined, Inapplicable
from onnxlint.graph.ir import Node, Value
from onnxlint.graph.tensor import is_float, numpy_dtype
from onnxlint.registry import Stage, rewrite

from .layout import only_reader
from .shuffles import RESHAPES
from .softmax import span_of

# A mask is no weight, and one of this many elements is read even by `check`.
_LARGEST_MASK = 1 << 22
_PRODUCTS = ("MatMul", "Gemm", "Conv", "Einsum")
_MOVES = (*RESHAPES, "Transpose", "Expand", "Slice", "Identity", "Gather", "Tile", "Split")


def _mask(value: Value) -> Array | None:
    return value.data.array() if value.data and value.data.size <= _LARGEST_MASK else None


def _unmoved(value: Value) -> Value:
    while source := value.made_by(*_MOVES, "Cast"):
        value = source.inputs[0]
    return value


def _magnitude(value: Value, largest: float, depth: int = 0) -> float:
    """A bound on a value's size; infinite if it may hold a mask of -inf, or NaN from one.

    A product of activations counts as finite, and far from overflow. A float input of the graph
    does not: it may be the mask.
    """
    if (array := _mask(value)) is not None:
        return float(
            np.nan_to_num(np.abs(array.astype(np.float64)).max(initial=0), True, np.inf, np.inf)
        )
    node = value.producer
    if node is None or depth > 12:
        return math.inf
    if node.op in _PRODUCTS:
        softmaxes = filter(None, (_unmoved(operand).made_by("Softmax") for operand in node.inputs))
        is_sound = all(_no_row_is_masked(softmax, depth + 1) for softmax in softmaxes)
        return math.pow(largest, 0.25) if is_sound else math.inf
    if node.op == "Softmax":
        return 1.0 if _no_row_is_masked(node, depth + 1) else math.inf
    if node.op == "Cast" and node.inputs[0].dtype == TensorProto.BOOL:
        return 1.0
    operands = {"Where": node.inputs[1:], **dict.fromkeys((*_MOVES, "Cast"), node.inputs[:1])}
    bounds = [_magnitude(v, largest, depth + 1) for v in operands.get(node.op, node.inputs) if v]
    if node.op in operands:
        return max(bounds)
    if node.op in ("Tanh", "Sigmoid") and math.isfinite(bounds[0]):
        return 1.0
    if node.op in ("Add", "Sub"):
        return sum(bounds)
    if node.op == "Mul" and math.isfinite(max(bounds)):
        return math.prod(bounds)
    if node.op == "Div" and (divisor := _mask(node.inputs[1])) is not None and divisor.all():
        return bounds[0] / float(np.abs(divisor).min())
    return math.inf


def _is_finite(value: Value, margin: float = 0, depth: int = 0) -> bool:
    largest = float(np.finfo(numpy_dtype(value.dtype)).max)
    # Adding a little to the largest float rounds back to it.
    return _magnitude(value, largest, depth) + margin <= largest * (1 + 1e-8)


def _no_row_is_masked(softmax: Node, depth: int = 0) -> bool:
    scores = softmax.inputs[0]
    if _is_finite(scores, 0, depth):
        return True
    node = scores.made_by("Add", "Where")
    if node is None:
        return False
    for x, other in (node.inputs[-2:], node.inputs[:-3:-1]):
        if (fill := _mask(other)) is None or not (fill < np.inf).all():
            continue
        is_open, finite = np.isfinite(fill), np.abs(fill[np.isfinite(fill)]).max(initial=0)
        if node.op == "Where":
            if (condition := _mask(node.inputs[0])) is None:
                continue
            is_open = is_open | (condition == (x is node.inputs[1]))
        is_open = is_open.reshape((1,) * (scores.rank - is_open.ndim) + is_open.shape)
        if is_open.any(axis=tuple(range(*span_of(softmax)))).all() and _is_finite(
            x, float(finite), depth
        ):
            return True
    return False


def _guarded_softmax(node: Node, b: Builder) -> Node:
    weights = node.inputs[0]
    softmax, where = weights.made_by("Softmax"), only_reader(node.output, "Where")
    if not softmax or not where or where.inputs[::2] != [node.output, weights]:
        raise Inapplicable("it guards no Softmax")
    if where.output.shape != weights.shape:
        raise Inapplicable("the guard changes the shape")
    b.involve(where)
    return softmax


@rewrite("drop-nan-guard", "IsNaN", stage=Stage.FUSE)
def drop_nan_guard(node: Node, b: Builder) -> Value:
    """Drop Where(IsNaN(p), 0, p) after a Softmax in which no row can be masked entirely.

    Only such a row, all -inf, turns into NaN. The mask must be absent, finite, or a constant that
    leaves something in every row.
    """
    softmax = _guarded_softmax(node, b)
    if not _no_row_is_masked(softmax):
        raise Declined("a row may be masked entirely, and the guard then matters")
    return softmax.output


@rewrite("where-to-arithmetic", "Where")
def where_to_arithmetic(node: Node, b: Builder) -> Value:
    """Apply a constant condition by Mul and Add, or pick the one side that it always takes."""
    (condition, *sides), y = node.inputs, node.output
    if (mask := _mask(condition)) is None:
        raise Inapplicable("the condition is not a small constant")
    if mask.all() or not mask.any():
        chosen = sides[not mask.any()]
        return chosen if chosen.dims == y.dims else b.Expand(chosen, shape=y.dims)
    if not is_float(y.dtype):
        raise Declined("it selects among integers")
    terms = []
    for side, taken in zip(sides, (condition, b.Not(condition)), strict=True):
        if side.data is not None:
            terms.append(b.Where(taken, side, b.constant(0, y.dtype)))
        elif _is_finite(side):
            terms.append(b.Mul(side, b.Cast(taken, to=y.dtype)))
        else:
            raise Declined(f"'{side.name}' may be infinite, which a product with 0 turns into NaN")
    return b.Add(*terms)
