"""Every way in which a model may be written, and the shapes that follow from it."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from onnxlint.errors import OnnxlintError
from onnxlint.files.payload import ByteRange

from helpers import (
    assert_same_results,
    build,
    check,
    findings,
    fix,
    fix_and_verify,
    open_session,
    random_inputs,
    save,
)

SUM_IN_FUNCTION = """
<ir_version: 8, opset_import: ["" : 13, "my" : 1]>
g (float[2, 3, 4] x) => (float[2, 1, 4] y) {
    a = my.Outer <slope = 0.5> (x)
    b = my.Outer <slope = 0.25> (x)
    y = Add (a, b)
}
<domain: "my", opset_import: ["" : 13, "my" : 1]>
Outer <slope> (p) => (q) { r = LeakyRelu <alpha: float = @slope> (p)  q = my.Total (r) }
<domain: "my", opset_import: ["" : 13]>
Total (p) => (q) { axes = Constant <value_ints = [1]> ()  q = ReduceSum (p, axes) }
"""
BRANCHES = """y = If (c) <
    then_branch = g1 () => (float[1, 3] t) { t = ReduceSum (x, axes) },
    else_branch = g2 () => (float[1, 3] t) { u = Relu (x)  t = ReduceSum (u, axes) }>"""


def shape_of(model, name, **settings):
    graph = open_session(model, "onnx", **settings).model.graph
    return next(v.shape for node in graph.walk() for v in node.outputs if v.name == name)


def bare(model):
    del model.graph.value_info[:]
    return model


@pytest.mark.parametrize("place", ["initializer", "constant", "external"])
def test_check_reads_no_large_weight(place, tmp_path, monkeypatch):
    # The kernel's fix would need the weights, and so would folding the Transpose.
    body = "t = Transpose <perm = [1, 0, 2, 3]> (w)  y = Conv (x, t)"
    model = build("float[1, 32, 9, 9] x", body, w=(32, 32, 4, 4))
    if place == "constant":
        node = onnx.helper.make_node("Constant", [], ["w"], value=model.graph.initializer.pop())
        model.graph.node.insert(0, node)
    path = save(model, tmp_path / "m.onnx", save_as_external_data=place == "external")
    lengths, read = [0], ByteRange.read
    monkeypatch.setattr(ByteRange, "read", lambda self: lengths.append(len(self)) or read(self))
    assert open_session(path).skeleton.proto.ByteSize() < 1000
    assert [f.fixable for f in check(path).findings if f.op_type == "Conv"] == [True]
    assert max(lengths) == 0


def test_shape_arithmetic_is_carried_through():
    model = build(
        "float[N, 3, H, W] x",
        """s = Shape (x)  h = Gather (s, two)  w = Gather (s, three)  area = Mul (h, w)
           steps = Range (zero, area, one)  u = Unsqueeze (area, front)
           shape = Concat <axis = 0> (rest, u)  r = Reshape (x, shape)
           f = Cast <to = 1> (steps)  y = Add (r, f)""",
        zero=0, one=1, two=2, three=3, front=[0], rest=[-1],
    )  # fmt: skip
    pinned = {"input_shapes": {"x": (2, 3, 4, 5)}}
    assert shape_of(model, "steps", **pinned) == (20,)
    assert shape_of(model, "y", **pinned) == (6, 20)
    assert fix_and_verify(model, **pinned).ops == ["Reshape", "Add"]


def test_static_axes_of_a_dynamic_tensor_are_known():
    body = """s = Shape (x)  n = Slice (s, a, b)  shape = Concat <axis = 0> (n, rest)
              y = Reshape (x, shape)"""
    model = bare(build("float[N, 12] x", body, a=[0], b=[1], rest=[3, 4]))
    assert shape_of(model, "y") == ("N", 3, 4)


def test_a_dynamic_input_is_one_finding():
    body = "a = Relu (x)  b = Conv (a, w)  c = GlobalAveragePool (b)  y = Sigmoid (c)"
    result = check(build("float[N, 3, H, W] x", body, w=(4, 3, 3, 3)))
    [finding] = result.findings
    assert (finding.rule, finding.node) == ("dynamic-shape", None)
    assert "--input-shape x=?x3x?x?" in finding.help
    assert result.partition.offloaded == 0


def test_a_shape_that_depends_on_values_is_blamed_on_its_node():
    body = "n = NonZero (x)  s = Shape (n)  z = ConstantOfShape (s)  y = Relu (z)"
    found = check(build("float[4] x", body)).findings
    assert [f.node for f in found if f.rule == "dynamic-shape"] == ["n"]


def test_a_declared_size_that_cannot_be_confirmed_is_never_built_in():
    body = "n = NonZero (x)  f = Cast <to = 1> (n)  y = ReduceMean <axes = [1]> (f)"
    model = build("float[4] x", body)
    for info in model.graph.value_info:
        info.type.tensor_type.shape.dim[1].dim_value = 4  # What a tracer happened to see.
    fixed = fix_and_verify(model, clean=False, feeds={"x": np.array([0, 1, 0, 1], "f")})
    assert "ReduceMean" in fixed.ops


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"images": (1, 3)}, "did you mean 'image'"),
        ({"image": (1, 4)}, r"float32\[N,3\], which \[1, 4\] does not fit"),
        ({"image": (1, 3, 3)}, "does not fit"),
        ({"image": (0, 3)}, "must be positive"),
    ],
)
def test_a_wrong_input_shape_is_an_error(shapes, message):
    with pytest.raises(OnnxlintError, match=message):
        check(build("float[N, 3] image", "y = Relu (image)"), input_shapes=shapes)


def test_functions_are_checked_inside_and_inlined():
    model = onnx.parser.parse_model(SUM_IN_FUNCTION)
    assert [f.node for f in check(model).findings if f.op_type == "ReduceSum"] == ["a/q/q", "b/q/q"]
    fixed = fix_and_verify(model)
    assert (len(fixed.model.functions), fixed.result.partition.subgraphs) == (0, 1)


def test_functions_stay_without_a_target():
    assert (
        len(fix_and_verify(onnx.parser.parse_model(SUM_IN_FUNCTION), "onnx").model.functions) == 2
    )


@pytest.mark.parametrize("taken", [True, False])
def test_both_branches_are_fixed(taken):
    model = build("float[2, 3] x, bool c", BRANCHES, axes=[0])
    feeds = {"x": np.arange(-3, 3, dtype="f").reshape(2, 3), "c": np.array(taken)}
    assert [f.op_type for f in fix_and_verify(model, clean=False, feeds=feeds).left] == ["If"]


@pytest.mark.parametrize("taken", [True, False])
def test_an_if_on_a_constant_is_replaced_by_its_branch(taken):
    fixed = fix_and_verify(build("float[2, 3] x", BRANCHES, axes=[0], c=np.array(taken)))
    assert ("If" in fixed.ops, "Relu" in fixed.ops) == (False, not taken)


def test_loop_and_scan_bodies():
    loop = """y = Loop (n, "", x) <body = b (int64 i, bool go, float[2, 3] s) => (bool on, float[2, 3] t) {
                  on = Identity (go)  m = ReduceSum (s, axes)  t = Add (s, m) }>"""  # noqa: E501
    scan = """y = Scan (x) <num_scan_inputs = 1, body = b (float[3] row) => (float[1] t) {
                  t = ReduceSum (row, axes) }>"""
    for body, shape in ((loop, (2, 3)), (scan, (2, 1))):
        model = build(f"float[2, 3] x => float{list(shape)} y", body, n=3, axes=[0])
        assert shape_of(model, "y") == shape
        assert "reduce-to-conv" in fix_and_verify(model, clean=False).rewrites


def test_nodes_with_the_same_name_are_told_apart():
    model = build("float[2, 3, 4] x", "a = ReduceSum (x, p)  y = ReduceSum (a, q)", p=[0], q=[1])
    runnable = onnx.ModelProto.FromString(model.SerializeToString())
    for node in model.graph.node:
        node.name = "sum"
    assert sorted(rule for _, rule in findings(model)) == [
        "duplicate-name",
        *["unsupported-op"] * 2,
    ]
    fixed = fix(model)
    names = [node.name for node in fixed.model.graph.node]
    assert (len(set(names)), fixed.left) == (len(names), [])
    assert_same_results(runnable, fixed.model, random_inputs(model))


def with_default(model, name):
    [tensor] = [tensor for tensor in model.graph.initializer if tensor.name == name]
    model.graph.input.append(
        onnx.helper.make_tensor_value_info(name, tensor.data_type, tensor.dims)
    )
    return model


def test_ir_3_lists_new_initializers_as_inputs():
    model = build("float[2, 3, 4] x", "a = Mul (x, w)  y = ReduceSum <axes = [0]> (a)", 9, w=(4,))
    with_default(model, "w").ir_version = 3
    fixed = fix_and_verify(model).model
    assert fixed.ir_version == 3
    assert {t.name for t in fixed.graph.initializer} | {"x"} == {i.name for i in fixed.graph.input}


def test_a_default_is_a_constant_only_where_the_target_freezes_it():
    model = with_default(build("float[4] x", "n = Neg (w)  y = Add (x, n)", w=(4,)), "w")
    assert open_session(model, "onnx").model.graph.inputs[1].data is None
    fixed = fix_and_verify(model)
    assert [info.name for info in fixed.model.graph.input] == ["x"]
    assert "freeze-defaults" in fixed.rewrites


def test_a_default_that_no_rewrite_reads_stays_an_input():
    model = build("float[2, 4] x", "a = Mul (x, w)  y = ReduceSum (a, axes)", w=(4,), axes=[0])
    fixed = fix_and_verify(with_default(model, "w"))
    assert [info.name for info in fixed.model.graph.input] == ["x", "w"]


def test_everything_around_the_graph_is_kept():
    model = build("float[2, 4] x", "[keep] a = Relu (x)  y = ReduceSum (a, axes)", axes=[0])
    model.doc_string, model.model_version, model.producer_name = "A detector.", 7, "me"
    model.metadata_props.add(key="names", value="{0: 'cat'}")
    model.graph.node[0].metadata_props.add(key="mine", value="kept")
    model.graph.input[0].type.denotation = "IMAGE"
    model.graph.initializer.append(numpy_helper.from_array(np.ones(2), "unused"))
    fixed = fix_and_verify(model).model
    for field in ("doc_string", "model_version", "producer_name", "metadata_props"):
        assert getattr(fixed, field) == getattr(model, field)
    assert fixed.graph.node[0] == model.graph.node[0]
    assert (fixed.graph.input, fixed.graph.output) == (model.graph.input, model.graph.output)
    assert "unused" in [tensor.name for tensor in fixed.graph.initializer]


def test_the_output_stores_every_shape():
    model = bare(build("float[2, 4] x", "a = Relu (x)  b = Abs (a)  y = Neg (b)"))
    assert [f.rule for f in check(model).findings] == ["missing-shapes"]
    stored = fix_and_verify(model).model.graph.value_info
    assert [[d.dim_value for d in i.type.tensor_type.shape.dim] for i in stored] == [[2, 4]] * 2


@pytest.mark.parametrize(
    ("trace", "location"),
    [
        (
            'File "/home/me/net.py", line 7, in forward\n    return self.head(x)\n'
            '  File "/home/me/head.py", line 42, in forward\n    x = pool(x)\n'
            '  File "/env/site-packages/torch/nn/modules/pooling.py", line 9, in forward\n    f(x)',
            "/home/me/head.py:42",
        ),
        (
            "/env/site-packages/torch/nn/functional.py(796): _max_pool2d\n"
            "C:\\me\\head.py(42): forward\nC:\\me\\net.py(7): forward\n",
            "C:\\me\\head.py:42",
        ),
        (
            'File "/env/site-packages/timm/resnet.py", line 3, in forward',
            "/env/site-packages/timm/resnet.py:3",
        ),
        ("Sums the cameras.", None),
    ],
)
@pytest.mark.parametrize("place", ["doc_string", "metadata"])
def test_the_users_own_line(trace, location, place):
    model = build("float[2, 4] x", "y = ReduceSum (x)")
    if place == "metadata":
        model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    else:
        model.graph.node[0].doc_string = trace
    assert [f.location for f in check(model).findings if f.node] == [location]
