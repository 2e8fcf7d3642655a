"""Graphs whose wiring is legal but unusual."""

import numpy as np
import onnx
import pytest

from helpers import assert_declined, build, fix, fix_and_verify, open_session

X = "float[2, 3, 4, 5] x"


@pytest.mark.parametrize(
    ("outputs", "body"),
    [
        ("x, y", "y = ReduceSum (x, axes)"),
        ("axes, y", "y = ReduceSum (x, axes)"),
        ("a, y", "a = ReduceSum (x, axes)  y = Sub (a, a)"),
        ("a, b, y", "a = Relu (x)  b = Identity (a)  y = Identity (a)"),
        ("b, y", "a = Relu (x)  b = Identity (a)  y = Identity (b)"),
        ("a, y", "a = Shape (x)  y = Identity (a)"),
        ("y", "a = Identity (x)  b = Identity (a)  y = Identity (b)"),
        ("y", "a = Relu (x)  b, c = Split <axis = 0> (a)  y = Sub (c, c)"),
    ],
)
def test_values_with_several_roles(outputs, body):
    model = build(f"{X} => {outputs}", body, axes=[0])
    for info in model.graph.output:
        if info.name == "x":
            info.CopyFrom(model.graph.input[0])
        elif info.name == "axes":
            info.CopyFrom(onnx.helper.make_tensor_value_info("axes", onnx.TensorProto.INT64, [1]))
    fix_and_verify(model)


@pytest.mark.parametrize(
    "body",
    [
        "a = Mish (x)  b = ReduceMax <noop_with_empty_axes = 1> (a)  y = ReduceMin (b, axes)",
        "a = ReduceMin (x, axes)  y = ReduceMax <noop_with_empty_axes = 1> (a)",
    ],
)
def test_a_node_that_vanishes_between_two_that_change_opset(body):
    fixed = fix_and_verify(build(X, body, opset=18, axes=[0]), "ipu", clean=False)
    assert fixed.model.opset_import[0].version == 13


def test_new_names_never_clash_with_the_files():
    body = '["y/Conv"] "y/Conv_input_1" = Relu (x)  y = ReduceSum ("y/Conv_input_1", axes)'
    fix_and_verify(build(X, body, axes=[0]))


def loop(step):
    return build(
        "float[2, 3] x, int64 n => float[a, 3] y",
        f"""y = Loop (n, "", x) <body = b (int64 i, bool go, float[2, 3] s) => (bool on, float[a, 3] t) {{
                on = Identity (go)  m = ReduceMean <axes = [0]> (s)  {step} }}>""",  # noqa: E501
    )


def test_a_loops_state_that_keeps_its_shape_is_relied_on():
    feeds = {"x": np.arange(6, dtype="f").reshape(2, 3), "n": np.array(3)}
    assert (
        "reduce-to-conv"
        in fix_and_verify(loop("t = Add (s, m)"), clean=False, feeds=feeds).rewrites
    )


def test_a_loops_state_that_grows_is_not_whatever_the_file_declares():
    model = loop("t = Concat <axis = 0> (s, m)")
    assert "reduce-to-conv" not in fix(model, verify=False).rewrites
    assert not open_session(model).model.graph.outputs[0].is_static


def test_a_branch_reads_an_outer_value_that_is_rewritten():
    body = """a = Identity (x)  s = Shape (x)
              y = If (c) <then_branch = p () => (float[2, 3, 4, 5] t) { t = Reshape (a, s) },
                          else_branch = q () => (float[2, 3, 4, 5] t) { t = Neg (a) }>"""
    for taken in (True, False):
        feeds = {"x": np.ones((2, 3, 4, 5), "f"), "c": np.array(taken)}
        assert fix_and_verify(build(f"{X}, bool c", body), clean=False, feeds=feeds).ops == ["If"]


def test_an_inlined_branch_keeps_clear_of_a_later_bodys_names():
    body = """a = If (yes) <then_branch = p () => (float[2] t) { u = Abs (x)  t = Neg (u) },
                            else_branch = q () => (float[2] t) { t = Neg (x) }>
              y = If (c) <then_branch = r () => (float[2] t) { u = Exp (a)  t = Neg (u) },
                          else_branch = s () => (float[2] t) { t = Relu (a) }>"""
    model = build("float[2] x, bool c", body, yes=np.array(True))
    assert fix_and_verify(model, clean=False).ops == ["Abs", "Neg", "If"]


def test_a_long_chain_needs_no_deep_recursion():
    steps = " ".join(f"c{n + 1} = Neg (c{n})" for n in range(3000))
    model = build("float[2000] x", f"{steps} y = Add (x, c3000)", c0=(2000,))
    assert fix_and_verify(model).ops == ["Add"]


def test_a_weight_that_is_read_twice_at_each_step_is_computed_once():
    step = "a{0} = Neg (c{0})  b{0} = Abs (c{0})  c{1} = Min (a{0}, b{0})"
    steps = " ".join(step.format(n, n + 1) for n in range(60))
    model = build("float[2000] x", f"{steps} y = Add (x, c60)", c0=(2000,))
    assert fix_and_verify(model).ops == ["Add"]


def test_opsets_before_7_are_not_rewritten():
    body = "y = Sub <broadcast = 1, axis = 0> (x, z)"
    assert_declined(build("float[3, 3] x, float[3] z", body, opset=6), "before opset 7")
