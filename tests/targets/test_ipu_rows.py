"""Each row of the IPU's table, on either side of its limit."""

# ruff: noqa: E501

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import pytest

from helpers import build, fix_and_verify, open_session

TABLE = Path(__file__).parents[2] / "targets" / "ipu" / "parts"
OLD, IPU100 = {"soc": "IPU200M"}, {"soc": "IPU100"}
X3, X4, X5 = "float[1, 4, 8] x", "float[1, 4, 8, 8] x", "float[1, 4, 4, 4, 4] x"


def model(signature, body, opset=13, **constants):
    return lambda: build(signature, body, opset, 7, **constants)


@dataclass
class Case:
    within: object
    beyond: object
    options: dict = field(default_factory=dict)
    fixable: bool = True
    options_within: dict | None = None


def conv(attributes, x=X4, w=(4, 4, 3, 3), op="Conv", kernel=True):
    shape = f"kernel_shape = {list(w[2:])}" if kernel else ""
    return model(x, f"y = {op} <{', '.join(filter(None, [shape, attributes]))}> (x, w)", w=w)


def deconv(attributes, x=X4, w=(4, 4, 3, 3)):
    return conv(attributes, x, w, "ConvTranspose")


def pool(op, kernel, plane=None, more="", opset=13):
    signature = f"float[1, 1, {', '.join(map(str, plane or kernel))}] x"
    return model(signature, f"y = {op} <kernel_shape = {list(kernel)}{more}> (x)", opset)


def on_plane(op, height, width):
    return model(f"float[1, 1, {height}, {width}] x", f"y = {op} (x)")


def resize(mode, coordinates="asymmetric", rounding="floor", x=X4, scales=(1, 1, 2, 2)):
    attributes = f'coordinate_transformation_mode = "{coordinates}", nearest_mode = "{rounding}"'
    attributes += f', mode = "{mode}"' if mode else ""
    return model(x, f'y = Resize <{attributes}> (x, "", s)', s=list(map(float, scales)))


def upsample(*scales):
    return model(X4, 'y = Upsample <mode = "nearest"> (x, s)', 9, s=[1.0, 1.0, *scales])


def pad(mode):
    return model(X4, f'y = Pad <mode = "{mode}"> (x, p)', p=[0, 0, 1, 1, 0, 0, 1, 1])


def power(exponent):
    return model("float[2, 2] x", "a = Sigmoid (x) y = Pow (a, e)", e=exponent)


def concat(inputs):
    return model("float[1, 16] x", f"y = Concat <axis = 0> ({', '.join(['x'] * inputs)})")


def gru(inputs='x, w, r, b, "", h', attributes="", outputs="y, last"):
    constants = {"w": (1, 6, 3), "r": (1, 6, 2), "b": (1, 12), "h": (1, 1, 2)}
    body = f"{outputs} = GRU <hidden_size = 2{attributes}> ({inputs})"
    return model("float[4, 1, 3] x", body, **{k: v for k, v in constants.items() if k in inputs})


def with_weight(op, x, w):
    """A weight too large to store, which the converter's folding would make."""
    return model(f"float{x} x", f"w = ConstantOfShape (s) y = {op} (x, w)", s=w)


def quantize(dtype=np.float32, zero=np.uint8, opset=13):
    x = f"{'float' if dtype is np.float32 else 'float16'}[4] x"
    return model(x, "y = QuantizeLinear (x, s, z)", opset, s=dtype(0.5), z=zero(0))


def matmul(a, b):
    return model(f"float{a} a, float{b} b", "y = MatMul (a, b)")


def gemm(attributes, variable):
    signature = ", ".join(f"float[4, 4] {name}" for name in variable)
    constants = {name: (4, 4) for name in "abc" if name not in variable}
    return model(signature, f"y = Gemm <{attributes}> (a, b, c)", **constants)


def einsum(equation, operands="x, x"):
    return model("float[3, 3] x", f'y = Einsum <equation = "{equation}"> ({operands})')


def norm(op, signature, inputs, attributes=""):
    given = {name: np.ones(4, np.float32) for name in inputs if f" {name}" not in signature}
    return model(signature, f"y = {op} {attributes} (x, {', '.join(inputs)})", **given)


def reduce_max(axes):
    def make():
        made = build(X4, "y = ReduceMax (x)", 13, 7)
        made.graph.node[0].attribute.add(name="axes", type=onnx.AttributeProto.INTS, ints=axes)
        return onnx.shape_inference.infer_shapes(made)

    return make


def slice_on(axes):
    return model(X4, "y = Slice (x, s, e, a)", s=[1, 2], e=[5, 7], a=axes)


def scatter(reduction):
    body = f'y = ScatterND <reduction = "{reduction}"> (x, i, u)'
    return model("float[4, 2] x", body, 16, i=[[1]], u=(1, 2))


def on_x(body, opset=13, x=X4, **constants):
    return model(x, body, opset, **constants)


SAME = 'auto_pad = "SAME_UPPER"'
VARIABLE_1D = model(f"{X3}, float[4, 4, 1] w", "y = Conv (x, w)")
PADS = [0, 0, 1, 1, 0, 0, 1, 1]

# fmt: off
CASES = {
    "*.named-outputs": Case(gru(), gru(outputs='"", y')),
    "*.empty-lists": Case(reduce_max([0, 1, 2, 3]), reduce_max([])),
    "*.int32-range": Case(on_x("y = Add (x, c)", x="int64[2] x", c=2**31 - 1), on_x("y = Add (x, c)", x="int64[2] x", c=2**31), fixable=False),
    "Reciprocal.as-square-root": Case(on_x("y = Div (c, x)", c=1.0), on_x("y = Reciprocal (x)")),
    "ArgMin.as-arg-max": Case(on_x("y = ArgMax <axis = 1> (x)"), on_x("y = ArgMin <axis = 1> (x)")),
    "QuantizeLinear.scale-type": Case(quantize(), quantize(np.float16, opset=19), fixable=False),
    "QuantizeLinear.zero-point-type": Case(quantize(zero=np.int8), quantize(zero=np.int16, opset=21), fixable=False),
    "Conv.rank": Case(conv("", X5, (4, 4, 1, 1, 1)), conv("", "float[1, 4, 2, 2, 2, 2] x", (4, 4, 1, 1, 1, 1)), fixable=False),
    "Conv.constant-weights": Case(model(f"{X4}, float[4, 4, 1, 1] w", "y = Conv (x, w)"), VARIABLE_1D, fixable=False),
    "Conv.groups-in-1d": Case(conv("group = 4", X3, (4, 1, 3)), conv("group = 2", X3, (4, 2, 3))),
    "Conv.kernel-shape": Case(conv("group = 1", w=(4, 4, 1, 1), kernel=False), conv("group = 1", kernel=False)),
    "Conv.notset-needs-pads": Case(conv('auto_pad = "NOTSET", pads = [0, 0, 0, 0]'), conv('auto_pad = "NOTSET"')),
    "Conv.same-needs-strides": Case(conv(f"{SAME}, strides = [1, 1]"), conv(SAME)),
    "Conv.same-in-1d": Case(conv('auto_pad = "VALID"', X3, (4, 4, 3)), conv(f"{SAME}, strides = [1]", X3, (4, 4, 3))),
    "Conv.same-swaps-axes": Case(conv(f"{SAME}, strides = [1, 1]"), conv(f"{SAME}, strides = [1, 1]", w=(4, 4, 1, 3))),
    "Conv.kernel-area": Case(conv("", "float[1, 4, 9, 9] x", (4, 4, 7, 9)), conv("", "float[1, 4, 9, 9] x", (4, 4, 8, 8))),
    "Conv.channel-tiles": Case(with_weight("Conv", [1, 8192, 1, 1], [16368, 8192, 1, 1]), with_weight("Conv", [1, 8192, 1, 1], [16384, 8192, 1, 1]), fixable=False),
    "Conv.tensor-size": Case(conv("", "float[1, 1, 1, 2147483647] x", (1, 1, 1, 1)), conv("", "float[1, 1, 2, 1073741824] x", (1, 1, 1, 1)), fixable=False),
    "Conv.small-depthwise": Case(conv("group = 4", w=(4, 1, 3, 3)), conv("group = 4", w=(4, 1, 1, 3))),
    "Conv.depthwise-pads": Case(conv("group = 4, pads = [1, 1, 1, 1]", w=(4, 1, 3, 3)), conv("group = 4, pads = [2, 2, 2, 2]", w=(4, 1, 3, 3))),
    "ConvTranspose.constant-weights": Case(deconv(""), model(f"{X4}, float[4, 4, 1, 1] w", "y = ConvTranspose (x, w)"), fixable=False),
    "ConvTranspose.dilations": Case(deconv("dilations = [1, 1]"), deconv("dilations = [2, 2], strides = [2, 2]")),
    "ConvTranspose.output-shape": Case(deconv("pads = [1, 1, 1, 1]"), deconv("output_shape = [8, 8]")),
    "ConvTranspose.groups": Case(deconv("group = 2", w=(4, 2, 3, 3)), deconv("group = 2", X3, (4, 2, 3))),
    "ConvTranspose.output-padding": Case(deconv("output_padding = [0, 0]"), deconv("output_padding = [0, 0, 0]", X5, (4, 4, 2, 2, 2))),
    "GlobalAveragePool.window-side": Case(on_plane("GlobalAveragePool", 255, 2), on_plane("GlobalAveragePool", 256, 2)),
    "GlobalAveragePool.window-area": Case(on_plane("GlobalAveragePool", 96, 128), on_plane("GlobalAveragePool", 97, 128)),
    "GlobalMaxPool.window-width": Case(on_plane("GlobalMaxPool", 256, 255), on_plane("GlobalMaxPool", 2, 256)),
    "GlobalMaxPool.window-area": Case(on_plane("GlobalMaxPool", 47104, 128), on_plane("GlobalMaxPool", 47105, 128), fixable=None),
    "MaxPool.ipu100-area": Case(pool("MaxPool", (19, 19), (20, 20)), pool("MaxPool", (21, 21), (22, 22)), IPU100),
    "GlobalMaxPool.ipu100-area": Case(on_plane("GlobalMaxPool", 255, 255), on_plane("GlobalMaxPool", 256, 255), IPU100),
    "MaxPool.ceil-mode": Case(pool("MaxPool", (2, 2), (8, 8), ", strides = [2, 2], ceil_mode = 1"), pool("MaxPool", (2, 2), (7, 7), ", strides = [2, 2], ceil_mode = 1")),
    "MaxPool.dilations": Case(pool("MaxPool", (2, 2), (8, 8), ", dilations = [1, 1]"), pool("MaxPool", (2, 2), (8, 8), ", dilations = [2, 2]")),
    "AveragePool.count-include-pad": Case(pool("AveragePool", (3, 3), (8, 8), ", pads = [0, 1, 1, 1]"), pool("AveragePool", (3, 3), (8, 8), ", pads = [1, 0, 1, 1]")),
    "MatMul.rank": Case(matmul([1, 2, 3, 4], [4, 2]), matmul([2, 2, 2, 3, 4], [2, 2, 2, 4, 2])),
    "MatMul.vector": Case(matmul([1, 4], [4, 2]), matmul([4], [4, 2])),
    "MatMul.channel-tiles": Case(with_weight("MatMul", [1, 8192], [8192, 16368]), with_weight("MatMul", [1, 8192], [8192, 16384]), fixable=False),
    "MatMul.old-batch": Case(matmul([1, 3, 4], [4, 2]), matmul([2, 3, 4], [4, 2]), OLD),
    "MatMul.old-constant": Case(on_x("y = MatMul (a, x)", x="float[4, 2] x", a=(3, 4)), on_x("y = MatMul (a, x)", x="float[4, 2] x", a=(1, 3, 4)), OLD),
    "Gemm.alpha": Case(gemm("alpha = 2.0", "ac"), gemm("alpha = 2.0", "ab")),
    "Gemm.beta": Case(gemm("beta = 2.0", "ab"), gemm("beta = 2.0", "ac")),
    "Einsum.two-operands": Case(einsum("ij,jk->ik"), einsum("ij,jk,kl->il", "x, x, x")),
    "Einsum.explicit-output": Case(einsum("ij,jk->ik"), einsum("ij,jk")),
    "Einsum.old": Case(einsum("ij,jk->ik"), einsum("ij,jk->ik"), OLD, options_within={}),
    "Add.broadcast-rank": Case(model(f"{X4}, float[4, 1, 1] z", "y = Add (x, z)"), model(f"{X4}, float[8, 8] z", "y = Add (x, z)")),
    "Sum.two-inputs": Case(on_x("y = Sum (x, x)"), on_x("y = Sum (x, x, x)")),
    "Div.integers": Case(on_x("y = Div (x, c)", c=2.0), on_x("y = Div (x, c)", x="int64[4] x", c=2), fixable=False),
    "Pow.constant-exponent": Case(on_x("e = Add (c, c) y = Pow (x, e)", c=1.0), on_x("y = Pow (x, x)"), fixable=False),
    "Pow.one-exponent": Case(power([2.0, 2.0]), power([2.0, 3.0]), fixable=None),
    "Pow.whole-exponent": Case(power(2.0), power(-2.0)),
    "Pow.old-exponent": Case(power(0.5), power(-0.5), OLD),
    "Clip.constant-bounds": Case(on_x("y = Clip (x, a, b)", a=0.0, b=6.0), on_x("y = Clip (x, a, b)", x=f"{X3}, float b", a=0.0)),
    "Clip.both-bounds": Case(on_x('y = Clip (x, a, "")', a=0.5), on_x("y = Clip (x, a)", a=0.5)),
    "Cast.to": Case(on_x("y = Cast <to = 11> (x)"), on_x("y = Cast <to = 2> (x)"), fixable=False),
    "Cast.truncation": Case(on_x("y = Cast <to = 6> (x)", x="int64[4] x"), on_x("y = Cast <to = 6> (x)"), fixable=False),
    "Elu.alpha": Case(on_x("y = Elu <alpha = 1.0> (x)"), on_x("y = Elu (x)")),
    "Relu.rank": Case(on_x("y = Relu (x)"), on_x("y = Relu (x)", x=X5)),
    "Resize.mode-written": Case(resize("nearest"), resize(None)),
    "Resize.mode": Case(resize("linear"), resize("cubic")),
    "Resize.rank": Case(resize("nearest", x=X3, scales=(1, 1, 2)), resize("nearest", x="float[4, 8] x", scales=(2, 2))),
    "Resize.nearest-coordinates": Case(resize("nearest"), resize("nearest", "half_pixel", "round_prefer_floor")),
    "Resize.linear-coordinates": Case(resize("linear", "half_pixel"), resize("linear", "tf_crop_and_resize"), fixable=False),
    "Resize.no-half-pixel": Case(resize("linear", "align_corners"), resize("linear", "half_pixel"), {"soc": "I7"}),
    "Resize.asymmetric-rounding": Case(resize("nearest", rounding="round_prefer_floor"), resize("nearest", rounding="ceil")),
    "Resize.align-corners-rounding": Case(resize("nearest", "align_corners", "round_prefer_floor"), resize("nearest", "align_corners")),
    "Resize.nearest-in-3d": Case(resize("nearest", x=X5, scales=(1, 1, 2, 2, 2)), resize("linear", x=X5, scales=(1, 1, 2, 2, 2))),
    "Resize.one-factor-in-3d": Case(resize("nearest", x=X5, scales=(1, 1, 3, 3, 3)), resize("nearest", x=X5, scales=(1, 1, 1, 2, 2))),
    "Resize.ipu100-upscale": Case(resize("linear"), resize("linear", scales=(1, 1, 0.5, 0.5)), IPU100),
    "Resize.ipu100-one-factor": Case(resize("linear"), resize("linear", scales=(1, 1, 2, 3)), IPU100),
    "Resize.ipu100-whole-factor": Case(resize("nearest", "half_pixel"), resize("nearest", scales=(1, 1, 1.5, 1.5)), IPU100),
    "Upsample.one-factor": Case(upsample(2.0, 2.0), upsample(2.0, 3.0)),
    "Pad.mode": Case(pad("reflect"), pad("edge")),
    "Pad.old-mode": Case(pad("constant"), pad("reflect"), OLD),
    "Pad.value": Case(on_x(f"y = Pad <pads = {PADS}, value = 0.0> (x)", 10), on_x(f"y = Pad <pads = {PADS}, value = 1.0> (x)", 10)),
    "Pad.constant-value": Case(on_x("y = Pad (x, p, v)", p=PADS, v=0.0), on_x("y = Pad (x, p, v)", p=PADS, v=1.0)),
    "Pad.constant-pads": Case(pad("constant"), model(f"{X4}, int64[8] p", "y = Pad (x, p)"), fixable=False),
    "Slice.constant-parameters": Case(on_x("e = Add (s, s) y = Slice (x, s, e, s)", s=[2]), model(f"{X4}, int64[1] e", "y = Slice (x, s, e, s)", s=[2]), fixable=False),
    "BatchNormalization.constant-parameters": Case(norm("BatchNormalization", X4, "sbmv"), norm("BatchNormalization", f"{X4}, float[4] s", "sbmv")),
    "Slice.ascending-axes": Case(slice_on([2, -1]), slice_on([-1, 2])),
    "Concat.inputs": Case(concat(1024), concat(1025)),
    "Concat.ipu100-inputs": Case(concat(256), concat(257), IPU100),
    "SpaceToDepth.blocksize": Case(on_x("y = SpaceToDepth <blocksize = 2> (x)"), on_x("y = SpaceToDepth <blocksize = 4> (x)")),
    "ScatterND.reduction": Case(scatter("none"), scatter("add"), fixable=False),
    "Transpose.perm": Case(on_x("y = Transpose <perm = [2, 1, 0]> (x)", x=X3), on_x("y = Transpose (x)", x=X3)),
    "Transpose.identity": Case(on_x("y = Transpose <perm = [0, 2, 1]> (x)", x=X3), on_x("a = Transpose <perm = [0, 1, 2]> (x) y = Relu (a)", x=X3), {"skip_simplify": 1}),
    "Gather.negative-indices": Case(on_x("y = Gather <axis = 2> (x, i)", i=-1), on_x("y = Gather <axis = 2> (x, i)", i=[-2, 3])),
    "Constant.value": Case(on_x("c = Constant <value = float {2}> () y = Mul (x, c)"), on_x("c = Constant <value_float = 2.0> () y = Mul (x, c)")),
    "Softmax.one-axis": Case(on_x("y = Softmax <axis = 3> (x)", 11), on_x("y = Softmax (x)", 11)),
    "Softmax.ipu100-length": Case(on_x("y = Softmax (x)", x="float[1, 16384] x"), on_x("y = Softmax (x)", x="float[1, 16385] x"), IPU100),
    "ReduceSum.axes-attribute": Case(on_x("y = ReduceSum <axes = [2]> (x)", 12), on_x("y = ReduceSum (x, a)", a=[2])),
    "ArgMax.select-last-index": Case(on_x("y = ArgMax <axis = 1, select_last_index = 0> (x)"), on_x("a = Relu (x) y = ArgMax <axis = 1, select_last_index = 1> (a)")),
    "InstanceNormalization.epsilon": Case(norm("InstanceNormalization", X4, "sb", "<epsilon = 1e-5>"), norm("InstanceNormalization", X4, "sb", "<epsilon = 1e-3>")),
    "GRU.constant-weights": Case(gru(), gru('x, w, r, "", "", h')),
    "GRU.input-slots": Case(gru(), gru("x, w, r, b")),
    "GRU.direction": Case(gru(attributes=', direction = "forward"'), gru(attributes=', direction = "reverse"')),
    "GRU.attributes": Case(gru(attributes=', activations = ["Sigmoid", "Tanh"]'), gru(attributes=", linear_before_reset = 1"), fixable=False),
}
# fmt: on


def broken_rows(made, options):
    problems = open_session(made, "ipu", options).problems()
    assert "invalid-model" not in {problem.rule for problem in problems}
    return [problem.key for problem in problems if problem.node and problem.key]


def test_every_row_has_a_case():
    rows = [(["*"], name) for name in tomllib.loads((TABLE / "model.toml").read_text())["every_op"]]
    for ops, entry in tomllib.loads((TABLE / "operators.toml").read_text())["ops"].items():
        rows += [(ops.split(), name) for name in entry.get("require", ())]
    assert [row for row in rows if not any(f"{op}.{row[1]}" in CASES for op in row[0])] == []


@pytest.mark.parametrize("name", CASES)
def test_either_side_of_the_limit(name):
    case = CASES[name]
    within = case.options if case.options_within is None else case.options_within
    assert broken_rows(case.within(), within) == []
    assert broken_rows(case.beyond(), case.options) == [name.partition(".")[2]]


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.fixable])
def test_fix_brings_it_within_the_limit(name):
    case = CASES[name]
    fixed = fix_and_verify(case.beyond(), "ipu", case.options)
    assert broken_rows(fixed.model, case.options) == []
