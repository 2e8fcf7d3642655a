"""Each row of the Ascend table, on either side of its limit."""
# ruff: noqa: E501

from dataclasses import dataclass

import numpy as np
import pytest

from onnxlint.session import Session
from onnxlint.settings import CheckSettings
from onnxlint.tables.target import load_table, load_target

from helpers import build, check, fix_and_verify

TABLE = load_table("ascend")
X, LINE, CUBE = "float[1,2,6,7] x", "float[1,2,9] x", "float[1,2,4,5,4] x"
NINE = "2,2,2,2,2,2,2,2,2"
CHIPS = dict(
    zip(("310", "310B", "310P", "910", "910B"), TABLE.options["soc"].choices, strict=False)
)


@dataclass
class Case:
    """`$` in the model's text is `bad` beyond the limit, and `good` within it."""

    row: str
    signature: str
    body: str
    bad: object
    good: object
    constants: dict
    opset: int
    fixable: bool

    def model(self, filling):
        def fill(text):
            for index, part in enumerate(str(filling).split("|")):
                text = text.replace(f"${index}", part)
            return text.replace("$", str(filling))

        constants = {
            name: given[filling != self.bad] if isinstance(given, Either) else given
            for name, given in self.constants.items()
        }
        return build(fill(self.signature), fill(self.body), self.opset, **constants)


class Either(list):
    """A constant for the bad model, and one for the good."""


CASES = []


def case(row, signature, body, bad="", good=" ", opset=17, fix=True, **constants):
    CASES.append(Case(row, signature, body, bad, good, constants, opset, fix))


def ones(*shape):
    return np.ones(shape, np.float32)


# fmt: off
case("*.reduction-rank", "float[$] x", "y = ReduceSum(x, a)", NINE, NINE[2:], a=[1, 3, 5, 7])
case("*.rank", "float[$] x", "y = Relu(x)", NINE, NINE[2:])
case("*.empty", X, "e = Slice(x, s, t, a) y = Concat<axis=1>(x, e)", s=[1], t=Either([[1], [2]]), a=[1])
for op in ("ArgMax", "ArgMin"):
    case(f"{op}.last-index", X, f"y = {op}<axis=2, select_last_index=$>(x)", 1, 0)
for op in ("AveragePool", "MaxPool", "LpPool"):
    case(f"{op}.spatial-axes", "float[1,1,$] x", f"y = {op}<kernel_shape=[$]>(x)", "2,2,2,2", "2,2,2", fix=False)
for op in ("AveragePool", "MaxPool"):
    case(f"{op}.same-lower", X, f'y = {op}<kernel_shape=[$], auto_pad="SAME_LOWER">(x)', "2,2", "3,3")
    case(f"{op}.stride", "float[1,1,1,200] x", f"y = {op}<kernel_shape=[1,2], strides=[1,$]>(x)", 64, 63, fix=op == "MaxPool")
    case(f"{op}.width", "float[1,1,2,$] x", f"y = {op}<kernel_shape=[1,2]>(x)", 4097, 4096)
case("AveragePool.kernel", "float[1,1,1,300] x", "y = AveragePool<kernel_shape=[1,$]>(x)", 256, 255, fix=False)
case("AveragePool.cells", "float[1,1,36,36] x", "y = AveragePool<kernel_shape=[$], strides=[$]>(x)", "18,18", "16,16")
case("AveragePool.prime-batch", "float[$,1,2] x", "y = AveragePool<kernel_shape=[2]>(x)", 65537, 65536, fix=False)
case("AveragePool.ceil-mode", X, 'y = AveragePool<kernel_shape=[3,3], ceil_mode=1, auto_pad="$">(x)', "VALID", "NOTSET")
case("AveragePool.empty-window", X, "y = AveragePool<kernel_shape=[2,2], pads=[$,0,0,0]>(x)", 2, 1, fix=False)
case("BatchNormalization.training", X, "$0 = BatchNormalization<training_mode=$1>(x, s, b, m, v)", "y, p, q|1", "y|0", s=(2,), b=(2,), m=(2,), v=ones(2))
case("Clip.bounds", X, "c = Clip(x$) y = Relu(c)", "", ", low", low=0.0)
case("Clip.old-float64", "$[3] x", "y = Clip<min=0.0>(x)", "double", "float", opset=10, fix=False)
case("Col2Im.pads", "float[1,4,$0] x", "y = Col2Im$1(x, image, block)", "12|<pads=[1,0,0,1]>", "6|", opset=18, image=[3, 4], block=[2, 2])
for name in ("strides", "dilations"):
    case(f"Col2Im.{name}", "float[1,2,3] x", f"y = Col2Im<{name}=[$]>(x, image, block)", "1", "1,1", opset=18, image=Either([[4], [1, 4]]), block=Either([[2], [1, 2]]))
case("Concat.empty-input", "float[2] x", "y = Concat<axis=0>(x, c, x)", c=Either([ones(0), ones(1)]))
case("Concat.nested", X, "c = Concat<axis=$>(x, x) y = Concat<axis=1>(c, c)", -3, 2)
case("Constant.value", "float[2] x", "c = Constant<$>() y = Add(x, c)", "value_floats=[1.0,2.0]", "value=float[2]{1,2}")
for op in ("Conv", "ConvTranspose"):
    case(f"{op}.spatial-axes", "float[1,1,$] x", f"y = {op}<kernel_shape=[$]>(x, w)", "2,2,2,2", "2,2,2", fix=False, w=Either([(1, 1, 2, 2, 2, 2), (1, 1, 2, 2, 2)]))
case("Conv.attributes", X, "y = Conv$(x, w)", "", "<dilations=[1,1]>", w=(2, 2, 3, 3))
case("Conv.same-3d", CUBE, 'y = Conv<strides=[1,1,1], auto_pad="$">(x, w)', "SAME_UPPER", "VALID", w=(2, 2, 2, 2, 2))
case("Conv.height", "float[1,1,$,1] x", "y = Conv<strides=[1,1]>(x, w)", 100001, 100000, fix=False, w=(1, 1, 1, 1))
case("Conv.width", "float[1,1,$] x", "y = Conv<pads=[1,2], strides=[2]>(x, w)", 4097, 4096, w=(2, 1, 3))
case("Conv.kernel", "float[1,1,1,300] x", "y = Conv<strides=[1,1]>(x, w)", w=Either([(1, 1, 1, 256), (1, 1, 1, 255)]))
case("Conv.stride", "float[1,1,200,200] x", "y = Conv<strides=[$,$]>(x, w)", 64, 63, w=(1, 1, 3, 3))
case("Conv.pads", X, "y = Conv<pads=[$,0,0,0]>(x, w)", 256, 255, w=(2, 2, 1, 1))
case("Conv.dilation", "float[1,1,1,300] x", "y = Conv<dilations=[1,$]>(x, w)", 256, 255, fix=False, w=(1, 1, 1, 2))
case("Conv.size", "float[$,1,1024,1024] x", "y = Conv<strides=[1,1]>(x, w)", 2048, 2047, fix=False, w=(1, 1, 1, 1))
case("Conv.dynamic-kernel", "float[N,1,600] x", "y = Conv<strides=[1]>(x, w)", fix=False, w=Either([(1, 1, 512), (1, 1, 511)]))
case("ConvTranspose.kernel-shape", X, "y = ConvTranspose$(x, w)", "", "<kernel_shape=[2,2]>", w=(2, 2, 2, 2))
case("ConvTranspose.auto-pad-3d", CUBE, 'y = ConvTranspose<kernel_shape=[2,2,2], auto_pad="$">(x, w)', "VALID", "NOTSET", w=(2, 2, 2, 2, 2))
case("DepthToSpace.blocksize", "float[1,4,2,2] x", "d = DepthToSpace<blocksize=$>(x) y = Relu(d)", 1, 2)
case("Einsum.inputs", "float[3,3] x", 'y = Einsum<equation="$0">(x, x$1)', "ab,bc,cd->ad|, x", "ab,bc->ac|")
case("Einsum.diagonal", "float[3,3] x", 'y = Einsum<equation="$->a">(x)', "aa", "ab", fix=False)
case("Einsum.product-type", "$[3,3] x", 'y = Einsum<equation="ab,bc">(x, x)', "int32", "float")
case("Einsum.dynamic", "float[N,3,3] x", 'y = Einsum<equation="ijk,kl->$">(x, w)', "lji", "ijl", fix=False, w=(3, 3))
case("Expand.shape", "float[1] x, int64[1] s", "y = Expand(x, $)", "s", "c", fix=False, c=[3])
case("EyeLike.diagonal", "float[3,4] x", "e = EyeLike<k=$>(x) y = Add(x, e)", 1, 0)
case("GatherND.batch-dims", "float[2,3,4] x", "y = GatherND<batch_dims=$>(x, i)", 1, 0, i=[[[1], [0]], [[-1], [1]]])
case("Gemm.alpha", "float[2,3] x", "y = Gemm<alpha=0.5>(x, w$)", "", ", c", w=(3, 4), c=(4,))
case("GlobalMaxPool.rank", "$", "y = GlobalMaxPool(x)", CUBE, X)
GRID = X + ", float[1,3,3,2] g"
case("GridSample.rank", "$", 'y = GridSample<mode="nearest", padding_mode="zeros">(x, g)', CUBE + ", float[1,3,3,3,3] g", GRID, opset=20, fix=False)
case("GridSample.mode", GRID, 'y = GridSample<padding_mode="zeros"$>(x, g)', "", ', mode="bilinear"')
case("GridSample.padding-mode", GRID, 'y = GridSample<mode="nearest"$>(x, g)', "", ', padding_mode="zeros"')
case("GridSample.bicubic", GRID, 'y = GridSample<mode="$", padding_mode="zeros">(x, g)', "bicubic", "bilinear", fix=False)
for op, gates, usual in (("GRU", 3, '"Sigmoid"'), ("LSTM", 4, '"Sigmoid","Tanh"')):
    weights = {"w": (1, gates * 2, 3), "r": (1, gates * 2, 2)}
    text = f"y = {op}<hidden_size=2$>(x, w, r)"
    case(f"{op}.activations", "float[4,2,3] x", text, f', activations=[{usual},"Relu"]', f', activations=[{usual},"Tanh"]', **weights)
    case(f"{op}.clip", "float[4,2,3] x", text, ", clip=0.5", "", **weights)
    case(f"{op}.layout", "float[4,2,3] x", text, ", layout=1", ", layout=0", fix=False, **weights)  # onnxruntime lacks it.
case("LSTM.input-forget", "float[4,2,3] x", text, ", input_forget=1", "", **weights)
for op in ("Hardmax", "LogSoftmax"):
    case(f"{op}.flattening", X, f"y = {op}<axis=$>(x)", 2, 3, opset=12)
for sign in ("negative", "positive"):
    case(f"IsInf.{sign}", X, f"d = Div(x, zero) y = IsInf<detect_{sign}=$>(d)", 0, 1, zero=0.0)
case("LpPool.ceil-mode", X, "y = LpPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=$>(x)", 1, 0, opset=18)
case("LpPool.dilation", X, "y = LpPool<kernel_shape=[2,2], p=3, dilations=[1,$]>(x)", 2, 1, opset=18)
case("LpPool.same-lower", X, 'y = LpPool<kernel_shape=[2,2], p=1, auto_pad="SAME_$">(x)', "LOWER", "UPPER")
case("LRN.size", X, "y = LRN<size=$>(x)", 0, 1, fix=False)
case("LRN.even-size", X, "y = LRN<size=$>(x)", 2, 3, fix=False)  # onnxruntime lacks it.
case("MatMul.rank", "float[$] x", "y = MatMul(x, x)", NINE[4:], NINE[6:])
case("MaxPool.indices", X, "y$ = MaxPool<kernel_shape=[2,2]>(x)", ", i", "")
case("MaxPool.storage-order", X, "y = MaxPool<kernel_shape=[2,2], storage_order=$>(x)", 1, 0)
case("MaxPool.dilation", LINE, "y = MaxPool<kernel_shape=[2], dilations=[$]>(x)", 2, 1)
case("MaxPool.cells", "float[1,1,20,20] x", "y = MaxPool<kernel_shape=[$]>(x)", "16,16", "15,17")
case("MaxPool.large-ceil-mode", "float[1,1,21,21] x", "y = MaxPool<kernel_shape=[$,$], strides=[2,2], ceil_mode=1>(x)", 16, 15)
case("MaxPool.large-same", "float[1,1,20,20] x", 'y = MaxPool<kernel_shape=[$,$], auto_pad="SAME_UPPER">(x)', 17, 15)
case("Mod.sign", "int32[40] x", "a = $(x) y = Mod(a, d)", "Neg", "Abs", d=np.int32(4))
NMS = "float[1,9,4] b, float[1,1,$0] s, int64[1] n, float[1] t"
for row, bad in (("dynamic-scores", "N|c"), ("constant-count", "9|n"), ("constant-iou", "9|c, t"), ("constant-score", "9|c, f, t"), ("boxes", "9|many")):
    case(f"NonMaxSuppression.{row}", NMS, "y = NonMaxSuppression(b, s, $1)", bad, "9|c, f, f", fix=False, c=[700], many=[701], f=[0.5])
case("OneHot.axis", "int64[2,3] x", "y = OneHot<axis=$>(x, d, v)", -2, -1, d=5, v=[0.0, 1.0])
case("OneHot.values", "int64[2,3] x", "y = OneHot(x, d, v)", d=5, v=Either([[-3, 4], [0, 1]]))
case("Pad.axes", "float[2,3] x", 'y = Pad(x, p, "", a)', opset=18, p=[1, 0, 2, 1], a=Either([[1, 0], [0, -1]]))
case("PRelu.slope", X, "y = PRelu(x, s)", s=Either([(7,), (2, 1, 1)]))
case("ReduceMin.axes", X, "y = ReduceMin$(x)", "", "<axes=[0,1,2,3]>")
case("Reshape.computed-shape", X, "s = Shape(x) y = Reshape(x, $)", "s", "c", c=[-1])
TWICE = [1.0, 1.0, 2.0, 2.0]
LINEAR, CUBIC = 'y = Resize<mode="linear"$>', 'y = Resize<mode="cubic"$>(x, "", s)'
case("Resize.old-mode", X, 'y = Resize<mode="$">(x, s)', "cubic", "linear", opset=10, fix=False, s=TWICE)
case("Resize.axes", X, LINEAR + '(x, "", s)', ", axes=[3,2]", "", opset=18, s=Either([[2.0, 1.5], TWICE]))
case("Resize.antialias", X, LINEAR + '(x, "", s)', ", antialias=1", "", opset=18, s=[1.0, 1.0, 0.5, 0.6])
case("Resize.aspect-ratio", X, LINEAR + '(x, "", "", s)', ', axes=[2,3], keep_aspect_ratio_policy="not_larger"', ", axes=[2,3]", opset=18, s=[12, 30])
case("Resize.cubic-coefficient", X, CUBIC, ", cubic_coeff_a=-0.5", "", s=TWICE)
case("Resize.exclude-outside", X, CUBIC, ", exclude_outside=1", "", s=TWICE)
case("Resize.cubic", X, 'y = Resize<mode="$">(x, "", s)', "cubic", "linear", s=TWICE)
case("Resize.extrapolation", X, LINEAR.replace("$", ', coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=$') + "(x, r, s)", 1.0, 0.0, fix=False, s=TWICE, r=[0.0] * 4 + [1.0] * 4)
case("Resize.nearest-rank", "$", 'y = Resize(x, "", s)', LINE, X, s=Either([[1.0, 1.0, 1.7], TWICE]))
case("Resize.nearest-axes", X, 'y = Resize(x, "", s)', s=Either([[1.0, 2.0, 1.0, 1.0], TWICE]))
for row, mode, bad, good in (("half-pixel", "half_pixel", "floor", "round_prefer_floor"), ("corners", "align_corners", "floor", "round_prefer_ceil"), ("asymmetric", "asymmetric", "ceil", "round_prefer_floor")):
    case(f"Resize.nearest-{row}", X, f'y = Resize<coordinate_transformation_mode="{mode}", nearest_mode="$">(x, "", s)', bad, good, s=TWICE)
case("Resize.constant-scales", X + ", float[4] v", 'y = Resize<mode="linear">(x, "", $)', "v", "s", fix=False, s=TWICE)
case("Resize.constant-sizes", X + ", int64[4] v", 'y = Resize<mode="linear">(x, "", "", $)', "v", "s", fix=False, s=[1, 2, 9, 9])
case("Resize.rank-5", CUBE, LINEAR + '(x, "", s)', "", ', coordinate_transformation_mode="align_corners"', s=[1.0, *TWICE])
case("RoiAlign.mode", X + ", float[1,4] r", 'y = RoiAlign<mode="$">(x, r, i)', "max", "avg", fix=False, i=[0])
case("ScatterElements.reduction", "float[2,4] x, float[2,2] u", 'y = ScatterElements<axis=1, reduction="$">(x, i, u)', "add", "none", i=[[0, -1], [0, 2]])
case("ScatterND.reduction", "float[3,4] x, float[2,4] u", 'y = ScatterND<reduction="$">(x, i, u)', "mul", "none", i=[[2], [0]])
case("Selu.alpha", X, "y = Selu<alpha=$>(x)", 1.6733, 1.67326)
case("Selu.gamma", X, "y = Selu<gamma=$>(x)", 1.05068, 1.0507)
case("Shape.range", X, "y = Shape<end=$>(x)", -1, 4)
case("Slice.nested", X, "c = Slice(x, s, e, a) y = Slice(c, s, e, $)", "b", "a", s=[1], e=[5], a=[2], b=[-1])
case("Split.uneven", X + " => y, z", "y, z = Split<axis=$, num_outputs=2>(x)", 3, 2, opset=18)
case("Split.empty-part", X + " => y, z", "y, e, z = Split<axis=2>(x, s)", s=Either([[2, 0, 4], [2, 1, 3]]))
case("TopK.indices", X, "v, i = TopK(x, k) f = Flatten(i) y = $", "Add(f, k)", "Gather(w, f)", k=[2], w=(7,))
case("Transpose.perm", X, "y = Transpose$(x)", "", "<perm=[3,2,1,0]>")
case("Unique.axis", X, "y = Unique$(x)", "<axis=1>", "", fix=False)
case("Unique.indices", X, "$ = Unique(x)", "u, y", "y, i", fix=False)
case("Upsample.mode", X, 'y = Upsample<mode="$">(x, s)', "cubic", "linear", opset=9, fix=False, s=TWICE)
case("If.decided", "float[2] x, bool v", "y = If($) <then_branch = t () => (float[2] a) { a = Relu(x) }, else_branch = e () => (float[2] b) { b = Neg(x) }>", "c", "v", c=np.bool_(True))

# The kernel tables: a node that is put to each type in turn.
UNARY = "Abs ArgMax ArgMin Ceil Clip Cos Det Erf Exp Floor IsInf IsNaN Log LogSoftmax Multinomial Neg NonZero Reciprocal ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu Round Sigmoid Sign Sin Softmax Sqrt Tanh Unique"
UNARY += " Acos Acosh Asin Asinh Atan Atanh Cosh Sinh Tan Elu Selu LeakyRelu HardSigmoid HardSwish Mish Softplus Softsign ThresholdedRelu ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare"
BINARY = "PRelu Add Div Equal Gemm Greater GreaterOrEqual Less LessOrEqual LayerNormalization MatMul Max Mean Min Mul Pow Sub Sum"
CALLS = {op: f"y = {op}(m)" for op in UNARY.split()} | {op: f"y = {op}(m, m)" for op in BINARY.split()} | {
    "AveragePool": "y = AveragePool<kernel_shape=[1,1]>(x)", "MaxPool": "y = MaxPool<kernel_shape=[1,1]>(x)",
    "GlobalAveragePool": "y = GlobalAveragePool(x)", "GlobalMaxPool": "y = GlobalMaxPool(x)",
    "BatchNormalization": "y = BatchNormalization(x, v, v, v, v)",
    "Conv": "y = Conv<strides=[1,1,1]>(c, c)", "InstanceNormalization": "y = InstanceNormalization(x, v, v)",
    "RoiAlign": "y = RoiAlign(x, r, one)", "CumSum": "y = CumSum(m, zero)", "Mod": "y = Mod<fmod=1>(m, m)",
    "TopK": "y, i = TopK(m, one)", "Tile": "y = Tile(v, one)", "Expand": "y = Expand(v, one)",
    "Where": "y = Where(yes, m, m)", "ScatterElements": "y = ScatterElements(v, pair, v)",
    "GatherElements": "y = GatherElements(v, pair)", "GridSample": "y = GridSample(x, x)",
    "ReverseSequence": "y = ReverseSequence(m, pair)", "BitShift": 'y = BitShift<direction="LEFT">(u, u)',
}
# fmt: on


def typed(op, dtype):
    signature = "$[2,2] m, $[2] v, $[2,2,2,2] x, $[2,2,2,2,2] c, $[1,4] r, uint8[2] u"
    constants = {"one": [1], "zero": 0, "pair": [1, 1], "yes": np.bool_(True)}
    opset = 18 if op == "Mish" else 17
    return build(signature.replace("$", dtype), CALLS[op], opset, **constants)


# The row, the type that it is about, its operators, and the chips that have a kernel all the same.
KERNELS = [
    (
        "float64",
        "double",
        " ".join(op for op, o in TABLE.ops.items() if "float64" in o.require),
        "",
    ),
    ("int64", "int64", "Sub Equal Less LessOrEqual Greater Max Min Clip", "310B 310P 910 910B"),
    ("int64", "int64", "Where Tile ReduceProd", "310B 310P 910 910B"),
    ("int64", "int64", "ReduceSum ReduceMax ReduceMin", "310B 310P 910B"),
    ("int64", "int64", "ArgMax ArgMin", "910 910B"),
    ("int64", "int64", "Abs Neg", "910B"),
    ("int64", "int64", "Pow Mod CumSum Expand ReduceMean TopK ScatterElements", ""),
    ("integers", "int32", "NonZero", ""),
    ("float32-origin", "float", "MaxPool Conv", "910B"),
    ("float32-kept", "float", "MaxPool Conv", "910B"),
    ("float32-origin", "float", "GridSample", "310 310P 910 910B"),
    ("float32-kept", "float", "GridSample", "310 310P 910 910B"),
    ("ai-core", "float", "Det Multinomial BitShift Unique", ""),
    ("ai-core", "float", "GatherElements", "310B 310P 910 910B"),
    ("ai-core", "float", "ScatterElements", "310B 910 910B"),
    ("ai-core", "float", "NonZero", "310P 910 910B"),
    ("ai-core", "float", "GridSample", "310B 310P 910B"),
    ("ai-core", "float", "IsNaN", "310B 910B"),
    ("ai-core", "float", "IsInf", "310P 910B"),
    ("ai-core", "float", "ReverseSequence", "310P"),
]
MODES = {
    "float32-origin": {"precision_mode_v2": "origin"},
    "float32-kept": {"precision_mode": "must_keep_origin_dtype"},
}
# These need more than a model's text, and are in test_ascend.py.
TESTED_ELSEWHERE = {"If.external-data", "Upsample.scales"}


@pytest.fixture(scope="module")
def broken():
    targets = {}

    def rows(model, op, **options):
        """The rows that a model's nodes of one operator break."""
        key = tuple(options.items())
        if key not in targets:
            targets[key] = load_target("ascend", options)
        found = Session(model.SerializeToString(), targets[key], CheckSettings()).problems()
        return {p.key for p in found if p.node and op in (p.node.op, "*")}

    return rows


def test_every_row_has_a_case():
    rows = {f"{op}.{name}" for op, entry in TABLE.ops.items() for name in entry.require}
    rows |= {f"*.{name}" for name in TABLE.every_op}
    covered = {f"{op}.{row}" for row, _, ops, _ in KERNELS for op in ops.split()}
    assert rows == {case.row for case in CASES} | covered | TESTED_ELSEWHERE


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.row)
def test_row_divides_at_its_limit(case, broken):
    op, row = case.row.split(".")
    assert row in broken(case.model(case.bad), op)
    good = case.model(case.good)
    assert row not in broken(good, op)
    assert "invalid-model" not in {finding.rule for finding in check(good, "ascend").findings}


@pytest.mark.parametrize("case", [c for c in CASES if c.fixable], ids=lambda case: case.row)
def test_fix_brings_the_node_within_the_limit(case):
    fixed = fix_and_verify(case.model(case.bad), "ascend")
    assert case.row.split(".")[1] not in {finding.check for finding in fixed.result.findings}


@pytest.mark.parametrize(("row", "dtype", "ops", "able"), KERNELS)
def test_kernel_gaps_follow_the_chip_and_the_type(row, dtype, ops, able, broken):
    for op in ops.split():
        model, mode = typed(op, dtype), MODES.get(row, {})
        fine = [chip for chip in CHIPS if row not in broken(model, op, soc=chip, **mode)]
        assert fine == able.split(), op
        assert (row in broken(model, op, **mode)) == (not able), op
        if row != "ai-core":
            assert row not in broken(typed(op, "float"), op, soc="310B"), op
