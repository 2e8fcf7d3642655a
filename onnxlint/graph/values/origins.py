"""Trace a slice back to the tensors that were joined to make it."""

import math
from itertools import accumulate

from onnxlint.graph.ir import Unknown, Value
from onnxlint.graph.operands import permutation, slice_ranges

_DEEPEST = 8
_TRACED_OPS = ("Concat", "Reshape", "Transpose")


def sliced_from(value: Value) -> list[Value]:
    """For a Slice's or Split's output, tensors that hold all its elements. Else none."""
    node = value.definition
    if node is None or node.op not in ("Slice", "Split") or node.violations:
        return []
    if (x := node.inputs[0]).definition is None or x.definition.op not in _TRACED_OPS:
        return [x]
    try:
        if node.op == "Split":
            axis, before = node.axis(), node.outputs[: node.outputs.index(value)]
            start = sum(_dim(part, axis) for part in before)
            kept = {axis: range(start, start + _dim(value, axis))}
        else:
            kept = slice_ranges(node)
        spans = ((axis, *sorted((each[0], each[-1]))) for axis, each in kept.items() if each)
        return min((_parts(x, *span) for span in spans), key=_size, default=[x])
    except (Unknown, ValueError):
        return [x]


def _size(parts: list[Value]) -> float:
    return sum(part.size if part.is_static else math.inf for part in parts)


def _dim(value: Value, axis: int) -> int:
    if value.assumed:
        raise Unknown(f"the shape of '{value.name}' is only declared")
    return value.dim(axis)


def _parts(x: Value, axis: int, first: int, last: int, depth: int = 0) -> list[Value]:
    """The tensors that entries `first` to `last` of an axis come from."""
    node = x.definition
    if node is None or node.violations or x.assumed or depth > _DEEPEST:
        return [x]
    source, spans = node.input(0), []
    if node.op == "Concat" and node.axis() == axis:
        ends = list(accumulate((_dim(part, axis) for part in node.inputs), initial=0))
        spans = [
            (part, axis, max(first - start, 0), min(last, end - 1) - start)
            for part, start, end in zip(node.inputs, ends, ends[1:], strict=False)
            if start <= last and end > first
        ]
    elif node.op == "Concat":
        spans = [(part, axis, first, last) for part in node.inputs]
    elif node.op == "Transpose":
        spans = [(source, permutation(node)[axis], first, last)]
    elif node.op == "Reshape" and source.is_static and x.is_static and not source.assumed:
        is_kept = source.dims[: axis + 1] == x.dims[: axis + 1]
        spans = [(source, axis, first, last)] if is_kept else []
    return [part for span in spans for part in _parts(*span, depth + 1)] or [x]
