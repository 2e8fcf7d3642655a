"""Logic, triangles and recurrent layers, for a target with few operators."""

import numpy as np
import pytest

from helpers import assert_declined, build, fix_and_verify

X = "float[2, 3, 4] x"
LSTM = {"w": (1, 8, 4), "r": (1, 8, 2)}


@pytest.mark.parametrize(
    ("signature", "body"),
    [
        ("int64[40] a, int64[40] b", "y = LessOrEqual (a, b)"),
        ("bool[9, 4] a, bool[4] b", "y = Or (a, b)"),
        ("bool[9, 4] a, bool[4] b", "y = Xor (a, b)"),
    ],
)
def test_logic(signature, body):
    fix_and_verify(build(signature, body, 13), "ipu")


def test_sign_keeps_zero_and_nan():
    feeds = {"x": np.array([-3, 0, np.nan, np.inf, 1e-30], np.float32)}
    fix_and_verify(build("float[5] x", "y = Sign (x)", 13), "ipu", feeds=feeds)


@pytest.mark.parametrize("upper", [0, 1])
@pytest.mark.parametrize("diagonal", [-1, 0, 2])
def test_trilu(upper, diagonal):
    model = build(X, f"y = Trilu <upper = {upper}> (x, k)", 14, k=diagonal)
    assert fix_and_verify(model, "ipu").ops == ["Where"]


@pytest.mark.parametrize(
    "attributes", ["exclusive = 0", "exclusive = 1", "exclusive = 1, reverse = 1"]
)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_cumsum(attributes, axis):
    fix_and_verify(build(X, f"y = CumSum <{attributes}> (x, a)", 13, a=axis), "ipu")


@pytest.mark.parametrize("attributes", ["", "reverse = 1", "exclusive = 1, reverse = 1"])
@pytest.mark.parametrize("signature", ["int64[2, 5] x", "float[1, 4096] x"])
def test_cumsum_without_a_matrix(signature, attributes):
    model = build(signature, f"y = CumSum <{attributes}> (x, a)".replace("<>", ""), 13, a=1)
    assert "cumsum-by-shifts" in fix_and_verify(model, "ipu").rewrites


def test_a_sum_becomes_a_mean():
    model = build(X, "y = ReduceSum <keepdims = 0> (x, a)", 13, a=[0, 2])
    assert fix_and_verify(model, "ipu").ops == ["ReduceMean", "Mul"]


def test_a_reverse_lstm_with_nothing_optional():
    body = '"", y, z = LSTM <hidden_size = 2, direction = "reverse"> (x, w, r)'
    fixed = fix_and_verify(build(f"{X} => y, z", body, 13, **LSTM), "ipu")
    assert fixed.ops == ["Gather", "LSTM"]


def test_sequences_of_several_lengths_are_not_reversed():
    body = 'y = LSTM <hidden_size = 2, direction = "reverse"> (x, w, r, b, n, h)'
    constants = LSTM | {"b": (1, 16), "h": (1, 3, 2), "n": np.array([1, 2, 2], np.int32)}
    assert_declined(build(X, body, 13, **constants), "differ in length", "ipu")


def test_a_cumsum_of_one_entry_is_no_product_with_one():
    model = build("float[1, 1, 7, 8] x", "y = CumSum <reverse = 1> (x, axis)", axis=0)
    assert "remove-no-op" in fix_and_verify(model, "qnn").rewrites
