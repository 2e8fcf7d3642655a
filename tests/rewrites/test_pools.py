import numpy as np
import pytest

from helpers import assert_declined, build, findings, fix_and_verify, needs_new_runtime

WINDOWS = [
    "kernel_shape = [5, 5], pads = [2, 2, 2, 2]",
    "kernel_shape = [5, 5], pads = [2, 2, 2, 2], strides = [2, 2]",
    "kernel_shape = [7, 7], pads = [3, 0, 1, 2], strides = [3, 2]",
    "kernel_shape = [13, 13], pads = [6, 6, 6, 6]",
    "kernel_shape = [2, 2]",
    "kernel_shape = [2, 2], pads = [0, 0, 1, 1]",
    "kernel_shape = [4, 4], strides = [4, 4]",
    "kernel_shape = [6, 4], strides = [6, 4]",
    "kernel_shape = [5, 5], strides = [5, 5]",
    "kernel_shape = [3, 3], strides = [3, 3], ceil_mode = 1",
    "kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1",
    "kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1",
    "kernel_shape = [4, 3], strides = [3, 1], pads = [3, 1, 1, 2], ceil_mode = 1",
    "kernel_shape = [1, 1], strides = [7, 4]",
    "kernel_shape = [3, 3], dilations = [2, 3], pads = [2, 1, 1, 2]",
    'kernel_shape = [4, 4], auto_pad = "SAME_LOWER"',
    "kernel_shape = [14, 16]",
    "kernel_shape = [17, 17], strides = [9, 9], pads = [2, 0, 1, 3]",
    "kernel_shape = [15, 15], strides = [9, 9], pads = [2, 0, 1, 3]",
]


def pool(op, attributes, shape=(1, 3, 14, 16)):
    return build(f"float{list(shape)} x", f"y = {op} <{attributes}> (x)", opset=19)


@pytest.mark.parametrize("window", WINDOWS)
def test_any_max_pool(window):
    # Below zero everywhere, so that padding with zeros would show.
    feeds = {"x": -np.random.default_rng(0).uniform(1, 2, (1, 3, 14, 16)).astype("f")}
    fix_and_verify(pool("MaxPool", window), feeds=feeds, share=0)


@pytest.mark.slow
@pytest.mark.parametrize("include", [0, 1])
@pytest.mark.parametrize("window", WINDOWS)
def test_any_average_pool(window, include):
    fix_and_verify(pool("AveragePool", f"{window}, count_include_pad = {include}"))


@pytest.mark.parametrize("stride", [1, 2])
def test_a_large_max_pool_keeps_its_stride(stride):
    model = pool("MaxPool", f"{WINDOWS[0]}, strides = [{stride}, {stride}]")
    assert findings(model) == [("y", "window")]
    nodes = fix_and_verify(model).model.graph.node
    windows = [{a.name: list(a.ints) for a in node.attribute} for node in nodes]
    assert [w["kernel_shape"] for w in windows] == [[3, 3], [3, 3]]
    assert [w["strides"] for w in windows] == [[1, 1], [stride, stride]]


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_one_dimension(op):
    fix_and_verify(pool(op, "kernel_shape = [4], strides = [2], pads = [1, 1]", (2, 3, 17)))


def test_a_padded_pool_as_large_as_its_plane_is_not_left_to_pool_globally():
    model = pool("AveragePool", "kernel_shape = [3, 3], pads = [1, 1, 1, 1]", (1, 2, 3, 3))
    assert "AveragePool" not in fix_and_verify(model).ops


@needs_new_runtime
@pytest.mark.parametrize("opset", [17, 19])
@pytest.mark.parametrize("target", ["tidl", "ascend", "ipu"])
def test_a_window_far_larger_than_its_plane_is_a_global_pool(target, opset):
    window = "kernel_shape = [1280, 1280], strides = [1280, 1280], ceil_mode = 1"
    body = f"y = AveragePool <{window}, count_include_pad = 1> (x)"
    fixed = fix_and_verify(build("float[1, 16, 7, 7] x", body, opset=opset), target)
    assert fixed.ops == ["GlobalAveragePool"]


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool"])
@pytest.mark.parametrize("plane", [(40, 40), (37, 41), (1, 1031), (2050,), (6, 6, 6)])
def test_global_pools(op, plane):
    fix_and_verify(build(f"float{[2, 3, *plane]} x", f"y = {op} (x)"))


def test_a_large_global_average_needs_no_weights():
    fixed = fix_and_verify(build("float[1, 8, 160, 160] x", "y = GlobalAveragePool (x)"))
    assert fixed.ops == ["Reshape", "GlobalAveragePool"] * 2


def test_a_divisor_on_which_runtimes_disagree_is_declined():
    window = "kernel_shape = [5, 5], strides = [4, 4], dilations = [2, 2], ceil_mode = 1"
    assert_declined(pool("AveragePool", f"{window}, count_include_pad = 1"), "runtimes disagree")


def test_indices_in_use_are_declined():
    body = "y, i = MaxPool <kernel_shape = [5, 5]> (x)"
    assert_declined(build("float[1, 2, 9, 9] x => y, i", body), "'i' is in use")
