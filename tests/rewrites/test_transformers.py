"""GELU, the norms and attention."""

import numpy as np
import pytest

from helpers import BUT_THE_MASK, assert_declined, build, check, fix_and_verify

X = "float[2, 4, 6] x"
FUSED_GELU = ["Div", "Erf", "Add", "Mul", "Mul"]
NUMBERS = {"root": 2**0.5, "inverse": 0.5**0.5, "one": 1.0, "half": 0.5, "two": 2.0, "eps": 1e-3}


def test_gelu_becomes_the_fused_pattern():
    assert fix_and_verify(build(X, "y = Gelu (x)", opset=20)).ops == FUSED_GELU


@pytest.mark.parametrize(
    "body",
    [
        "a = Mul (x, inverse) e = Erf (a) g = Add (e, one) m = Mul (x, g) y = Mul (m, half)",
        "a = Div (x, root) e = Erf (a) g = Add (e, one) h = Mul (x, half) y = Mul (h, g)",
        "a = Div (x, root) e = Erf (a) g = Add (one, e) h = Mul (half, g) y = Mul (x, h)",
        "a = Div (x, root) e = Erf (a) h = Mul (e, half) g = Add (h, half) y = Mul (g, x)",
        "a = Div (x, root) e = Erf (a) g = Add (e, one) m = Mul (x, g) y = Div (m, two)",
    ],
)
def test_every_spelling_of_gelu(body):
    assert fix_and_verify(build(X, body, **NUMBERS)).ops == FUSED_GELU


@pytest.mark.parametrize(
    "body",
    [
        "a = Mul (x, half) e = Erf (a) g = Add (e, one) m = Mul (x, g) y = Mul (m, half)",
        "a = Div (x, root) e = Erf (a) g = Add (e, two) m = Mul (x, g) y = Mul (m, half)",
    ],
)
def test_what_only_looks_like_gelu_is_left(body):
    fixed = fix_and_verify(build(X, body, **NUMBERS), clean=False, skip_rewrites=["erf-by-tanh"])
    assert [f.op_type for f in fixed.left] == ["Erf"]


def test_tanh_gelu_becomes_erf_only_when_unsafe_fixes_are_allowed():
    model = build(X, 'y = Gelu <approximate = "tanh"> (x)', opset=20)
    assert "Erf" not in fix_and_verify(model).ops
    assert fix_and_verify(model, unsafe_fixes=True, share=1e-3).ops == FUSED_GELU


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("operands", ["s, b", "s", "v, b"])
def test_layer_norm_on_any_axis(axis, operands):
    shape = (2, 4, 6)[axis:]
    body = f"y = LayerNormalization <axis = {axis}, epsilon = 0.1> (x, {operands})"
    fix_and_verify(build(f"{X}, float{list(shape)} v", body, s=shape, b=shape))


@pytest.mark.parametrize(("opset", "fused"), [(13, "Sqrt"), (17, "LayerNormalization")])
@pytest.mark.parametrize("axes", [[-1], [1], [1, 2]])
@pytest.mark.parametrize(
    "tail",
    [
        "s = Sqrt (e) y = Div (d, s)",
        "s = Sqrt (e) r = Reciprocal (s) y = Mul (d, r)",
        "s = Sqrt (e) again = Sub (x, m) y = Div (again, s)",
    ],
)
def test_a_hand_written_layer_norm(opset, fused, axes, tail):
    body = f"""m = ReduceMean <axes = {axes}> (x)  d = Sub (x, m)  p = Mul (d, d)
               v = ReduceMean <axes = {axes}> (p)  e = Add (v, eps)  {tail}"""
    fixed = fix_and_verify(build(X, body, opset, eps=0.1))
    assert fused in fixed.ops
    assert "Conv" not in fixed.ops


def test_a_layer_norm_whose_middle_is_read_elsewhere_still_works():
    body = """m = ReduceMean (x, a) d = Sub (x, m) p = Pow (d, two) v = ReduceMean (p, a)
              e = Add (v, eps) s = Sqrt (e) y = Div (d, s)"""
    fix_and_verify(build(f"{X} => y, m", body, 18, a=[-1], two=2.0, eps=0.1))


@pytest.mark.parametrize(
    ("opset", "body", "size"),
    [
        (21, "y = GroupNormalization <num_groups = 2> (x, s, b)", 4),
        (23, "y = RMSNormalization <epsilon = 0.1> (x, s)", 5),
        (17, "y = LpNormalization <axis = 1> (x)", 1),
        (17, "y = LRN <size = 3, alpha = 0.5> (x)", 1),
    ],
)
def test_other_norms(opset, body, size):
    model = build("float[2, 4, 3, 5] x", body, opset, ir=10, s=(size,), b=(size,))
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    fix_and_verify(model)


def attention(masking, inputs="", **constants):
    body = f"""t = Transpose <perm = [0, 2, 1]> (x)  s = MatMul (x, t)  {masking}
               p = Softmax (m)  n = IsNaN (p)  g = Where (n, zero, p)  y = MatMul (g, x)"""
    return build(X + inputs, body, zero=0.0, **constants)


CAUSAL = np.triu(np.full((4, 4), -np.inf, "f"), 1)


@pytest.mark.parametrize(
    ("masking", "constants"),
    [
        ("m = Mul (s, c)", {"c": 0.5}),
        ("m = Add (s, c)", {"c": CAUSAL}),
        ("m = Add (c, s)", {"c": np.full((4, 4), np.finfo("f").min)}),
        ("m = Where (c, s, low)", {"c": CAUSAL == 0, "low": -np.inf}),
    ],
)
def test_the_nan_guard_goes_where_no_row_can_be_masked(masking, constants):
    assert "IsNaN" not in fix_and_verify(attention(masking, **constants), **BUT_THE_MASK).ops


@pytest.mark.parametrize(
    ("masking", "inputs", "constants"),
    [
        ("m = Add (s, mask)", ", float[4, 4] mask", {}),
        ("m = Where (mask, s, low)", ", bool[4, 4] mask", {"low": -np.inf}),
        ("a = Add (s, c) m = Add (a, c)", "", {"c": np.full((4, 4), np.finfo("f").min)}),
    ],
)
def test_the_nan_guard_stays_where_one_can(masking, inputs, constants):
    assert_declined(attention(masking, inputs, **constants), "masked entirely")


def test_a_constant_mask_that_closes_a_row_keeps_its_zeros_without_the_guard():
    fixed = fix_and_verify(
        attention("m = Add (s, c)", c=np.triu(np.full((4, 4), -np.inf, "f"))), **BUT_THE_MASK
    )
    assert "guard-to-mask" in fixed.rewrites
    assert "drop-nan-guard" not in fixed.rewrites


@pytest.mark.parametrize("attributes", ["", "<is_causal = 1>"])
def test_the_attention_operator(attributes):
    model = build("float[1, 2, 4, 8] x", f"y = Attention {attributes} (x, x, x)", opset=23, ir=10)
    assert fix_and_verify(model, **BUT_THE_MASK).result.partition.subgraphs == 1


def test_a_constant_mask_over_a_possibly_infinite_value_is_declined():
    model = build("float[4, 4] x", "y = Where (c, x, zero)", c=CAUSAL == 0, zero=0.0)
    assert "may be infinite" in check(model).findings[0].obstacle


@pytest.mark.parametrize("axes", ["", "<axes = [2, 3]>"])
def test_a_mean_variance_norm(axes):
    body = f"y = MeanVarianceNormalization {axes} (x)"
    assert "expand-mean-variance-norm" in fix_and_verify(build("float[2,8,5,16] x", body)).rewrites
