"""Masks are shrunk and epsilons raised on request, and only where the results stay close."""

import numpy as np
import pytest
from onnx import numpy_helper

from helpers import assert_declined, assert_same_results, build, check, fix, fix_and_verify

INPUTS = "float[1,2,8,8] x, int64[1,1,1,8] m"
WHERE = "open = Cast<to=9>(m) bias = Where(open, zero, c)"
PRODUCT = "f = Cast<to=1>(m) closed = Sub(one, f) bias = Mul(closed, c)"
ATTEND = "a = Add(x, bias) y = Softmax(a)"
CAUSAL = np.triu(np.full((8, 8), -np.inf, "f"), 1)
FEEDS = {
    "x": np.random.default_rng(3).standard_normal((1, 2, 8, 8), np.float32),
    "m": np.array([1, 0, 1, 1, 1, 0, 0, 0]).reshape(1, 1, 1, 8),
}


def masked(body, c=-3.4e38, inputs=INPUTS, **more):
    return build(inputs, body, c=c, zero=0.0, one=1.0, **more)


def lowest(model):
    read = {name for node in model.graph.node for name in node.input}
    return min(numpy_helper.to_array(t).min() for t in model.graph.initializer if t.name in read)


@pytest.mark.parametrize("mask", [WHERE, PRODUCT])
@pytest.mark.parametrize(
    ("target", "options", "size"),
    [("tidl", {}, 30), ("tidl", {"tensor_bits": 16}, 1000), ("ascend", {}, 10_000)],
)
def test_a_mask_shrinks_to_what_the_type_holds(mask, target, options, size):
    model = masked(f"{mask} {ATTEND}")
    fixed = fix_and_verify(model, target, options, feeds=FEEDS, unsafe_fixes=True)
    assert lowest(fixed.model) == -size
    assert fixed.result.fix.verification.status == "passed"
    found = check(model, target, options).findings
    assert any("shrink-mask would fix it" in (f.obstacle or "") for f in found)
    assert lowest(fix(model, target, options, verify=False).model) < -1e38


@pytest.mark.parametrize(
    ("body", "c", "size"),
    [
        ("a = Add(x, causal) y = Softmax(a)", 0.0, 30),
        (f"{PRODUCT} both = Add(bias, causal) a = Add(x, both) y = Softmax(a)", -1e9, 30),
        (f"{PRODUCT} a = Add(x, bias) s = Div(a, two) y = Softmax(s)", -1e9, 60),
        ("open = Cast<to=9>(m) a = Where(open, x, c) y = Softmax(a)", -1e4, 30),
    ],
)
def test_other_spellings(body, c, size):
    fixed = fix(
        model := masked(body, c, causal=CAUSAL, two=2.0),
        "ipu",
        {"activation_bits": 8},
        unsafe_fixes=True,
    )
    assert_same_results(model, fixed.model, FEEDS)
    assert lowest(fixed.model) == -size
    assert [f for f in fixed.left if f.rule == "quantization-risk"] == []


def test_a_mask_that_is_filled_at_run_time():
    body = """s = Shape(x) f = ConstantOfShape<value=float[1]{-1e9}>(s) bias = Trilu(f, k)
              a = Add(x, bias) y = Softmax(a)"""
    model = build("float[1,2,n,n] x", body, k=1)
    fixed = fix(model, "ascend", unsafe_fixes=True)
    assert_same_results(model, fixed.model, {"x": FEEDS["x"]})
    [fill] = [node for node in fixed.model.graph.node if node.op_type == "ConstantOfShape"]
    assert numpy_helper.to_array(fill.attribute[0].t) == -1e4


@pytest.mark.parametrize(("lead", "size"), [(40.0, 60), (500.0, None)])
def test_a_mask_must_outweigh_the_scores(lead, size):
    body = f"{PRODUCT} t = Add(x, lead) s = MatMul(t, eye) a = Add(s, bias) y = Softmax(a)"
    lead = np.array([0] * 7 + [lead], "f")
    fixed = fix(masked(body, lead=lead, eye=np.eye(8, dtype="f")), unsafe_fixes=True)
    assert [s.rewrite for s in fixed.result.fix.skipped] == ["shrink-mask"] * (size is None)
    assert lowest(fixed.model) == np.float32(-(size or 3.4e38))


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (masked(f"{PRODUCT} {ATTEND}", inputs=f"{INPUTS} => y, a"), "elsewhere than to a Softmax"),
        (
            masked(f"{PRODUCT} a = Add(x, bias) p = Softmax(a) t = Tanh(bias) y = Mul(p, t)"),
            "elsewhere",
        ),
        (masked("a = Add(x, c) y = Softmax(a)", np.arange(8, dtype="f") * -40), "by degrees"),
    ],
)
def test_a_constant_with_another_use_stays(model, reason):
    fixed = fix(model, unsafe_fixes=True)
    assert "shrink-mask" not in fixed.rewrites
    assert any(reason in (f.obstacle or "") for f in fixed.left)


@pytest.mark.parametrize(
    ("body", "number"),
    [
        ("y = LayerNormalization<epsilon=1e-12>(x, w)", None),
        ("p = Abs(x) a = Add(p, c) y = Sqrt(a) d = Add(c, y) z = Sqrt(d)", 2.0**-23),
        ("p = ReduceL2<axes=[1]>(x) a = Clip(p, c) y = Div(x, a)", 2.0**-14),
    ],
)
def test_an_epsilon_rises_into_float16(body, number):
    model = build("float[4,8] x" + " => z" * ("z =" in body), body, w=(8,), c=1e-12)
    assert_declined(model, "raise-epsilon would fix it", "ascend")
    fixed = fix_and_verify(model, "ascend", share=1e-4, unsafe_fixes=True)
    assert "raise-epsilon" in fixed.rewrites
    assert number is None or number in [
        numpy_helper.to_array(t).min() for t in fixed.model.graph.initializer
    ]


def test_a_tiny_factor_is_no_epsilon():
    assert fix(build("float[4] x", "y = Mul(x, c)", c=1e-12), "ascend", unsafe_fixes=True).left


def test_an_integer_epsilon_rises_only_where_a_step_is_small():
    model = build("float[4,8] x", "p = Sigmoid(x) a = Add(p, c) y = Log(a)", c=1e-9)
    fixed = fix_and_verify(model, options={"tensor_bits": 16}, share=1e-3, unsafe_fixes=True)
    assert "raise-epsilon" in fixed.rewrites
    assert_declined(model, "an epsilon of 0.004 would change the results", unsafe_fixes=True)


def test_the_mask_of_an_attention_operator():
    mask = np.maximum(CAUSAL, -3e38)
    model = build("float[1,2,8,8] x", "y = Attention(x, x, x, c)", opset=23, ir=10, c=mask)
    assert lowest(fix_and_verify(model, "qnn", unsafe_fixes=True).model) == -1e4


@pytest.mark.parametrize(
    "rest",
    [
        "a = Add(x, bias) s = Max(a, c) y = Softmax(s)",
        "e = Equal(bias, c) w = Where(e, bias, zero) a = Add(x, w) y = Softmax(a)",
    ],
)
def test_a_constant_that_the_mask_is_held_against_shrinks_with_it(rest):
    model = masked(f"{PRODUCT} {rest}")
    assert lowest(fix_and_verify(model, "ascend", feeds=FEEDS, unsafe_fixes=True).model) == -1e4
