"""Say what an uncommon attribute says with plain nodes, for toolchains that drop or refuse it."""

import math

import numpy as np
from onnx import TensorProto

from onnxlint.files.payload import Array
from onnxlint.fixing.builder import Builder, Declined, Inapplicable
from onnxlint.graph.ir import Node, Value
from onnxlint.graph.operands import Window
from onnxlint.graph.tensor import is_float
from onnxlint.registry import Fidelity, rewrite

from .layout import with_attributes
from .max_pools import reach

_END = np.iinfo(np.int64).max
_MAX_SCATTERS = 16
_REDUCTIONS = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


@rewrite("floor-mod", "Mod")
def floor_mod(node: Node, b: Builder) -> Value:
    """Take a truncating remainder, and add the divisor where its sign is not the divisor's."""
    x, divisor = node.inputs
    if node.param("fmod"):
        raise Inapplicable("it truncates already")
    # onnxruntime's fmod goes through float64, which cannot hold every int64.
    if is_float(x.dtype) or (x.dtype != TensorProto.INT64 and b.choose((True, False))):
        rest = b.Mod(x, divisor, fmod=1)
    else:
        rest = b.Sub(x, b.Mul(b.Div(x, divisor), divisor))
    if divisor.is_readable and (divisor.array() > 0).all():
        is_off = b.Less(rest, 0)
    else:
        is_off = b.Or(
            b.And(b.Less(rest, 0), b.Greater(divisor, 0)),
            b.And(b.Greater(rest, 0), b.Less(divisor, 0)),
        )
    if is_float(x.dtype):  # The divisor may be infinite.
        return b.Where(is_off, b.Add(rest, divisor), rest)
    return b.Add(rest, b.Mul(b.Cast(is_off, to=x.dtype), divisor))


@rewrite("shape-then-slice", "Shape")
def shape_then_slice(node: Node, b: Builder) -> Value:
    """Replace `start` and `end` by a Slice of the whole shape."""
    if not node.attrs:
        raise Inapplicable("it gives the whole shape")
    bounds = {"starts": (node.param("start", 0),), "ends": (node.param("end", _END),)}
    return b.Slice(b.Shape(node.inputs[0]), **bounds, axes=(0,))


@rewrite("signed-is-inf", "IsInf")
def signed_is_inf(node: Node, b: Builder) -> Value:
    """Test for either infinity, and then for the sign."""
    x, signs = node.inputs[0], (node.param("detect_negative"), node.param("detect_positive"))
    if all(signs):
        raise Inapplicable("it detects both")
    if not any(signs):
        return b.Less(x, x)
    return b.And(b.IsInf(x), b.Less(x, 0) if signs[0] else b.Greater(x, 0))


@rewrite("drop-pool-indices", "MaxPool")
def drop_pool_indices(node: Node, b: Builder) -> Value:
    """Remove an unused Indices output, and `storage_order`, which concerns only that."""
    if len(node.outputs) == 1 and not node.param("storage_order"):
        raise Inapplicable("it has neither")
    return b.MaxPool(node.inputs[0], **node.attrs | {"storage_order": None})


@rewrite("lp-pool-to-conv", "LpPool", fidelity=Fidelity.ROUNDING)
def lp_pool_to_conv(node: Node, b: Builder) -> Value:
    """Raise to the power p, sum each window with a depthwise Conv, and take the root."""
    window, x, p = Window.of(node), node.inputs[0], node.param("p")
    powers = b.Mul(x, x) if p == 2 else b.Abs(x) if p == 1 else b.Pow(b.Abs(x), p)
    sums = b.Conv(
        powers,
        b.full((x.dim(1), 1, *window.kernel), 1, x.dtype),
        kernel_shape=window.kernel,
        strides=window.strides,
        dilations=window.dilations,
        pads=tuple(max(side[end], 0) for end in (0, 1) for side in reach(window)),
        group=x.dim(1),
    )
    return b.Sqrt(sums) if p == 2 else sums if p == 1 else b.Pow(sums, 1 / p)


@rewrite("window-along-height", "Conv", "MaxPool", "AveragePool", fidelity=Fidelity.ROUNDING)
def window_along_height(node: Node, b: Builder) -> Value:
    """Turn a wide plane, so that its long side is the height."""
    window, x = Window.of(node), node.inputs[0]
    if len(window.kernel) != 2 or len(node.outputs) > 1 or x.dim(3) <= x.dim(2):
        raise Inapplicable("its width is not the long side")
    b.is_a_guess, swap = True, (0, 1, 3, 2)
    top, left, bottom, right = window.pads
    [y] = with_attributes(
        node,
        b,
        *(b.transpose(value, swap) for value in node.inputs[:2]),
        auto_pad=None,
        kernel_shape=window.kernel[::-1],
        strides=window.strides[::-1],
        dilations=window.dilations[::-1] if "dilations" in node.attrs else None,
        pads=(left, top, right, bottom),
    )
    return b.transpose(y, swap)


@rewrite("index-the-batch", "GatherND")
def index_the_batch(node: Node, b: Builder) -> Value:
    """Replace `batch_dims` by putting each entry's own batch position in front of its indices."""
    data, indices = node.inputs
    if not (leading := node.param("batch_dims")):
        raise Inapplicable("it has no batch axes")
    if not indices.is_static:
        columns = [_positions(b, indices, axis) for axis in range(leading)]
        return b.GatherND(data, b.concat([*columns, indices], indices.rank - 1))
    grid = indices.dims[:-1]
    if tuple(map(data.dim, range(leading))) != grid[:leading]:
        raise Declined("its batch axes are broadcast")

    def positions() -> Array:
        return np.stack(np.broadcast_arrays(*np.indices(grid, sparse=True))[:leading], -1)

    prefix = b.weight((*grid, leading), indices.dtype, positions)
    return b.GatherND(data, b.Concat(prefix, indices, axis=len(grid)))


def _positions(b: Builder, indices: Value, axis: int) -> Value:
    """Each index tuple's own position on an axis whose size may be open."""
    size = b.Gather(b.Shape(indices), b.constant(axis))
    shape = tuple(-1 if other == axis else 1 for other in range(indices.rank))
    steps = b.Reshape(b.Range(b.constant(0), size, b.constant(1)), shape=shape)
    return b.Add(b.Mul(b.slice(indices, indices.rank - 1, 0, 1), 0), steps)


@rewrite("scatter-combined", "ScatterElements", "ScatterND", fidelity=Fidelity.ROUNDING)
def scatter_combined(node: Node, b: Builder) -> Value:
    """Replace `reduction` by gathering the old values, combining, and scattering the results.

    Where the indices could name a cell twice, a few updates are applied one after another.
    """
    data, indices, updates = node.inputs
    if (combine := _REDUCTIONS.get(node.param("reduction"))) is None:
        raise Inapplicable("it has no such reduction")
    place = {} if node.op == "ScatterND" else {"axis": node.axis()}
    turns = [(indices, updates)]
    if not _names_each_cell_once(node):
        if not place:
            rows = math.prod(indices.dims[:-1])
            updates = b.reshape(updates, (rows, *updates.dims[indices.rank - 1 :]))
            indices = b.reshape(indices, (rows, indices.dim(-1)))
        axis = place.get("axis", 0)
        if indices.dim(axis) > _MAX_SCATTERS:
            raise Declined(f"over {_MAX_SCATTERS} updates could reach one cell")
        turns = [
            (b.slice(indices, axis, turn, turn + 1), b.slice(updates, axis, turn, turn + 1))
            for turn in range(indices.dim(axis))
        ]
    for at, new in turns:
        old = b.op(node.op.replace("Scatter", "Gather"), data, at, **place)
        data = b.op(node.op, data, at, b.op(combine, old, new), **place)
    return data


def _names_each_cell_once(scatter: Node) -> bool:
    data, indices, _ = scatter.inputs
    if not indices.is_readable:
        return False
    at = indices.array()
    if scatter.op == "ScatterND":
        cells = (at % [data.dim(axis) for axis in range(at.shape[-1])]).reshape(-1, at.shape[-1])
        return len(np.unique(cells, axis=0)) == len(cells)
    axis = scatter.axis()
    return bool(np.diff(np.sort(at % data.dim(axis), axis), axis=axis).all())


@rewrite("write-kernel-shape", "Conv", "ConvTranspose", last_resort=True)
def write_kernel_shape(node: Node, b: Builder) -> list[Value]:
    """State `kernel_shape` and nothing else, which needs no static input."""
    if "kernel_shape" in node.attrs:
        raise Inapplicable("it is written")
    b.is_a_guess = True
    return with_attributes(node, b, kernel_shape=Window.of(node).kernel)


@rewrite("cast-top-k-indices", "TopK")
def cast_top_k_indices(node: Node, b: Builder) -> list[Value]:
    """Cast the indices to int64, for toolchains that narrow them and then find types clash."""
    values, indices = with_attributes(node, b)
    b.is_a_guess = True
    return [values, indices and b.Cast(indices, to=TensorProto.INT64)]


@rewrite("plain-one-hot", "OneHot")
def plain_one_hot(node: Node, b: Builder) -> Value:
    """Count the axis from the front, and pick integer values from a result of zeros and ones."""
    indices, depth, values = node.inputs
    axis = node.param("axis") % (indices.rank + 1)
    if is_float(values.dtype) or not values.is_readable or node.param("values") == (0, 1):
        return b.OneHot(indices, depth, values, axis=axis)
    return b.Gather(values, b.OneHot(indices, depth, b.constant([0, 1]), axis=axis), axis=0)


@rewrite("eye-to-constant", "EyeLike")
def eye_to_constant(node: Node, b: Builder) -> Value:
    """Store the matrix, whose shape is static."""
    rows, columns = node.output.dims
    if rows * columns > 1 << 20:
        raise Declined("the matrix would be too large")
    k = node.param("k")
    return b.weight((rows, columns), node.output.dtype, lambda: np.eye(rows, columns, k))


@rewrite("crop-after-col2im", "Col2Im")
def crop_after_col2im(node: Node, b: Builder) -> Value:
    """Leave out attributes that say nothing, and replace `pads` by slicing a larger image."""
    sizes = node.param("image_shape")
    pads = node.param("pads") or (0,) * 2 * len(sizes)
    larger = tuple(map(sum, zip(sizes, pads, pads[len(sizes) :], strict=False)))
    steps = {name: given for name, given in node.attrs.items() if name != "pads" and max(given) > 1}
    y = b.Col2Im(node.inputs[0], b.constant(larger), node.inputs[2], **steps)
    if not any(pads):
        return y
    starts, axes = pads[: len(sizes)], tuple(range(2, 2 + len(sizes)))
    ends = tuple(start + size for start, size in zip(starts, sizes, strict=True))
    return b.Slice(y, starts=starts, ends=ends, axes=axes)


@rewrite("batch-statistics", "BatchNormalization", fidelity=Fidelity.ROUNDING)
def batch_statistics(node: Node, b: Builder) -> list[Value]:
    """Compute a training-mode normalization's mean and variance with nodes of their own."""
    if not node.param("training_mode"):
        raise Inapplicable("it is in inference mode")
    x, scale, bias, *running = node.inputs
    axes, momentum = (0, *range(2, x.rank)), node.param("momentum")
    mean = b.ReduceMean(x, axes=axes)
    centred = b.Sub(x, mean)
    variance = b.ReduceMean(b.Mul(centred, centred), axes=axes)
    column = (-1, *(1,) * (x.rank - 2))
    unit = b.Div(centred, b.Sqrt(b.Add(variance, node.param("epsilon"))))
    y = b.Add(b.Mul(unit, b.Reshape(scale, shape=column)), b.Reshape(bias, shape=column))
    updates = (
        b.Add(b.Mul(old, momentum), b.Mul(b.Reshape(new, shape=(-1,)), 1 - momentum))
        for old, new in zip(running, (mean, variance), strict=True)
    )
    return [y, *updates]
