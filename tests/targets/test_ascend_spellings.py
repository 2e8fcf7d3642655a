"""Parameters that ATC's plug-ins read in only one spelling."""

import pytest

from helpers import build, check, fix_and_verify, needs_new_runtime

X = "float[1, 4, 8, 8] x"


@pytest.mark.parametrize("opset", [18, 20])
def test_a_reduction_with_axes_as_an_input_takes_the_model_to_opset_17(opset):
    model = build(X, "[mean] y = ReduceMean(x, axes)", opset, 9, axes=[2, 3])
    found = {f.node: (f.severity, f.rewrite) for f in check(model, "ascend").findings}
    assert found["mean"] == ("error", "convert-opset")
    fixed = fix_and_verify(model, "ascend")
    assert (fixed.ops, fixed.model.opset_import[0].version) == (["ReduceMean"], 17)


def test_without_one_a_model_stays_at_opset_18():
    model = build(X, "y = ReduceSum(x, axes)", 18, axes=[2, 3])
    assert check(model, "ascend").findings == []


@pytest.mark.parametrize("opset", [18, 20])
def test_where_the_model_needs_opset_18_the_reduction_is_rewritten(opset):
    body = "y = ReduceMean(x, axes) z = BitwiseXor(i, i)"
    model = build(f"{X}, int32[4] i => y, z", body, opset, 9, axes=[2, 3])
    fixed = fix_and_verify(model, "ascend")
    assert "ReduceMean" not in fixed.ops and fixed.model.opset_import[0].version == 18


@needs_new_runtime
@pytest.mark.parametrize(
    ("attributes", "image", "block", "blocks"),
    [
        ("", [4, 5], [2, 3], 9),
        ("<pads=[1, 1, 1, 1], strides=[1, 1], dilations=[1, 1]>", [4, 4], [2, 2], 25),
        ("<pads=[1, 0, 0, 2], strides=[2, 3], dilations=[2, 1]>", [7, 8], [2, 3], 9),
        ("<strides=[2]>", [8], [3], 3),
    ],
)
def test_col2im_becomes_a_transposed_convolution(attributes, image, block, blocks):
    taps = block[0] * (block[1] if block[1:] else 1)
    body = f"y = Col2Im{attributes}(x, image, block)"
    model = build(f"float[2, {3 * taps}, {blocks}] x", body, 18, image=image, block=block)
    assert "ConvTranspose" in fix_and_verify(model, "ascend").ops


def test_a_missing_hidden_size_is_written():
    model = build("float[3, 1, 4] x", "y = LSTM(x, w, r)", w=(1, 8, 4), r=(1, 8, 2))
    found = {f.check: f.rewrite for f in check(model, "ascend").findings}
    assert found["hidden-size"] == "write-defaults"
