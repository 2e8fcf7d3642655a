"""Seeded inputs."""

import math
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxlint.files.payload import Array
from onnxlint.graph.ir import Value
from onnxlint.graph.tensor import is_float, is_known_dtype, numpy_dtype
from onnxlint.graph.types import parse_type
from onnxlint.verify.runtime import CannotRun

MAX_ELEMENTS = 1 << 28
# Integers may be data, indices or lengths. The first range that the original accepts is used.
INTEGER_RANGES = ((-100, 100), (0, 8), (0, 2), (1, 2), (0, 1))
# Likewise for the size of a dimension that the model leaves open.
OPEN_SIZES = (2, 1, 32)


def sample(
    value: Value, rng: np.random.Generator, integers: tuple[int, int], open_size: int
) -> Any:
    if value.container is not None:
        kind = value.container.WhichOneof("value")
        if kind not in ("sequence_type", "optional_type"):
            raise CannotRun(f"no sample can be made for the {value.type_text} '{value.name}'")
        element = Value(value.name)
        element.dtype, element.shape, element.container = parse_type(
            getattr(value.container, kind).elem_type
        )
        pair = [sample(element, rng, integers, open_size) for _ in range(2)]
        return pair if kind == "sequence_type" else pair[0]
    if not is_known_dtype(value.dtype) or value.shape is None:
        raise CannotRun(f"the type or rank of '{value.name}' is not known")
    # An open axis after the channels is probably spatial, and must outlast several strides.
    shape = [dim if isinstance(dim, int) else open_size for dim in value.shape]
    if open_size > 2 and value.shape and not isinstance(value.shape[0], int):
        shape[0] = 1
    if math.prod(shape) > MAX_ELEMENTS:
        raise CannotRun(f"'{value.name}' is too large to sample: {value.type_text}")
    return _fill(value.dtype, shape, rng, integers)


def _fill(dtype: int, shape: list[int], rng: np.random.Generator, bounds: tuple[int, int]) -> Array:
    kind = numpy_dtype(dtype)
    if is_float(dtype):
        return np.asarray(rng.standard_normal(shape, np.float32)).astype(kind, copy=False)
    if dtype == TensorProto.STRING:
        return np.asarray(rng.integers(0, 10, shape)).astype(str).astype(object)
    low, high = (0, 2) if dtype == TensorProto.BOOL else bounds
    return np.asarray(rng.integers(max(low, 0) if kind.kind == "u" else low, high, shape)).astype(
        kind
    )


def expected_switches(inputs: list[Value]) -> dict[str, Array]:
    """For a one-number input that the model tests for equality, the number that it looks for."""
    return {
        value.name: other.array().reshape(value.dims)
        for value in inputs
        if value.is_static and value.size == 1
        for node in value.consumers
        for other in (node.inputs if node.op == "Equal" else ())
        if other.is_readable and other.size == 1
    }


def nudged(array: Any) -> Any:
    """The same input, one unit in the last place away."""
    if isinstance(array, np.ndarray) and array.dtype.kind == "f":
        return np.asarray(np.nextafter(array, np.array(np.inf, array.dtype)))
    return array
