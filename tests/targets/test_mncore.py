"""MN-Core: no operator is judged, and each help is the SDK's own remedy."""

import onnx
import pytest

from onnxlint.files import reader

from helpers import SAMPLES, build, check, cli, fix_and_verify

X = "float[32, 8] x"
BRANCH = """
    y = If (c) <then_branch = t () => (float[32, 8] p) { p = Relu (x) },
                else_branch = e () => (float[32, 8] q) { q = Neg (x) }>
"""
LOOP = """
    y = Loop (n, go, x) <body = b (int64 i, bool again, float[32, 8] v) => (bool on, float[32, 8] w)
        {{ w = Tanh (v) {} }}>
"""


def found(model, **settings):
    return [(f.rule, f.severity) for f in check(model, "mncore", **settings).findings]


def test_no_operator_is_judged_and_the_report_says_so(tmp_path):
    model = build("float[4, 2, 2, 2, 3, 3] x", "a = Mish (x) b = Round (a) y = Trilu (b)", 20)
    onnx.save(model, tmp_path / "m.onnx")
    outcome = cli("check", tmp_path / "m.onnx", "-t", "mncore", "--fail-on", "advice")
    assert outcome.status == 0
    assert "no operator is judged" in " ".join(outcome.out.split())


def test_tile_on_a_dynamic_shape():
    path = SAMPLES / "dynamic_tile.onnx"
    shape, tile = check(path, "mncore").findings
    assert (shape.rule, shape.severity, shape.evidence) == ("dynamic-shape", "error", "reported")
    assert (tile.node, tile.severity) == ("/repeat", "warning")
    assert "MNCORE_USE_LEGACY_ONNX_EXPORTER=0" in tile.help
    assert found(path, input_shapes={"features": (32, 16)}) == []


def test_a_shape_that_depends_on_values():
    [finding] = check(build(X, "a = NonZero (x) y = Neg (a)"), "mncore").findings
    assert (finding.rule, finding.node, finding.severity) == ("dynamic-shape", "a", "warning")


def test_size(monkeypatch):
    model = build(X, "y = MatMul (x, w)", w=(8, 512))
    assert found(model) == []
    monkeypatch.setattr(reader, "PROTOBUF_LIMIT", 10_000)
    [finding] = check(model, "mncore").findings
    assert (finding.rule, finding.severity) == ("model-too-large", "error")
    assert "MNCORE_USE_EXTERNAL_DATA_FORMAT=1" in finding.help


def test_doc_strings():
    model = build(X, "y = Relu (x)")
    model.graph.node[0].doc_string = "net.py(7): forward"
    [finding] = check(model, "mncore").findings
    assert "strip_doc_string" in finding.help
    assert fix_and_verify(model, "mncore").model.graph.node[0].doc_string == ""


@pytest.mark.parametrize(("rows", "is_over"), [(1 << 29, False), ((1 << 29) + 1, True)])
def test_weights_beyond_one_board(rows, is_over):
    model = build("int64[4] i", "y = Gather (w, i)", w=(2, 8))
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.dims[0], weight.data_location = rows, onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="weights.bin")
    assert (("device-memory", "warning") in found(model)) == is_over


@pytest.mark.parametrize(
    ("body", "is_flagged"),
    [
        ("m = ReduceMax <keepdims = 0> (x) c = Greater (m, zero)" + BRANCH, True),
        ("m = Size (x) c = Greater (m, n)" + BRANCH, False),
        (LOOP.format("m = ReduceMax <keepdims = 0> (w) on = Greater (m, zero)"), True),
        (LOOP.format("on = Identity (again)"), False),
    ],
)
def test_what_the_hardware_lacks(body, is_flagged):
    model = build(X, "go = Less (zero, one) " + body, zero=0.0, one=1.0, n=3)
    assert (("risky-operator", "warning") in found(model)) == is_flagged


@pytest.mark.parametrize(
    ("dtype", "expected"), [("float", []), ("double", [("slow-operator", "advice")])]
)
def test_float64_products(dtype, expected):
    assert found(build(f"{dtype}[4, 4] x", "y = MatMul (x, x)")) == expected


def test_a_test_for_nan():
    assert found(build(X, "y = IsNaN (x)")) == [("risky-operator", "advice")]
