"""Folding, dead nodes, no-ops, casts and tidying."""

import numpy as np
import pytest

from helpers import assert_declined, build, check, fix, fix_and_verify

X = "float[2, 3, 4, 5] x"


def test_integer_division_folds_toward_zero():
    body = "q = Div (a, b)  f = Cast <to = 1> (q)  y = Mul (x, f)"
    fixed = fix_and_verify(build(X, body, a=[-7, 7, -7, 7, 0], b=[2, -2, -2, 2, 3]), share=0)
    assert fixed.ops == ["Mul"]


def test_a_large_weight_is_transposed_only_when_written():
    body = "t = Transpose (w)  y = MatMul (x, t)"
    assert fix_and_verify(build("float[2, 400] x", body, w=(500, 400))).ops == ["MatMul"]


def test_a_broadcast_is_never_expanded_into_megabytes():
    body = "e = Expand (w, s)  y = MatMul (x, e)"
    fixed = fix_and_verify(build("float[2, 1000] x", body, w=(1,), s=[1000, 1000]), clean=False)
    assert fixed.model.ByteSize() < 10_000


def test_random_numbers_are_not_folded():
    model = build(X, "r = RandomNormal <shape = [5]> ()  y = Add (x, r)")
    assert fix(model).ops == ["RandomNormal", "Add"]


def test_an_output_that_is_constant():
    assert fix_and_verify(build(X, "y = Shape (x)")).ops == ["Constant"]


def test_a_concat_that_folding_gives_two_constants_is_mended_too():
    body = "a = Neg (c)  y = Concat <axis = 3> (a, x, c)"
    assert "Neg" not in fix_and_verify(build(X, body, c=(2, 3, 4, 1))).ops


def test_dead_nodes_go_with_their_weights():
    model = build(X, "a = Mul (x, w)  b = ReduceSum (a)  y = Relu (x)", w=(5,))
    assert [f.node for f in check(model, "onnx").findings] == ["a", "b"]
    fixed = fix_and_verify(model, "onnx")
    assert (fixed.ops, len(fixed.model.graph.initializer)) == (["Relu"], 0)


@pytest.mark.parametrize("no_op", ["Identity", "Dropout", "Cast <to = 1>"])
@pytest.mark.parametrize(
    "body",
    [
        "a = Abs (x)  b = {} (a)  y = Neg (b)",
        "a = Abs (x)  b = Neg (a)  c = {} (b)  y = Identity (c)",
    ],
)
def test_no_ops_go_and_the_output_keeps_its_name(no_op, body):
    assert fix_and_verify(build(X, body.format(no_op)), share=0).ops == ["Abs", "Neg"]


def test_one_value_under_two_output_names():
    assert fix_and_verify(build(f"{X} => a, y", "a = Abs (x)  y = Identity (a)")).ops == [
        "Abs",
        "Reshape",
    ]


def test_a_dropout_that_trains_is_declined():
    model = build(X, "y = Dropout (x, ratio, on)", ratio=0.0, on=np.array(True))
    assert_declined(model, "training mode")


def test_a_cast_moves_to_the_input():
    body = "u = Unsqueeze (m, axes)  f = Cast <to = 1> (u)  y = Mul (x, f)"
    assert fix_and_verify(build(f"{X}, int64[5] m", body, axes=[0])).ops[0] == "Cast"


def test_a_cast_moves_to_the_output():
    body = "r = Relu (x)  i = Cast <to = 6> (r)  y = Transpose <perm = [0, 1, 3, 2]> (i)"
    assert fix_and_verify(build(X, body)).ops == ["Relu", "Transpose", "Cast"]


@pytest.mark.parametrize("middle", [11, 7])
def test_a_round_trip_through_another_type(middle):
    body = f"a = Mul (x, c)  b = Cast <to = {middle}> (a)  d = Cast <to = 1> (b)  y = Neg (d)"
    assert "Cast" not in fix_and_verify(build(X, body, c=3.0), share=0).ops


def test_a_round_trip_that_rounds_stays():
    body = "a = Abs (x)  b = Cast <to = 10> (a)  d = Cast <to = 1> (b)  y = Neg (d)"
    assert fix_and_verify(build(X, body), clean=False, share=0).ops.count("Cast") == 2


def test_transposes_between_two_rewrites_cancel():
    body = "a = Softmax <axis = 0> (x)  r = Relu (a)  y = Softmax <axis = 0> (r)"
    layout = [op for op in fix_and_verify(build(X, body)).ops if op in ("Transpose", "Reshape")]
    assert len(layout) == 2


def test_accepted_nodes_are_not_touched():
    model = build(X, "a = Transpose (x)  b = Transpose (a)  y = Relu (b)")
    assert fix_and_verify(model).model == model


@pytest.mark.parametrize(
    "body",
    ["y = Reshape <allowzero = 1> (x, s)", "y = Squeeze (x)", "y = Flatten (x)"],
)
def test_reshapes_are_spelled_plainly(body):
    assert len(fix_and_verify(build("float[2, 1, 3] x", body, s=[3, 2])).ops) == 1
