"""The forms that RKNN's table calls for."""

import numpy as np
import pytest

from helpers import assert_declined, build, fix_and_verify

RKNN = "rknn", {"do_quantization": 0}
INF = np.inf


def row(*numbers):
    return {"x": np.array([numbers], np.float32)}


@pytest.mark.parametrize("opset", [11, 17])
def test_exp_keeps_its_digits_in_both_tails(opset):
    model = build("float[1, 4] x", "y = Exp(x)", opset)
    for x in (-80, 80):
        fixed = fix_and_verify(model, *RKNN, feeds=row(x, x + 1, x - 1, x))
    assert "Softmax" in fixed.ops


def test_exp_of_an_infinity():
    model = build("float[1, 4] x, float[1, 4] z", "q = Div(x, z) y = Exp(q)")
    feeds = row(1, -1, 2, 200) | {"z": row(0, 0, 1, 1)["x"]}
    assert "exp-as-odds" in fix_and_verify(model, *RKNN, feeds=feeds).rewrites


def test_exp_of_small_values_takes_sigmoids():
    fixed = fix_and_verify(build("float[2, 8] x", "t = Tanh(x) y = Exp(t)"), *RKNN)
    assert fixed.ops.count("Sigmoid") == 2


@pytest.mark.parametrize(("shape", "axis"), [("3, 7", 1), ("1, 5, 4, 4", 1), ("6, 2", 0)])
def test_log_softmax(shape, axis):
    fixed = fix_and_verify(build(f"float[{shape}] x", f"y = LogSoftmax<axis={axis}>(x)"), *RKNN)
    assert "log-sum-by-softplus" in fixed.rewrites


@pytest.mark.parametrize("x", [(-INF, -INF, 1, 2, -INF), (1e4, 1e4 + 1, -1e4, 9999, 0)])
def test_log_softmax_of_masked_and_of_large_scores(x):
    fix_and_verify(build("float[1, 5] x", "y = LogSoftmax(x)"), *RKNN, feeds=row(*x))


def test_log_sum_exp_of_several_axes():
    model = build("float[3, 4, 5] x", "t = Tanh(x) y = ReduceLogSumExp<axes=[0, 2]>(t)")
    assert "log-sum-by-softplus" in fix_and_verify(model, *RKNN).rewrites


def test_log_sum_exp_of_masked_scores():
    model = build("float[1, 4] x", "y = ReduceLogSumExp(x)")
    fixed = fix_and_verify(model, *RKNN, feeds=row(-INF, 1, -INF, 2))
    assert "log-sum-by-softplus" in fixed.rewrites


@pytest.mark.parametrize("power", [0.25, -0.75, 1.75])
def test_a_power_in_quarters(power):
    model = build("float[2, 8] x", "s = Sigmoid(x) a = Add(s, k) y = Pow(a, p)", k=1.0, p=power)
    assert "plain-power" in fix_and_verify(model, *RKNN).rewrites


@pytest.mark.parametrize("numerator", [1.0, 3.0, [[[2.0] * 4]] * 2])
def test_a_constant_numerator(numerator):
    model = build("float[1, 4] x", "y = Div(k, x)", k=numerator)
    fixed = fix_and_verify(model, *RKNN, feeds=row(-2, 0, 1e-30, 1e30))
    assert "numerator-from-divisor" in fixed.rewrites


@pytest.mark.parametrize("axes", [[1], [0, 2], [2, 3]])
def test_a_maximum_by_pools(axes):
    model = build("float[2, 3, 4, 5] x", f"y = ReduceMax<axes={axes}, keepdims=0>(x)")
    assert "reduce-to-max-pool" in fix_and_verify(model, *RKNN).rewrites


def test_a_maximum_that_may_be_minus_infinity_takes_no_pool():
    model = build("float[1, 4] x", "m = Add(x, k) y = ReduceMax(m)", k=[-INF] * 4)
    assert "reduce-to-max-pool" not in fix_and_verify(model, *RKNN).rewrites


def test_a_long_transpose_in_unequal_pieces():
    fixed = fix_and_verify(build("float[1, 3, 8401] x", "y = Transpose<perm=[0,2,1]>(x)"), *RKNN)
    assert fixed.ops.count("Transpose") == 2


@pytest.mark.parametrize("bias", [0.0, 2.0])
def test_shrink_on_and_beside_its_threshold(bias):
    model = build("float[1, 6] x", f"y = Shrink<lambd=0.5, bias={bias}>(x)")
    fixed = fix_and_verify(model, *RKNN, feeds=row(-3, -0.501, -0.5, 0, 0.5, 0.501))
    assert "shrink-to-thresholds" in fixed.rewrites


def test_shrink_with_no_threshold():
    model = build("float[1, 6] x", "y = Shrink<lambd=0.0, bias=1.0>(x)")
    assert_declined(model, "a threshold above 0", *RKNN)


@pytest.mark.parametrize("power", [1, 2])
def test_a_global_lp_pool(power):
    model = build("float[1, 4, 3, 5] x", f"y = GlobalLpPool<p={power}>(x)")
    assert "lp-pool-to-reduce" in fix_and_verify(model, *RKNN).rewrites


def test_a_global_lp_pool_of_another_power():
    assert_declined(build("float[1, 4, 3, 5] x", "y = GlobalLpPool<p=3>(x)"), "neither", *RKNN)


def scatter(at, updates, reduction="none"):
    body = f'y = ScatterND<reduction="{reduction}">(x, at, z)'
    return build(f"float[3, 4, 5] x, float[{updates}] z", body, at=at)


@pytest.mark.parametrize("reduction", ["none", "mul"])
@pytest.mark.parametrize(
    ("at", "updates"),
    [
        ([[-1]], "1, 4, 5"),
        ([[[1, 1], [1, 2]], [[2, 1], [2, 2]]], "2, 2, 5"),
        ([[0, 3, 3], [0, 3, 4]], "2"),
    ],
)
def test_a_scatter_into_one_block(at, updates, reduction):
    assert "scatter-to-concat" in fix_and_verify(scatter(at, updates, reduction), *RKNN).rewrites


@pytest.mark.parametrize("at", [[[0], [2]], [[1], [0]], [[1], [1]]])
def test_a_scatter_into_no_block(at):
    assert_declined(scatter(at, "2, 4, 5"), "one block", *RKNN)
