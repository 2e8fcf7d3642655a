"""The Ascend target's whole-model rules, options, releases and samples."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from onnxlint.tables.target import load_target

from fetch import MODELS, fetch
from helpers import SAMPLES, assert_declined, build, check, cli, findings, fix, fix_and_verify, save

X = "float[1,8,6,6] x"


def report(model, target="ascend", rule=None, **options):
    return [f for f in check(model, target, options).findings if rule in (None, f.rule)]


def verdicts(model, target="ascend", **options):
    return [(f.rule, f.severity) for f in report(model, target, **options)]


def sample(name):
    return onnx.load(SAMPLES / f"{name}.onnx")


def with_operator(op, opset=17, domain=""):
    model = build(f"{X} => float[1,8,6,6] y", "y = Relu(x)", opset)
    model.graph.node[0].op_type, model.graph.node[0].domain = op, domain
    if domain:
        model.opset_import.add(domain=domain, version=1)
    return model


@pytest.mark.parametrize(("opset", "result"), [(7, 8), (8, 8), (18, 18), (19, 17), (22, 17)])
def test_an_opset_out_of_range_is_one_finding(opset, result):
    model = build(X, "a = Relu(x) b = ReduceSum(a) y = Add(a, b)", opset)
    assert verdicts(model) == [("opset-version", "error")] * (opset != result)
    assert fix_and_verify(model, "ascend").model.opset_import[0].version == result


@pytest.mark.parametrize(
    ("opset", "rule"), [(17, None), (18, "unsupported-op"), (19, "opset-version")]
)
def test_support_follows_the_exact_opset(opset, rule):
    model = build(X, "y = ReduceL2(x)", opset)
    assert verdicts(model) == ([(rule, "error")] if rule else [])
    fix_and_verify(model, "ascend")


def test_a_missing_plug_in_is_an_error_only_where_it_was_seen_to_fail():
    model = build(X, "q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)", s=0.1)
    assert [(f.op_type, f.severity, f.evidence) for f in report(model)] == [
        ("DequantizeLinear", "error", "reported"),
        ("QuantizeLinear", "warning", "inferred"),
    ]
    assert verdicts(with_operator("Gelu", domain="com.microsoft")) == [("unsupported-op", "error")]


@pytest.mark.parametrize(
    ("op", "opset"), [("AscendQuant", 17), ("NPUFastGelu", 11), ("AdaptiveAvgPool2d", 16)]
)
def test_vendor_operators_are_known(op, opset):
    assert verdicts(with_operator(op, opset)) == []
    assert ("invalid-model", "error") in verdicts(with_operator(op, opset), "onnx")


def test_vendor_operators_have_opsets_too():
    assert verdicts(with_operator("AdaptiveAvgPool2d", 17)) == [("unsupported-op", "error")]


def test_a_user_can_allow_a_plug_in():
    assert "unsupported-op" in dict(verdicts(with_operator("MyOp")))
    assert verdicts(with_operator("MyOp"), custom_ops="Other,MyOp") == []
    model = with_operator("MyOp", domain="my.ops")
    model.graph.node[0].output[0] = "a"
    model.graph.node.add(op_type="Relu", input=["a"], output=["y"])
    assert verdicts(model, custom_ops="my.ops::*") == [("opset-imports", "error")]
    assert verdicts(model, "ascend@9.2", custom_ops="my.ops::*") == []


@pytest.mark.parametrize("domain", ["ai.onnx.ml", "ai.onnx", ""])
def test_a_second_import_is_dropped(domain):
    model = build(X, "y = Relu(x)")
    model.opset_import.add(domain=domain, version=3 if domain.endswith("ml") else 17)
    assert verdicts(model, "ascend@9.1") == [("opset-imports", "error")]
    assert verdicts(model, "ascend@9.2") == []
    imports = fix_and_verify(model, "ascend").model.opset_import
    assert [(entry.domain, entry.version) for entry in imports] == [("", 17)]


def test_releases_differ():
    scatter = build("float[4] x", 'y = ScatterElements<reduction="add">(x, i, x)', i=[0, 0, 1, 1])
    assert verdicts(scatter, "ascend@9.0.0") == [("silent-miscompile", "error")]
    assert verdicts(scatter, "ascend@9.1") == []
    norm = build(X, "y, m, v = BatchNormalization<training_mode=1>(x, s, s, s, s)", s=(8,))
    assert verdicts(norm, "ascend@9.1") == [("silent-miscompile", "error")]
    assert verdicts(norm, "ascend@9.2") == []
    assert verdicts(with_operator("ScatterND", 9)) == [("unsupported-op", "error")]
    assert verdicts(with_operator("ScatterND", 9), "ascend@9.0") == []
    assert check(norm, "ascend").release == "8.5"


def test_functions_are_inlined_and_their_import_goes():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17, "local" : 1]>
        g (float[3] x) => (float[3] y) { y = local.Twice(x) }
        <domain: "local", opset_import: ["" : 17]>
        Twice (a) => (b) { b = Add(a, a) }
    """)
    assert verdicts(model) == [("unsupported-op", "error")]
    fixed = fix_and_verify(model, "ascend")
    assert (fixed.ops, len(fixed.model.opset_import)) == (["Add"], 1)


@pytest.mark.parametrize(("names", "severity"), [("nn", "error"), ("xn", "warning")])
def test_node_names_must_be_free(names, severity):
    model = build(X, '["{}"] a = Relu(x) ["{}"] y = Neg(a)'.format(*names))
    assert verdicts(model) == [("duplicate-name", severity)]
    graph = fix(model, "ascend").model.graph
    assert len({graph.input[0].name, *(node.name for node in graph.node)}) == 3
    assert graph.input[0].name == "x"


def test_a_graph_needs_an_input():
    assert verdicts(build("", "y = RandomNormal<shape=[2]>()")) == [("model-interface", "error")]


def test_bfloat16_depends_on_the_chip():
    model = build("bfloat16[2] x", "a = Relu(x) y = Neg(a)")
    assert verdicts(model, soc="Ascend310P3") == [("unsupported-dtype", "error")]
    assert verdicts(model, soc="Ascend910B") == [("unsupported-dtype", "error")]
    assert verdicts(model, soc="Ascend910B1") == verdicts(model) == []


def test_a_type_that_the_parser_lacks():
    assert report(build("uint4[2] x", "y = Identity(x)", 21, 10), rule="unsupported-dtype")
    assert not report(build("int4[2] x", "y = Identity(x)", 21, 10), rule="unsupported-dtype")


def test_shape_arithmetic_that_folds_is_no_finding():
    model = build(X, "s = Shape(x) e = Expand(s, n) p = Pow(e, e) y = Cast<to=1>(p)", n=[4])
    assert findings(model, "ascend") == []
    model = build(X, "z = NonZero(x) s = Shape(z) y = Expand(s, n)", n=[2])
    assert findings(model, "ascend") == [("y", "int64")]


@pytest.mark.parametrize(
    ("signature", "soc", "present", "absent"),
    [
        ("N,8,6,6", "310P", ['="x:1,8,6,6;z:2"', '="x:-1,8,6,6;z:2" --dynamic_batch_size'], "dims"),
        ("1,8,H,W", "310B", ['="x:1,8,<H>,<W>;z:2"', "--dynamic_image_size"], "ranges"),
        ("N,8,H,6", "310", ['="x:-1,8,-1,6;z:2" --input_format=ND --dynamic_dims'], "ranges"),
    ],
)
def test_a_dynamic_input_gets_its_flags(signature, soc, present, absent):
    body = "c = Conv<strides=[1,1]>(x, w) y = Relu(c)"
    model = build(f"float[{signature}] x, float[2] z", body, w=(8, 8, 1, 1))
    [finding] = report(model, soc=soc)
    assert finding.rule == "dynamic-shape"
    assert all(f"--input_shape{text}" in finding.help for text in present if text[0] == "=")
    assert all(text in finding.help for text in present)
    assert absent not in finding.help


def test_profiles_are_not_offered_where_a_shape_depends_on_values():
    [finding] = report(build("float[N,3] x", "y = NonZero(x)"))
    assert "--input_shape" in finding.help
    assert "--dynamic_" not in finding.help


def test_a_name_cannot_break_out_of_the_flag():
    [finding] = report(build('float[N] "$(x)"', 'y = Relu("$(x)")'))
    assert "--input_shape='$(x):1'" in finding.help


def test_a_dynamic_model_is_still_fixed():
    model = build("float[N,8,H,W] x", "c = Conv(x, w) y = Transpose(c)", 20, w=(8, 8, 1, 1))
    feeds = {"x": np.random.default_rng(0).random((2, 8, 3, 4), np.float32)}
    fixed = fix_and_verify(model, "ascend", clean=False, feeds=feeds)
    assert [finding.rule for finding in fixed.left] == ["dynamic-shape"]


@pytest.mark.parametrize(("rounding", "differs"), [("floor", True), ("round_prefer_floor", False)])
def test_nearest_rounding_is_judged_on_a_dynamic_plane(rounding, differs):
    body = f'y = Resize<nearest_mode="{rounding}">(x, "", s)'
    model = build("float[1,8,H,W] x", body, s=[1.0, 1.0, 2.0, 2.0])
    assert len(report(model, rule="silent-miscompile")) == differs


def branches(then, otherwise):
    return build(
        "float[2] x, bool c => float[N] y",
        f"y = If(c) <then_branch = t () => (a) {{ a = {then} }},"
        f" else_branch = e () => (b) {{ b = {otherwise} }}>",
    )


def test_branches_must_agree():
    assert verdicts(branches("Relu(x)", "Neg(x)")) == []
    assert verdicts(branches("Relu(x)", "Cast<to=6>(x)")) == [("branch-mismatch", "error")]
    assert verdicts(branches("Relu(x)", "Cast<to=6>(x)"), "onnx") == [("invalid-model", "error")]
    assert ("branch-mismatch", "warning") in verdicts(sample("uneven_branches"))


def test_external_data_in_a_branch(tmp_path):
    model = branches("Add(x, w)", "Neg(x)")
    weight = numpy_helper.from_array(np.ones(2, np.float32), "w")
    model.graph.node[0].attribute[0].g.initializer.append(weight)
    assert verdicts(save(model, tmp_path / "a.onnx")) == []
    path = save(model, tmp_path / "b.onnx", save_as_external_data=True, size_threshold=0)
    assert verdicts(path) == [("external-data", "warning")]


def test_upsample_with_its_scales_as_an_attribute():
    model = build(X, "y = Upsample<scales=[1.0,1.0,2.0,2.0]>(x)", 8)
    assert findings(model, "ascend") == [("y", "scales")]
    assert "Upsample" not in fix_and_verify(model, "ascend").ops
    assert findings(build(X, "y = Upsample(x, s)", 9, s=[1.0, 1.0, 2.0, 2.0]), "ascend") == []


@pytest.mark.parametrize(
    ("body", "constant", "expected"),
    [
        ("y = Add(x, c)", 65505.0, "overflow"),
        ("y = Add(x, c)", 65504.0, None),
        ("y = Add(x, c)", [-np.inf, -1e9] * 3, "overflow"),
        ("y = Add(x, c)", -np.inf, None),
        ("y = Add(x, c)", 5e-8, "underflow"),
        ("y = Add(x, c)", 7e-8, None),
        ("y = Add(x, c)", 0.0, None),
        ("y = Add(x, c)", [1e-9, 1.0] * 3, None),
        ("y = Add(x, c)", [2049.0] * 6, "integers"),
        ("y = Add(x, c)", [4096.0] * 6, None),
        ('y = Clip(x, "", c)', 3e38, None),
        ("y = Clip(x, c)", 1e5, "overflow"),
        ("y = LayerNormalization<epsilon=1e-12>(x, c)", (6,), "underflow"),
        ("m = ConstantOfShape<value=float[1]{-1e9}>(c) y = Add(x, m)", [6], "overflow"),
        (
            "m = ConstantOfShape<value=float[1]{-1e9}>(c) y = Add(x, m)",
            [10**6, 1, 1, 1],
            "overflow",
        ),
        ("y = Exp(x)", 0.0, "exp"),
        ("m = ReduceMax(x) d = Sub(x, m) y = Exp(d)", 0.0, None),
        ('d = Clip(x, "", c) y = Exp(d)', 11.0, None),
        ("p = Pow(x, c) y = ReduceMean(p)", 2.0, "squares"),
        ("y = Mul(x, x)", 0.0, None),
        ("t = Tile(x, c) i = ArgMax<axis=3>(t) y = Cast<to=1>(i)", [1, 1, 1, 400], "integers"),
        ("t = Tile(x, c) i = ArgMax<axis=3>(t) y = Cast<to=1>(i)", [1, 1, 1, 300], None),
    ],
)
def test_float16_range(body, constant, expected):
    found = report(build(X, body, c=constant), rule="fp16-overflow")
    assert [finding.check for finding in found] == ([expected] if expected else [])
    for finding in found:
        assert finding.severity == ("warning" if expected.endswith("flow") else "advice")


def test_large_weights_are_read_only_when_asked():
    weight = np.zeros((6, 50_000), np.float32)
    weight[3, 777] = 1e6
    model = build(X, "y = MatMul(x, w)", w=weight)
    assert report(model, rule="fp16-overflow") == []
    assert len(report(model, rule="fp16-overflow", scan_weights=1)) == 1


@pytest.mark.parametrize("bias", ["", ", b"])
def test_huge_statistics_are_folded_into_the_conv(bias):
    weight = np.random.default_rng(0).normal(0, 3000, (8, 8, 1, 1)).astype(np.float32)
    constants = {"w": weight, "b": (8,), "v": [1e8] * 8}
    body = f"c = Conv<strides=[1,1]>(x, w{bias}) y = BatchNormalization(c, b, b, b, v)"
    assert fix_and_verify(build(X, body, **constants), "ascend").ops == ["Conv"]
    assert_declined(build(X + " => y, c", body, **constants), "cannot be changed", "ascend")


def test_float32_can_be_kept():
    def nodes(**options):
        return [f.node for f in report(sample("masked_scores"), rule="fp16-overflow", **options)]

    assert nodes() == ["/mask", "/norm"]
    assert nodes(keep_dtype="/mask") == ["/norm"]
    assert nodes(precision_mode_v2="origin") == nodes(precision_mode="must_keep_origin_dtype") == []


CONV = "Conv<strides=[1,1]>"
GATHERS = "a = Gather<axis=2>(x, i) b = Gather<axis=2>(x, j) y = Add(a, b)"
HINTS = {
    "small-channel": lambda bad: build(
        f"float[1,{5 - bad},6,6] x", f"y = {CONV}(x, w)", w=(8, 5 - bad, 1, 1)
    ),
    "blocks": lambda bad: build("float[4096,1024] x", "y = MatMul(x, w)", w=(1024, 8 - bad)),
    "chained-1d": lambda bad: build(
        "float[1,8,9] x",
        f"a = Conv<group=1,strides=[1]>(x, w) b = {'Relu' if bad else 'Softmax'}(a)"
        " y = Conv<strides=[1]>(b, w)",
        w=(8, 8, 1),
    ),
    "gathers": lambda bad: build(X, GATHERS, i=[0, 1, 2], j=[3, 4, 4 + bad]),
    "hardmax": lambda bad: build("float[3] x" if bad else "float16[3] x", "y = Hardmax(x)"),
    "gru-form": lambda bad: build(
        "float[2,1,3] x",
        f"y = {'GRU' if bad else 'LSTM'}<hidden_size=3>(x, w, w)",
        w=(1, 12 - 3 * bad, 3),
    ),
}


RULES = load_target("ascend").rules


@pytest.mark.parametrize("name", RULES["slow-operator"].cases | RULES["risky-operator"].cases)
def test_each_hint_divides_at_its_limit(name):
    assert [finding.check for finding in report(HINTS[name](True))] == [name]
    assert report(HINTS[name](False)) == []
    assert fix(HINTS[name](True), "ascend").rewrites == set()


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("rank_nine_sum", {"rank-limit"}),
        ("dropped_attributes", {"silent-miscompile"}),
        ("three_refinements", {"unsupported-op"}),
    ],
)
def test_samples_are_fixed(name, rules):
    assert {finding.rule for finding in report(sample(name))} == rules
    fix_and_verify(sample(name), "ascend")


def test_only_reshapes_see_the_high_rank():
    before = [(f.op_type, f.severity) for f in report(sample("rank_nine_sum"))]
    assert before == [("ReduceSum", "error"), ("Relu", "warning")]


def test_from_the_command_line(tmp_path):
    source, output = SAMPLES / "fresh_export.onnx", tmp_path / "fixed.onnx"
    outcome = cli("check", source, "-t", "ascend", "-O", "soc=Ascend310P3", "--format", "json")
    rules = {finding["rule"] for finding in outcome.json["results"][0]["findings"]}
    assert outcome.status == 1
    assert rules >= {"opset-version", "opset-imports", "duplicate-name", "op-constraint"}
    assert cli("fix", source, "-t", "ascend", "-o", output).status == 0
    assert cli("check", output, "-t", "ascend").status == 0


@pytest.mark.real
@pytest.mark.parametrize("name", ["yolov8n", "ppocr_det", "ppocr_cls"])
def test_real_models_end_clean(name):
    fixed = fix(fetch(name), "ascend", input_shapes=MODELS[name].input_shapes)
    assert fixed.left == []
    assert fixed.result.fix.skipped == []
