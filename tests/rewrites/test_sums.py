from itertools import combinations

import numpy as np
import pytest

from helpers import assert_declined, build, findings, fix_and_verify

FORMS = {"reduce-to-conv": "Conv", "reduce-to-matmul": "MatMul", "reduce-to-slice-add": "Add"}


def reduce_sum(shape, axes, keepdims=1, dtype="float"):
    body = f"y = ReduceSum <keepdims = {keepdims}> (x, axes)"
    return build(f"{dtype}[{', '.join(map(str, shape))}] x", body, axes=list(axes))


@pytest.mark.slow
@pytest.mark.parametrize("rewrite", FORMS)
@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize("axes", [a for n in range(1, 5) for a in combinations(range(4), n)])
def test_every_set_of_axes(axes, keepdims, rewrite):
    fixed = fix_and_verify(reduce_sum((2, 3, 5, 4), axes, keepdims), prefer=[rewrite])
    assert rewrite in fixed.rewrites
    assert FORMS[rewrite] in fixed.ops


@pytest.mark.parametrize("rewrite", FORMS)
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((7,), [0]),
        ((3, 5), [-1]),
        ((2, 3, 4), [-3, -1]),
        ((2, 3, 2, 4, 5), [1]),
        ((2,) * 6, [0, 2, 5]),
    ],
)
def test_any_rank_and_negative_axes(shape, axes, rewrite):
    fix_and_verify(reduce_sum(shape, axes, 0), prefer=[rewrite])


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "y = ReduceSum <axes = [1]> (x)"),
        (11, "y = ReduceSum <axes = [-3]> (x)"),
        (13, "axes = Constant <value = int64[1] {1}> () y = ReduceSum (x, axes)"),
        (13, "axes = Constant <value_ints = [0, 1]> () y = ReduceSum (x, axes)"),
        (13, "y = ReduceSum (x)"),
        (13, "y = ReduceMean <axes = [2, 3], keepdims = 0> (x)"),
        (18, "axes = Constant <value_ints = [0]> () y = ReduceMean (x, axes)"),
    ],
)
@pytest.mark.parametrize("rewrite", FORMS)
def test_every_spelling_of_the_axes(opset, body, rewrite):
    fix_and_verify(build("float[2, 3, 4, 5] x", body, opset), prefer=[rewrite])


def test_conv_with_unit_weights_is_the_default():
    fixed = fix_and_verify(reduce_sum((1, 6, 4, 4), [1]))
    assert fixed.ops == ["Conv"]
    [weight] = fixed.model.graph.initializer
    assert (list(weight.dims), weight.raw_data) == ([1, 6, 1, 1], np.ones(6, "f").tobytes())


@pytest.mark.parametrize("last", ["y = Relu (s)", "y = Identity (s)"])
def test_no_axes_with_noop_is_no_sum(last):
    body = f"s = ReduceSum <noop_with_empty_axes = 1> (x) {last}"
    assert "Conv" not in fix_and_verify(build("float[2, 3] x", body)).ops


@pytest.mark.parametrize("rewrite", FORMS)
def test_weights_grow_with_the_length_and_not_its_square(rewrite):
    fixed = fix_and_verify(reduce_sum((1, 3000, 8, 8), [1]), prefer=[rewrite])
    assert fixed.model.ByteSize() < 3000 * 4 + 20_000


@pytest.mark.parametrize("rewrite", FORMS)
def test_integers_stay_integers(rewrite):
    big = {"x": np.full((3, 5), 2**24 + 1, np.int32)}
    fixed = fix_and_verify(reduce_sum((3, 5), [1], dtype="int32"), feeds=big, prefer=[rewrite])
    assert set(fixed.ops) <= {"Reshape", "Slice", "Add"}


def test_an_integer_mean_is_declined():
    assert_declined(build("int32[3, 5] x", "y = ReduceMean <axes = [1]> (x)"), "stay exact")


def test_computed_axes_are_declined():
    model = build("float[3, 5] x, int64[1] axes => float[3, 1] y", "y = ReduceSum (x, axes)")
    assert_declined(model, "'axes' is not a constant")


def test_a_dynamic_input_is_declined():
    assert_declined(reduce_sum(["N", 4], [0]), "no static shape")


def test_the_means_of_a_layer_norm_are_left_alone():
    model = build(
        "float[1, 4, 8] x",
        """m = ReduceMean <axes = [-1]> (x)   d = Sub (x, m)   p = Pow (d, two)
           v = ReduceMean <axes = [-1]> (p)   e = Add (v, eps) s = Sqrt (e)   y = Div (d, s)""",
        two=2.0,
        eps=1e-5,
    )
    assert findings(model) == []
    assert fix_and_verify(model).ops.count("ReduceMean") == 2


@pytest.mark.parametrize("target", ["tidl@11.0", "tidl@11.2"])
@pytest.mark.parametrize(("keepdims", "after"), [(1, []), (0, ["Reshape"])])
def test_a_spatial_mean_is_a_global_pool(target, keepdims, after):
    model = build("float[1,64,7,7] x", f"y = ReduceMean<axes=[-1,-2], keepdims={keepdims}>(x)")
    assert fix_and_verify(model, target).ops == ["GlobalAveragePool", *after]
