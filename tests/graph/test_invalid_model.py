import onnx
import pytest

from helpers import build, check, cli, fix, fix_and_verify, random_inputs, run_model, save


def parse(body, signature="(float[2, 3] x) => (float[2, 3] y)", functions=""):
    header = '<ir_version: 8, opset_import: ["" : 17, "my" : 1]>'
    return onnx.parser.parse_model(f"{header} g {signature} {{ {body} }} {functions}")


def violations(model):
    return [(f.node, f.message) for f in check(model, "onnx").findings if f.rule == "invalid-model"]


@pytest.mark.parametrize(
    ("body", "node", "words"),
    [
        ("y = Relu (ghost)", "y", "'ghost' is defined nowhere"),
        ("y = Rellu (x)", "y", "did you mean 'Relu'"),
        ("y = Gelu (x)", "y", "opset 17 has no operator 'Gelu'"),
        ("y = other.Thing (x)", "y", "'other' is not imported"),
        ("y = Relu <alpha = 1.0> (x)", "y", "Unrecognized attribute: alpha"),
        ("y = Concat (x, x)", "y", "'axis' is missing"),
        ("y = Add (x)", "y", "input size 1"),
        ("i = Cast <to = 7> (x)  y = Add (x, i)", "y", "inconsistent type"),
        ("t = Transpose (x)  y = Add (x, t)", "y", "Incompatible dimensions"),
        ("s = Constant <value_ints = [7]> ()  r = Reshape (x, s)  y = Relu (x)", "r", "reshape"),
        ("[one] y = Relu (x)  [two] y = Abs (x)", "two", "assigned more than once"),
        ("a = Add (x, y)  y = Relu (a)", "a", "cycle"),
        ("y = Relu (a)  a = Abs (x)", "y", "comes before"),
        ("y = Transpose (x)", "y", "declared float32[2,3] but is float32[3,2]"),
        ("y = Cast <to = 7> (x)", "y", "declared float32[2,3] but is int64[2,3]"),
        ("a = Relu (x)", None, "output 'y' is defined nowhere"),
    ],
)
def test_each_violation_is_on_its_node(body, node, words):
    [(where, message)] = violations(parse(body))
    assert where == node
    assert words.lower() in message.lower()


def test_every_violation_is_listed_also_inside_bodies():
    model = parse(
        """a = Relu <bad = 1> (x)  b = Add (x)
           y = If (c) <then_branch = t () => (float[2, 3] p) { p = Relu (ghost) },
                       else_branch = e () => (float[2, 3] q) { q = Nope (x) }>""",
        "(float[2, 3] x, bool c) => (float[2, 3] y)",
    )
    assert sorted(node for node, _ in violations(model)) == ["a", "b", "p", "q"]


def test_a_custom_operator_is_no_violation():
    assert violations(parse("a = my.Thing (x)  y = Relu (a)")) == []


def test_a_function_that_calls_itself():
    function = '<domain: "my", opset_import: ["my" : 1]> F (p) => (q) { q = my.F (p) }'
    [(_, message)] = violations(parse("y = my.F (x)", functions=function))
    assert "calls itself" in message


def test_functions_that_multiply_are_refused_and_not_expanded(tmp_path):
    functions = "".join(
        f'<domain: "my", opset_import: ["my" : 1]> F{n} (p) => (q) '
        f"{{ r = my.F{n + 1} (p)  q = my.F{n + 1} (r) }}"
        for n in range(40)
    )
    outcome = cli("check", save(parse("y = my.F0 (x)", functions=functions), tmp_path / "m.onnx"))
    assert outcome.status == 2
    assert "functions expand to over" in outcome.err


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, "12 bytes, but holds 8"),
        ({"dims": [3], "raw_data": bytes(8000)}, "but holds 8,000"),
        ({"dims": [3], "float_data": [1, 2]}, "another number of values"),
        ({"dims": [2**40, 2**40], "raw_data": bytes(4)}, "but holds 4"),
        ({"dims": [2**62]}, "another number of values"),
        ({"dims": [-3]}, "negative dimension"),
    ],
)
def test_a_tensor_whose_dims_do_not_fit_its_bytes(fields, words):
    model = parse("y = Relu (x)")
    model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, **fields)
    [(_, message)] = violations(model)
    assert words in message


@pytest.mark.parametrize(
    "body",
    [
        "y = ConstantOfShape (big)",
        "e = Expand (x, big)  y = ReduceSum (e)",
        "c = ConstantOfShape (big)  y = ReduceSum (c)",
        "r = Range (zero, huge, one)  y = Cast <to = 1> (r)",
        "y = Tile (x, big)",
        'y = Pad <mode = "edge"> (x, pads)',
    ],
)
def test_astronomic_shapes_are_never_allocated(body):
    constants = """big = Constant <value_ints = [1000000000, 1000000000]> ()
        pads = Constant <value_ints = [0, 0, 0, 100000000000]> ()
        zero = Constant <value_int = 0> ()  one = Constant <value_int = 1> ()
        huge = Constant <value_int = 4000000000000000000> ()"""
    fixed = fix(parse(f"{constants} {body}", "(float[1, 1] x) => (float[] y)"), verify=False)
    assert fixed.model.ByteSize() < 100_000
    assert fixed.result.fix.skipped == []


def test_an_opset_newer_than_onnx_is_said_to_be_so():
    model = parse("y = Relu (x)")
    model.opset_import[0].version = 999
    [finding] = check(model, "onnx").findings
    assert (finding.rule, "newer than" in finding.message) == ("opset-version", True)


@pytest.mark.parametrize("body", ["y = Relu (a)  a = Abs (x)", "y = Transpose (x)"])
def test_order_and_stale_shapes_are_mended(body):
    fixed = fix(parse(body), "onnx")
    assert fixed.result.findings == []
    onnx.checker.check_model(fixed.model, full_check=True)


def test_a_graph_without_a_name_is_mended():
    model = parse("y = Relu (x)")
    model.graph.name = ""
    assert violations(model) == [(None, "a graph has no name")]
    assert fix_and_verify(model, "onnx").rewrites == {"mend-model"}


def test_an_stft_as_torch_exports_it_is_mended():
    body = "y = STFT <onesided = 1> (x, step, window)"
    model = build("float[1, 64] x => float[1, 13, 9, 2] y", body, step=4, window=(16,))
    assert violations(model) == [("y", "its signal has rank 2, and must have rank 3")]
    assert fix_and_verify(model, "onnx").ops == ["Unsqueeze", "STFT"]


def test_nothing_is_written_for_a_model_that_is_broken(tmp_path):
    path = save(parse("y = ReduceSum (ghost)"), tmp_path / "m.onnx")
    assert cli("fix", path, "-t", "tidl").status == 1
    assert cli("fix", path, "-t", "tidl", "-o", tmp_path / "out.onnx").status == 2
    assert list(tmp_path.iterdir()) == [path]


def test_a_model_from_before_opsets_gets_one_finding():
    model = build("float[1,1,8,8] x", "y = Conv<kernel_shape=[3,3]>(x, w)", w=(4, 1, 3, 3))
    model.ir_version = 1
    model.ClearField("opset_import")
    model.graph.node[0].attribute[0].ClearField("type")
    [finding] = check(model, "ascend").findings
    assert "IR version 1 is too old" in finding.message


def test_an_experimental_operator_is_not_taken_for_a_typo():
    model = build("float[1,3] x => float[1,3] y", "y = Affine<alpha=2.0, beta=1.0>(x)", 7, 3)
    [finding] = check(model, "onnx").findings
    assert "experimental" in finding.message and "onnxruntime still runs it" in finding.message
    assert run_model(model, random_inputs(model))


def test_a_breach_that_onnxruntime_tolerates_says_so():
    model = build("float[1,2] x => float[1,2] y", "y = Relu(a) a = Relu(x)")
    model.graph.name = ""
    found = check(model, "onnx").findings
    assert [f.fixable and "onnxruntime runs the model" in f.help for f in found] == [True, True]
    assert run_model(model, random_inputs(model))
