"""Random graphs give the same results after `fix --no-verify`, on inputs from the corners."""

import re

import numpy as np
import onnx
import pytest
from onnx.helper import make_tensor_value_info
from value_graphs import SHAPE, corner_inputs, random_graph, session_of

from helpers import LONG, fix

GRAPHS = 100 if LONG else 2
TARGETS = ["tidl", "ipu", "ascend", "rknn", "qnn"]


def nudged(feeds, dtype):
    """The same inputs but for the last digits of `x`, whose whole numbers and halves stay."""
    if (x := feeds["x"]).dtype.kind != "f":
        return feeds
    rng = np.random.default_rng(0)
    moved = x * (1 + 4 * np.finfo(dtype).eps * rng.standard_normal(x.shape))
    return feeds | {"x": np.where(2 * x % 1 == 0, x, moved).astype(dtype)}


def differs(expected, actual, dtype):
    if expected.shape != actual.shape or dtype == np.int32:
        return not np.array_equal(expected, actual)
    share = 2e-2 if dtype == np.float16 else 1e-3
    expected, actual = expected.astype(np.float64), actual.astype(np.float64)
    scale = np.median(abs(expected[np.isfinite(expected)])) if np.isfinite(expected).any() else 0
    return not np.allclose(actual, expected, share, share * max(scale, 1), equal_nan=True)


def is_defined(model, feeds):
    """Whether ONNX, and not the runtime or the last digit, decides the result."""
    opened = onnx.ModelProto.FromString(model.SerializeToString())
    opened.graph.output.extend(model.graph.value_info)
    names = [info.name for info in opened.graph.output]
    tensors = feeds | dict(zip(names, session_of(opened).run(None, feeds), strict=True))
    if any(
        x.dtype == np.int32 and np.isin(x, (-(2**31), 2**31 - 1)).any() for x in tensors.values()
    ):
        return False  # onnxruntime saturates some integers that overflow, and wraps others.
    stored = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
    for node in model.graph.node:
        op, operands = node.op_type, [tensors[name] for name in node.input if name in tensors]
        if not operands or operands[0].dtype.kind != "f":
            continue
        x, result = operands[0].astype(np.float64), tensors[node.output[0]]
        if op == "Pow" and node.input[1] in tensors and np.min(stored.get(node.input[0], x)) < 0:
            is_open = True  # The last digit decides whether the exponent is whole.
        elif any(name in op for name in ("Max", "Min", "Hardmax", "Clip")):
            is_open = any(not np.isfinite(operand).all() for operand in operands)
        elif op in ("Div", "Reciprocal", "Pow"):  # The sign of a zero decides an infinity's.
            is_open = np.isinf(result).any() and any(np.signbit(z[z == 0]).any() for z in operands)
        elif op in ("Sin", "Cos", "Tan", "Mod"):
            is_open = (abs(x) > 1e3).any()
        elif op.endswith("Normalization"):
            is_open = (x.std(-1) < 1e-3 * abs(x.mean(-1))).any()
        else:
            is_open = op == "Cast" and result.dtype.kind in "iu" and not (abs(x - result) < 1).all()
        if is_open:
            return False
    return True


def as_it_is(model):
    return lambda feeds, fixed: feeds


def with_masks(model):
    """Masks of 0 and -inf, whose first row is wholly masked."""
    mask = np.where(np.random.default_rng(0).random(SHAPE) < 0.3, -np.inf, 0).astype(np.float32)
    mask[0, 0, 0] = -np.inf
    return lambda feeds, fixed: feeds | {"mask": mask}


def with_defaults(model):
    """Each number becomes an input with a default, which is replaced unless `fix` froze it."""
    numbers = [tensor for tensor in model.graph.initializer if re.match(r"[kl]\d", tensor.name)]
    model.graph.input.extend(make_tensor_value_info(t.name, t.data_type, []) for t in numbers)
    others = {t.name: np.array([0, -2, 0.5][n % 3], np.float32) for n, t in enumerate(numbers)}
    return lambda feeds, fixed: (
        feeds | {info.name: others[info.name] for info in fixed.graph.input if info.name in others}
    )


def with_stale_shapes(model):
    """The batch is open, though every other shape in the file says that it is 1."""
    for info in model.graph.input[:2]:
        info.type.tensor_type.shape.dim[0].dim_param = "batch"
    return lambda feeds, fixed: (
        feeds
        | {n: np.concatenate([feeds[n], feeds[n][..., ::-1], feeds[n]]) for n in ("x", "image")}
    )


KINDS = {
    "float32": (np.float32, as_it_is),
    "float16": (np.float16, as_it_is),
    "integers": (np.int32, as_it_is),
    "masks": (np.float32, with_masks),
    "defaults": (np.float32, with_defaults),
    "stale shapes": (np.float32, with_stale_shapes),
}


def without_shapes(model):
    """onnxruntime trusts the declared shapes when it shares buffers."""
    bare = onnx.ModelProto.FromString(model.SerializeToString())
    for info in (*bare.graph.value_info, *bare.graph.output):
        info.type.tensor_type.ClearField("shape")
    return bare


def mismatch(seed, target, kind):
    """None if the fixed model computes the same, and False if that cannot be told."""
    dtype, prepare = KINDS[kind]
    model = random_graph(seed, 4, dtype, every_tensor=False, masked=kind == "masks")
    vary = prepare(model)
    if (original := session_of(bare := without_shapes(model))) is None:
        return False
    fixed = fix(model, target, verify=False)
    assert not [skip for skip in fixed.result.fix.skipped if "it raised" in skip.reason]
    if "AveragePool" in fixed.ops and not any("pool" in name for name in fixed.rewrites):
        return False  # Only restated, but onnxruntime sums in another order below opset 19.
    if (rewritten := session_of(without_shapes(fixed.model))) is None:
        return "it does not load"
    for index, feeds in enumerate(vary(feeds, fixed.model) for feeds in corner_inputs(seed, dtype)):
        try:
            [expected] = original.run(None, feeds)
        except Exception:  # A step may take no other batch.
            assert kind == "stale shapes"
            return False
        [actual] = rewritten.run(None, feeds)
        if differs(expected, actual, dtype) and is_defined(bare, feeds):
            [other] = original.run(None, nudged(feeds, dtype))
            if not differs(expected, other, dtype):  # Else the model itself is ill-conditioned.
                return index, sorted(fixed.rewrites)
    return None


@pytest.mark.parametrize("kind", KINDS)
def test_an_unverified_fix_computes_the_same(kind):
    runs = enumerate(TARGETS * GRAPHS)
    found = {(seed, target): mismatch(seed, target, kind) for seed, target in runs}
    assert {run: fault for run, fault in found.items() if fault} == {}
    assert sum(fault is None for fault in found.values()) >= len(found) / 3
