import numpy as np
import onnx
import pytest

from helpers import build, check, fix_and_verify

X = "float[2, 4, 6, 6] x"


@pytest.fixture
def only_opset(tmp_path):
    def table(opset):
        path = tmp_path / f"opset{opset}.toml"
        path.write_text(
            f"format = 1\n[rules.opset-version]\nat_least = {opset}\nat_most = {opset}\n"
        )
        return path

    return table


def opset_of(model):
    return next(entry.version for entry in model.opset_import if entry.domain == "")


def test_tidl_gets_an_opset_and_an_ir_version_that_it_loads():
    fixed = fix_and_verify(build(X, "y = Relu (x)", opset=22, ir=10)).model
    assert (opset_of(fixed), fixed.ir_version) == (18, 9)


@pytest.mark.parametrize("to", [9, 11, 13, 17, 19])
@pytest.mark.parametrize(
    "body",
    [
        "y = ReduceMean <keepdims = 0> (x, one)",
        "y = ReduceSum <noop_with_empty_axes = 1> (x)",
        "y = Softmax <axis = 1> (x)",
        "y = LogSoftmax (x)",
        "a, y = Split <axis = 1, num_outputs = 2> (x)",
        'y = Pad <mode = "edge"> (x, pair, "", one)',
        "y = Pad (x, pads, half)",
        'y = Clip (x, "", half)',
        "u = Unsqueeze (x, one)  y = Squeeze (u, one)",
        "y = Slice (x, one, three, one)",
        "y, i = TopK (x, three)",
        "y = AveragePool <kernel_shape = [2, 2], dilations = [1, 1]> (x)",
        "y = Reshape <allowzero = 1> (x, flat)",
        "y = Gelu (x)",
        "y = Mish (x)",
        "y = HardSwish (x)",
        "y = LayerNormalization (x, six, six)",
        "y = Cast <to = 6, saturate = 1> (x)",
        "y = Dropout (x, half)",
    ],
)
def test_lowering(body, to, only_opset):
    constants = {"one": [1], "three": [3], "pair": [1, 2], "pads": [0, 0, 1, 1] * 2, "half": 0.5}
    model = build(X, body, opset=22, ir=10, flat=[8, 36], six=(6,), **constants)
    assert opset_of(fix_and_verify(model, only_opset(to)).model) == to


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax (x)",
        "y = ReduceSum <axes = [1]> (x)",
        "y = Clip <min = 0.0> (x)",
        "y = Pad <pads = [0, 0, 1, 1, 0, 0, 1, 1], value = 1.0> (x)",
        "y = Slice <starts = [1], ends = [3], axes = [1]> (x)",
        "a, y = Split <axis = 1> (x)",
        "y, i = TopK <k = 2> (x)",
        "y = Upsample <scales = [1.0, 1.0, 2.0, 2.0]> (x)",
    ],
)
def test_raising(body, only_opset):
    assert opset_of(fix_and_verify(build(X, body, opset=7), only_opset(18)).model) == 18


def test_grid_samples_mode_is_renamed():
    model = build(f"{X}, float[2, 3, 3, 2] grid", "y = GridSample (x, grid)", opset=20)
    [node] = fix_and_verify(model).model.graph.node
    assert onnx.helper.get_node_attr_value(node, "mode") == b"bilinear"


def test_one_node_without_an_older_form_keeps_the_whole_model_as_it_is(only_opset):
    model = build(
        f"{X}, int64[1] axes => float[a, b, c, d] y", "r = Mish (x)  y = ReduceMax (r, axes)", 18
    )
    [finding] = check(model, only_opset(17)).findings
    assert not finding.fixable
    assert "ReduceMax 'y' has no form at opset 17" in finding.obstacle
    feeds = {"x": np.ones((2, 4, 6, 6), "f"), "axes": np.array([1])}
    assert fix_and_verify(model, only_opset(17), clean=False, feeds=feeds).model == model


def test_a_type_that_came_later_keeps_the_ir_version():
    model = build("float[4] x", "q = Cast <to = 22> (x)  y = Cast <to = 1> (q)", opset=21, ir=10)
    [finding] = [f for f in check(model).findings if f.rule == "ir-version"]
    assert "int4, which came later" in finding.obstacle
