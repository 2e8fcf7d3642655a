"""In a QDQ model, a rewrite keeps every tensor's scale right, or declines."""

import numpy as np
import pytest

from helpers import assert_declined, build, fix_and_verify

OPTIONS = {"prequantized_model": 1}


def quantized(middle, **constants):
    body = f"""q = QuantizeLinear (x, s, z)  d = DequantizeLinear (q, s, z)  {middle}
               r = QuantizeLinear (m, t, z)  y = DequantizeLinear (r, t, z)"""
    return build("float[1, 2, 9, 9] x", body, s=0.03, t=0.11, z=np.uint8(120), **constants)


def convolution(attributes, kernel):
    weights = np.random.default_rng(0).integers(-50, 50, (2, 2, *kernel)).astype(np.int8)
    middle = f"w = DequantizeLinear <axis = 1> (stored, ws, wz)  m = Conv <{attributes}> (d, w)"
    return quantized(middle, stored=weights, ws=0.01, wz=np.int8(3))


def assert_all_quantized(model):
    readers = {}
    for node in model.graph.node:
        for name in node.input:
            readers.setdefault(name, set()).add(node.op_type)
    for node in model.graph.node:
        if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
            assert readers[node.output[0]] == {"QuantizeLinear"}, node.op_type


@pytest.mark.parametrize(
    "model",
    [
        quantized("m = MaxPool <kernel_shape = [5, 5], pads = [2, 2, 2, 2]> (d)"),
        quantized("m = Softmax <axis = 1> (d)"),
        quantized("m = ReduceMean <axes = [2, 3]> (d)"),
        quantized("m = ReduceMean <axes = [2, 3], keepdims = 0> (d)"),
        convolution("strides = [2, 1]", (3, 3)),
        convolution("strides = [1, 1]", (4, 4)),
    ],
)
def test_new_tensors_borrow_a_scale_across_nodes_that_only_select(model):
    assert_all_quantized(fix_and_verify(model, options=OPTIONS, share=0).model)


def test_a_padded_kernel_is_filled_with_its_zero_point():
    fixed = fix_and_verify(convolution("strides = [1, 1]", (4, 4)), options=OPTIONS).model
    [weight] = [tensor for tensor in fixed.graph.initializer if len(tensor.dims) == 4]
    assert (
        np.frombuffer(weight.raw_data, np.int8).reshape(2, 2, 5, 5)[..., 4].tolist()
        == [[[3] * 5] * 2] * 2
    )


def test_a_pattern_that_is_one_layer_needs_no_scales_inside():
    model = quantized("m = Gelu (d)", opset=20, ir=9)
    fixed = fix_and_verify(model, options=OPTIONS)
    assert fixed.ops[2:-2] == ["Div", "Erf", "Add", "Mul", "Mul"]
    assert fixed.result.partition.subgraphs == 1


def test_the_same_nodes_are_declined_where_they_are_no_pattern():
    model = quantized('m = Gelu <approximate = "tanh"> (d)', opset=20, ir=9)
    assert_declined(model, "would have no scale", options=OPTIONS)


def test_a_new_tensor_with_a_range_of_its_own_is_declined():
    assert_declined(quantized("m = Softplus (d)"), "would have no scale", options=OPTIONS)
