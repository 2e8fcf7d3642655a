import numpy as np
import pytest

from helpers import assert_declined, build, fix, fix_and_verify

X = "float[2, 4, 6, 5, 7] x"


def macs(fixed):
    return fixed.result.fix.cost.before.macs, fixed.result.fix.cost.after.macs


@pytest.mark.parametrize(
    ("attributes", "weight"),
    [
        ("pads = [1, 1, 1, 1, 1, 1]", (6, 4, 3, 3, 3)),
        ("strides = [2, 1, 1], pads = [2, 1, 1, 0, 1, 1], group = 2", (6, 2, 3, 3, 3)),
        ("dilations = [2, 1, 1], strides = [3, 1, 1], group = 4", (4, 1, 2, 3, 3)),
        ('auto_pad = "SAME_LOWER"', (3, 4, 2, 3, 3)),
        ("strides = [2, 1, 1]", (3, 4, 2, 3, 3)),
        ("strides = [2, 2, 2]", (3, 4, 1, 1, 1)),
        ("pads = [1, 0, 0, 1, 0, 0], group = 2", (4, 2, 3, 1, 1)),
    ],
)
def test_a_3d_conv_takes_one_2d_conv_and_no_more_arithmetic(attributes, weight):
    fixed = fix_and_verify(build(X, f"y = Conv <{attributes}> (x, w, b)", w=weight, b=weight[:1]))
    assert (fixed.ops.count("Conv"), "conv-3d-to-2d" in fixed.rewrites) == (1, True)
    assert len(set(macs(fixed))) == 1


def test_transposes_cancel_between_3d_convs():
    body = "a = Conv (x, w)  r = Relu (a)  y = Conv (r, w)"
    assert fix_and_verify(build(X, body, w=(4, 4, 2, 3, 3))).ops.count("Transpose") == 2


def test_a_conv_along_the_depth_moves_no_data():
    fixed = fix_and_verify(build(X, "y = Conv (x, w)", w=(4, 4, 3, 1, 1)))
    assert fixed.ops == ["Reshape", "Conv", "Reshape"]


@pytest.mark.parametrize(
    ("attributes", "weight", "filters"),
    [
        ("strides = [2, 2, 2]", (4, 3, 2, 2, 2), 3),
        ("strides = [2, 2, 2], pads = [1, 1, 1, 1, 1, 1], group = 2", (4, 3, 4, 4, 4), 6),
        ("strides = [3, 2, 2], output_padding = [2, 1, 0]", (4, 2, 2, 3, 3), 2),
        ("dilations = [2, 1, 1], pads = [3, 1, 1, 0, 1, 1]", (4, 2, 3, 3, 3), 2),
        ('strides = [2, 2, 2], auto_pad = "SAME_UPPER"', (4, 2, 3, 4, 4), 2),
    ],
)
def test_3d_deconvolutions(attributes, weight, filters):
    model = build(X, f"y = ConvTranspose <{attributes}> (x, w, b)", w=weight, b=(filters,))
    assert "deconv-3d-to-2d" in fix_and_verify(model).rewrites


@pytest.mark.parametrize(
    "pool",
    [
        "MaxPool <kernel_shape = [2, 2, 2], strides = [2, 2, 2]>",
        "MaxPool <kernel_shape = [1, 3, 3], strides = [1, 2, 2], pads = [0, 1, 1, 0, 1, 1]>",
        "AveragePool <kernel_shape = [2, 2, 2], strides = [2, 2, 2]>",
        "AveragePool <kernel_shape = [3, 3, 3], pads = [1, 1, 1, 1, 1, 1]>",
        "AveragePool <kernel_shape = [3, 1, 1], pads = [1, 0, 0, 1, 0, 0], count_include_pad = 1>",
        "AveragePool <kernel_shape = [3, 2, 2], strides = [2, 2, 2], ceil_mode = 1>",
    ],
)
def test_3d_pools(pool):
    assert "pool-3d-to-2d" in fix_and_verify(build(X, f"y = {pool} (x)")).rewrites


def test_what_stays_3d():
    pool = build(f"{X} => y, i", "y, i = MaxPool <kernel_shape = [2, 2, 2]> (x)")
    assert_declined(pool, "its output 'i' is in use")
    deep = build("float[1, 1, 200, 3, 3] x", "y = Conv (x, w)", w=(1, 1, 129, 3, 3))
    assert_declined(deep, "over 128 slices")


@pytest.mark.parametrize(
    ("attributes", "weight"),
    [
        ("pads = [64, 64], group = 4", (8, 2, 128)),
        ("pads = [15, 15], dilations = [3]", (4, 8, 11)),
        ('auto_pad = "SAME_UPPER", group = 8', (8, 1, 31)),
    ],
)
def test_a_long_1d_kernel_takes_one_conv_and_a_tenth_more_at_most(attributes, weight):
    body = f"y = Conv <{attributes}> (x, w, b)"
    fixed = fix_and_verify(build("float[2, 8, 49] x", body, w=weight, b=weight[:1]))
    before, after = macs(fixed)
    assert (fixed.ops.count("Conv"), "conv-on-shifts" in fixed.rewrites) == (1, True)
    assert after <= 1.1 * before


def test_a_short_strided_kernel_has_a_form_that_wastes_nothing():
    model = build("float[1, 8, 49] x", "y = Conv <strides = [2]> (x, w)", w=(4, 8, 3))
    assert len(set(macs(fix_and_verify(model, max_growth=0)))) == 1


def test_a_long_kernel_gains_no_zero_where_its_input_may_be_infinite():
    model = build("float[1, 2, 40] x", "a = Log (x)  y = Conv (a, w)", w=(2, 2, 11))
    x = np.arange(80, dtype=np.float32).reshape(1, 2, 40) % 37
    assert len(set(macs(fix_and_verify(model, feeds={"x": x})))) == 1


def test_a_deconvolution_that_would_multiply_infinity_by_zero_is_unsafe():
    body = "a = Log (x)  y = ConvTranspose <strides = [2, 2, 2]> (a, w)"
    trace = fix(build(X, body, w=(4, 2, 3, 2, 2)), verify=False, trace=True).result.fix.trace
    [outcome] = {tried.outcome for tried in trace if tried.rewrite == "deconv-3d-to-2d"}
    assert "--unsafe-fixes" in outcome


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_a_deconvolution_whose_size_runtimes_disagree_on_stays(axes):
    attributes = f'strides = {[3] * axes}, output_padding = {[2] * axes}, auto_pad = "SAME_LOWER"'
    body = f"y = ConvTranspose <{attributes}> (x, w)"
    assert_declined(build(f"float{[1, 2, *[4] * axes]} x", body, w=(2, 2, *[3] * axes)), "disagree")
