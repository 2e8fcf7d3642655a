"""The values in a node's constant inputs."""

from itertools import pairwise

import numpy as np
from onnx import TensorProto

from onnxlint.extend import Node, measure

from .tensors import Key

_INT32 = np.iinfo(np.int32)


@measure("all-zero", "whether {} is all zero")
def all_zero(node: Node, key: Key) -> bool | None:
    """Whether a constant input holds only zeros."""
    return not value.array().any() if (value := node.input(key)).is_constant else None


@measure("holds-zero-and-one", "whether {} is [0, 1]", shallow=True)
def holds_zero_and_one(node: Node, name: str) -> bool:
    """Whether a constant input is [0, 1]."""
    return bool(node.param(name) == (0, 1))


@measure("distinct-values", "the number of different values in input {}")
def distinct_values(node: Node, key: Key) -> int:
    """How many different values a constant input holds."""
    return len(np.unique(node.input(key).array()))


def _exponent(node: Node) -> float | None:
    value = node.inputs[1]
    is_single = value.is_readable and distinct_values(node, 1) == 1
    return float(value.array().flat[0]) if is_single else None


@measure("whole-exponent", "a whole exponent")
def whole_exponent(node: Node) -> float | None:
    """A Pow's one exponent, if it is a whole number."""
    found = _exponent(node)
    return found if found is not None and found.is_integer() else None


@measure("fractional-exponent", "a fractional exponent")
def fractional_exponent(node: Node) -> float | None:
    """A Pow's one exponent, if it is not a whole number."""
    found = _exponent(node)
    return found if found is not None and not found.is_integer() else None


@measure("lowest-index", "the lowest index")
def lowest_index(node: Node) -> int | None:
    """The lowest of a Gather's indices, if they are a small constant."""
    indices = node.inputs[1]
    return int(indices.array().min()) if indices.is_readable and indices.size else None


@measure("indices-are-a-run", "whether the indices are a run")
def indices_are_a_run(node: Node) -> bool:
    """Whether a Gather's indices are constant and rise in steps of 1."""
    indices = node.inputs[1]
    return indices.is_constant and all(b == a + 1 for a, b in pairwise(indices.array().ravel()))


@measure("constants-fit-int32", "whether the int64 constants fit into int32")
def constants_fit_int32(node: Node) -> bool:
    """Whether clamping the small int64 constants to int32 is harmless, as it is for bounds."""
    if node.op in ("Slice", "Clip"):
        return True
    return all(
        _INT32.min <= value.array().min(initial=0) and value.array().max(initial=0) <= _INT32.max
        for value in node.inputs
        if value.dtype == TensorProto.INT64 and value.is_readable
    )


@measure("indices-within-data", "whether the indices are no larger than the data", shallow=True)
def indices_within_data(node: Node) -> bool:
    """Whether no axis of a GatherElements' indices is longer than the data's."""
    data, indices = node.inputs
    return all(size <= limit for size, limit in zip(indices.dims, data.dims, strict=True))


@measure("sequences-are-full", "whether every sequence is as long as the input")
def sequences_are_full(node: Node) -> bool:
    """Whether an RNN, GRU or LSTM runs every step for every entry of the batch."""
    steps = node.inputs[0].dim(node.param("layout") or 0)
    return all(length == steps for length in node.param("sequence_lens") or ())
