"""Attention masks that are made from an input, and selections that are activations."""

import numpy as np
import pytest

from helpers import (
    BUT_THE_MASK,
    assert_declined,
    build,
    fix,
    fix_and_verify,
    needs_new_runtime,
    random_inputs,
)

LOWEST = float(np.finfo(np.float32).min)
INPUTS = "float[4,5,5] x, int64[4,5] mask"
# Padded behind, padded in front, empty, and with values that no tokenizer gives.
MASK = np.array([[1, 1, 1, 0, 0], [0, 0, 1, 1, 1], [0] * 5, [-1, 2, 2**40, 0, -(2**62)]])
CAUSAL = np.tril(np.ones((5, 5), bool))


def feeds(model, scale=1):
    return {"x": random_inputs(model)["x"] * scale, "mask": MASK}


def attention(condition, rest, **constants):
    body = f"scores = MatMul(x, x) m = Unsqueeze(mask, axis) {condition} {rest}"
    constants = {"axis": [1], "zero": 0.0, "one": 1, "causal": CAUSAL} | constants
    return build(INPUTS, body, **{n: v for n, v in constants.items() if n in body})


@pytest.mark.parametrize(
    "condition",
    [
        "keep = Cast<to=9>(m)",
        "keep = Equal(m, one)",
        "keep = Greater(m, one)",
        "keep = Less(m, one)",
        "c = Cast<to=9>(m) keep = And(causal, c)",
        "c = Equal(m, one) n = Not(c) keep = Or(n, causal)",
    ],
)
@pytest.mark.parametrize(
    "masking",
    [
        "bias = Where(keep, zero, fill) s = Add(scores, bias) y = Softmax(s)",
        "s = Where(keep, scores, fill) y = Softmax(s)",
    ],
)
def test_mask_logic_is_done_in_floats(condition, masking):
    model = attention(condition, masking, fill=LOWEST)
    assert (
        "where-to-arithmetic" in fix_and_verify(model, feeds=feeds(model), **BUT_THE_MASK).rewrites
    )


def test_an_infinite_fill_is_not_multiplied():
    model = attention("keep = Cast<to=9>(m)", "y = Where(keep, scores, fill)", fill=-np.inf)
    assert "Where" in fix(model).ops


@pytest.mark.parametrize(
    ("dtype", "masking", "bias"),
    [
        ("double", "s = Add(scores, bias)", np.full((5, 5), -np.inf)),
        ("float", "c = Cast<to=1>(bias) s = Add(scores, c)", np.full((5, 5), -1e300)),
        ("float", "h = Cast<to=10>(bias) c = Cast<to=1>(h) s = Add(scores, c)", (5, 5)),
    ],
)
def test_a_guard_is_not_dropped_where_the_mask_overflows(dtype, masking, bias):
    if isinstance(bias, tuple):  # Too large for float16, and not a constant.
        masking = "bias = Mul(scores, big) " + masking
    zero = np.zeros((), np.float64 if dtype == "double" else np.float32)
    constants = {"big": -1e9} if isinstance(bias, tuple) else {"bias": bias}
    body = f"scores = MatMul(x, x) {masking} p = Softmax(s) bad = IsNaN(p) y = Where(bad, zero, p)"
    model = build(f"{dtype}[4,5,5] x", body, zero=zero, **constants)
    assert "drop-nan-guard" not in fix(model, verify=False).rewrites


GUARDED = (
    "bias = Where(keep, zero, fill) s = Add(scores, bias) p = Softmax(s) "
    "bad = IsNaN(p) y = Where(bad, zero, p)"
)


@pytest.mark.parametrize("target", ["tidl", "ipu"])
@pytest.mark.parametrize("scale", [1, 1e4])
def test_rows_that_are_masked_entirely_stay_zero(target, scale):
    model = attention("c = Cast<to=9>(m) keep = And(causal, c)", GUARDED, fill=-np.inf)
    fixed = fix_and_verify(model, target, feeds=feeds(model, scale), **BUT_THE_MASK)
    assert "guard-to-mask" in fixed.rewrites


@needs_new_runtime
@pytest.mark.parametrize("is_causal", [0, 1])
def test_the_guard_in_the_definition_of_attention_goes(is_causal):
    body = f"""m = Reshape(mask, shape) c = Cast<to=9>(m) keep = And(c, rows)
        y = Attention<is_causal={is_causal}>(x, x, x, keep)"""
    constants = {"shape": [4, 1, 1, 5], "rows": np.ones((5, 1), bool)}
    model = build("float[4,2,5,8] x, int64[4,5] mask", body, opset=23, ir=10, **constants)
    assert "guard-to-mask" in fix_and_verify(model, feeds=feeds(model), **BUT_THE_MASK).rewrites


def test_a_guard_that_fills_with_another_number_stays():
    guarded = GUARDED.replace("bad, zero", "bad, half")
    model = attention("keep = Cast<to=9>(m)", guarded, fill=-np.inf, half=0.5)
    assert "IsNaN" in fix(model).ops


def test_a_guard_stays_where_the_scores_come_from_outside():
    guarded = GUARDED.replace("Add(scores", "Add(x")
    model = attention("keep = Cast<to=9>(m)", guarded, fill=-np.inf)
    assert "IsNaN" in fix(model).ops


@pytest.mark.parametrize(
    ("body", "op"),
    [
        ("c = Greater(x, t) n = Mul(x, slope) y = Where(c, x, n)", "LeakyRelu"),
        ("c = LessOrEqual(x, t) n = Mul(slope, x) y = Where(c, n, x)", "LeakyRelu"),
        ("c = Less(x, t) y = Where(c, t, x)", "Relu"),
    ],
)
def test_a_selection_by_sign_is_an_activation(body, op):
    constants = {"t": 0.0} | ({"slope": 0.1} if "slope" in body else {})
    assert fix_and_verify(build("float[1,4,8,8] x", body, **constants)).ops == [op]


def test_a_selection_that_removes_nan_stays():
    model = build("float[1,4,8,8] x", "c = Greater(x, t) y = Where(c, x, t)", t=0.0)
    assert_declined(model, "turns NaN into 0")


SOFTPLUS = "s = Softplus(x) c = Greater(x, t) y = Where(c, x, s)"


def test_the_threshold_of_softplus_goes():
    model = build("float[401] x", SOFTPLUS, t=20.0)
    fix_and_verify(model, feeds={"x": np.linspace(-100, 100, 401, dtype=np.float32)}, share=1e-7)


def test_a_low_threshold_of_softplus_stays():
    assert "Where" in fix(build("float[401] x", SOFTPLUS, t=2.0)).ops
