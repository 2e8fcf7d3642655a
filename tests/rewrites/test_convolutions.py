import pytest

from onnxlint.graph.cost import macs

from helpers import assert_declined, build, findings, fix_and_verify, open_session


def conv(kernel, attributes="", shape=(1, 4, 19, 22), filters=6, group=1, opset=17):
    weight = (filters, shape[1] // group, *kernel)
    body = f"y = Conv <group = {group}{', ' if attributes else ''}{attributes}> (x, w, b)"
    return build(f"float{list(shape)} x", body, opset, w=weight, b=(filters,))


@pytest.mark.slow
@pytest.mark.parametrize("depthwise", [False, True])
@pytest.mark.parametrize(
    ("kernel", "attributes", "rewrite"),
    [
        ((3, 3), "strides = [2, 1], pads = [1, 1, 1, 1]", "split-conv-stride"),
        ((5, 5), "strides = [4, 2], pads = [2, 2, 2, 2]", "split-conv-stride"),
        ((3, 3), "strides = [1, 5]", "split-conv-stride"),
        ((3, 3), "strides = [2, 2], dilations = [2, 2]", None),
        ((4, 4), "", "pad-kernel"),
        ((4, 4), "strides = [2, 2], pads = [1, 1, 1, 1]", "pad-kernel"),
        ((6, 6), "strides = [2, 2], pads = [2, 2, 2, 2]", "pad-kernel"),
        ((4, 4), 'auto_pad = "SAME_LOWER"', None),
        ((4, 4), 'auto_pad = "SAME_UPPER", strides = [2, 2]', None),
        ((3, 5), "dilations = [2, 3]", "pad-kernel"),
        ((1, 2), "dilations = [4, 2]", "pad-kernel"),
        ((7, 7), "strides = [4, 4], pads = [3, 3, 3, 3]", None),
        ((9, 9), "pads = [4, 4, 4, 4]", "tile-kernel"),
        ((1, 21), "pads = [0, 10, 0, 10]", "tile-kernel"),
        ((13, 9), "strides = [2, 2], pads = [6, 4, 6, 4]", None),
        ((3, 3), "pads = [2, 1, 0, 0]", "pad-before-conv"),
        ((3, 3), "pads = [24, 24, 24, 24], dilations = [24, 24]", "pad-before-conv"),
    ],
)
def test_any_window(kernel, attributes, rewrite, depthwise):
    model = conv(kernel, attributes, filters=4, group=4 if depthwise else 1)
    assert findings(model)
    assert rewrite in (None, *fix_and_verify(model).rewrites)


def test_unequal_strides_keep_the_nodes_name():
    model = conv((3, 3), "strides = [2, 1]")
    model.graph.node[0].name = "stem"
    fixed = fix_and_verify(model)
    assert [(n.op_type, n.name) for n in fixed.model.graph.node] == [
        ("Conv", "stem"),
        ("MaxPool", "stem/MaxPool"),
    ]


@pytest.mark.parametrize("kernel", [(1, 1), (3, 1), (1, 5), (2, 2)])
def test_small_depthwise_kernels_grow(kernel):
    assert fix_and_verify(conv(kernel, filters=4, group=4)).ops == ["Conv"]


def test_a_long_stride_is_folded_into_channels():
    fixed = fix_and_verify(conv((9, 9), "strides = [3, 3], pads = [4, 4, 4, 4]"))
    assert "conv-on-blocks" in fixed.rewrites


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [(3, "pads = [1, 1]"), (3, "strides = [2]"), (4, "dilations = [2]"), (16, "strides = [8]")],
)
@pytest.mark.parametrize("group", [1, 2, 4])
def test_one_dimension(kernel, attributes, group):
    fixed = fix_and_verify(conv((kernel,), attributes, (2, 4, 40), 4, group))
    assert "lift-to-2d" in fixed.rewrites


@pytest.mark.parametrize("opset", [9, 17])
@pytest.mark.parametrize(
    ("kernel", "attributes", "group"),
    [
        ((3, 3), "strides = [2, 2], pads = [1, 1, 1, 1], output_padding = [1, 1]", 1),
        ((4, 4), "strides = [2, 2], pads = [1, 1, 1, 1]", 4),
        ((2, 2), "strides = [2, 2]", 2),
        ((5, 5), "strides = [3, 3], pads = [2, 1, 0, 2]", 1),
        ((3, 3), "strides = [1, 1]", 1),
        ((2, 3), "strides = [4, 2], dilations = [1, 2]", 2),
        ((8, 8), "strides = [4, 4], pads = [2, 2, 2, 2]", 1),
        ((3, 3), 'strides = [2, 2], auto_pad = "SAME_UPPER"', 1),
        ((16,), "strides = [8], pads = [4, 4]", 1),
    ],
)
def test_any_transposed_convolution(kernel, attributes, group, opset):
    shape = [1, 4, 5, 6][: 2 + len(kernel)]
    body = f"y = ConvTranspose <group = {group}, {attributes}> (x, w, b)"
    model = build(f"float{shape} x", body, opset, w=(4, 8 // group, *kernel), b=(8,))
    assert "deconv-to-conv" in fix_and_verify(model).rewrites


def test_a_transposed_convolution_only_gets_its_defaults_written():
    model = build(
        "float[1, 4, 5, 6] x", "y = ConvTranspose <strides = [2, 2]> (x, w)", w=(4, 4, 2, 2)
    )
    assert fix_and_verify(model).ops == ["ConvTranspose"]


def test_computed_weights_are_declined():
    model = build("float[1, 2, 9, 9] x, float[2, 2, 4, 4] w", "y = Conv (x, w)")
    assert_declined(model, "the weights are not constant")


@pytest.mark.parametrize("target", ["tidl@9.2", "tidl", "tidl@11.2"])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (9, 1), (10, 5)])
def test_a_sequence_is_lifted_and_not_turned(kernel, stride, target):
    model = build("float[1,4,80] x", f"y = Conv<strides=[{stride}]>(x, w)", w=(4, 4, kernel))
    rewrites = fix_and_verify(model, target).rewrites
    assert "lift-to-2d" in rewrites
    assert "window-along-height" not in rewrites


@pytest.mark.parametrize(
    ("target", "kernel", "stride", "pad"),
    [
        ("tidl", 7, 4, 3),
        ("tidl", 5, 4, 2),
        ("tidl", 3, 4, 1),
        ("tidl", 1, 4, 0),
        ("ipu", 8, 8, 0),
        ("ipu", 14, 14, 0),
    ],
)
def test_a_long_stride_does_not_double_the_arithmetic(target, kernel, stride, pad):
    body = f"y = Conv<strides=[{stride},{stride}], pads={[pad] * 4}>(x, w)"
    model = build("float[1,4,57,56] x", body, w=(4, 4, kernel, kernel))
    fixed = fix_and_verify(model, target).model
    before, after = (sum(map(macs, open_session(m, target).model.graph)) for m in (model, fixed))
    assert after < 2 * before


@pytest.mark.parametrize(
    ("attributes", "weight"),
    [
        ("strides = [16]", (6, 4, 32)),
        ("strides = [5], pads = [3, 7]", (6, 4, 11)),
        ("strides = [8], pads = [0, 9], group = 2", (6, 2, 8)),
        ('strides = [6], auto_pad = "SAME_LOWER"', (6, 4, 13)),
    ],
)
def test_a_long_stride_moves_into_the_channels(attributes, weight):
    model = build("float[2, 4, 101] x", f"y = Conv <{attributes}> (x, w, b)", w=weight, b=(6,))
    assert "conv-on-frames" in fix_and_verify(model, prefer=["conv-on-frames"]).rewrites


@pytest.mark.parametrize("attributes", ["strides = [4]", "strides = [2], dilations = [2]"])
def test_frames_are_not_cut_where_samples_are_skipped(attributes):
    model = build("float[1, 4, 40] x", f"y = Conv <{attributes}> (x, w)", w=(6, 4, 3))
    assert "conv-on-frames" not in fix_and_verify(model, prefer=["conv-on-frames"]).rewrites
