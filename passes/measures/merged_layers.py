"""Neighbours that an importer merges or reshapes, and numbers that it narrows."""

import numpy as np

from onnxlint.extend import Node, Unknown, measure
from onnxlint.graph.operands import slice_axes

_INT32, _INT64 = np.iinfo(np.int32), np.iinfo(np.int64)


def _cut_axes(node: Node) -> set[int]:
    """The axes of a Slice or Split, counted from the end."""
    axes = slice_axes(node) if node.op == "Slice" else (node.axis(),)
    return {axis - node.inputs[0].rank for axis in axes}


def _is_plain_cut(node: Node) -> bool:
    return len(_cut_axes(node)) == 1 and set(node.param("steps") or (1,)) == {1}


@measure("crops-shared-slice", "whether it crops a slice that others read")
def crops_shared_slice(node: Node) -> bool:
    """Whether a Slice and a Slice or Split before it cut height and width, and that is shared."""
    x = node.inputs[0]
    if copy := x.made_by("Identity"):  # As in a draft that reuses another node's result.
        x = copy.inputs[0]
    source = x.made_by("Slice", "Split")
    if source is None or source.violations or (len(x.consumers) == 1 and not x.is_output):
        return False
    try:
        return _is_plain_cut(source) and _cut_axes(source) | _cut_axes(node) == {-1, -2}
    except Unknown:
        return False  # With computed bounds, the two are not on one device.


@measure("bounds-survive-int32", "whether the bounds fit into int32", shallow=True)
def bounds_survive_int32(node: Node) -> bool:
    """Whether a Slice's starts and ends fit, but for an end that is the largest int64."""
    ends = (end for end in node.param("ends") if end != _INT64.max)
    return all(_INT32.min <= bound <= _INT32.max for bound in (*node.param("starts"), *ends))


@measure("reads-reshaped-column", "whether it reads a reshaped column")
def reads_reshaped_column(node: Node) -> bool:
    """Whether a Reshape gives it an input with one axis above 1, which is not the last."""
    shapes = (v.dims for v in node.inputs if v.made_by("Reshape") and v.is_static and v.rank)
    return any(sum(size > 1 for size in dims) == 1 and dims[-1] == 1 for dims in shapes)


@measure("writes-graph-output", "whether it writes a graph output")
def writes_graph_output(node: Node) -> bool:
    """Whether one of its outputs is an output of the model."""
    return node.graph.owner is None and any(value.is_output for value in node.outputs)
