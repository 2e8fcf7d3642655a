"""Float16 models on a target whose accelerator takes only float32."""

import numpy as np

from helpers import build, fix, fix_and_verify

WEIGHT = np.linspace(-1, 1, 16).astype(np.float16).reshape(4, 4, 1, 1)
INNER = "h = Cast<to=10>(x) c = Conv(h, w) r = Relu(c) y = Cast<to=1>(r)"


def test_inner_float16_is_widened_on_request():
    model = build("float[1,4,8,8] x", INNER, w=WEIGHT)
    assert "widen-floats" in fix_and_verify(model, unsafe_fixes=True, share=2e-3).rewrites
    assert any("--unsafe-fixes" in (f.obstacle or "") for f in fix(model).left)


def test_float16_inputs_and_outputs_keep_their_type():
    model = build("float16[1,4,8,8] x", "c = Conv(x, w) y = Relu(c)", w=WEIGHT)
    fixed = fix_and_verify(model, clean=False, unsafe_fixes=True, share=2e-3)
    assert fixed.ops == ["Cast", "Conv", "Relu", "Cast"]


def test_a_float16_gelu_ends_as_the_fused_pattern():
    body = "h = Cast<to=10>(x) c = Conv(h, w) g = Gelu(c) y = Cast<to=1>(g)"
    model = build("float[1,4,8,8] x", body, opset=20, ir=9, w=WEIGHT)
    assert fix_and_verify(model, unsafe_fixes=True, share=2e-3).result.partition.subgraphs == 1


def test_a_rounded_root_of_two_is_replaced_only_on_request():
    body = "s = Div(x, root) e = Erf(s) g = Add(e, one) m = Mul(x, g) y = Mul(m, half)"
    rounded, other = (
        build("float[1,4,8,8] x", body, root=root, one=1.0, half=0.5) for root in (1.414, 1.4)
    )
    assert "respell-rounded-gelu" in fix_and_verify(rounded, unsafe_fixes=True, share=1e-4).rewrites
    assert fix(rounded).rewrites - {"store-shapes"} == {"erf-by-tanh"}
    assert fix(other, unsafe_fixes=True).rewrites - {"store-shapes"} == {"erf-by-tanh"}
