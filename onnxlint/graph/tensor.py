"""The contents of a constant, loaded or computed only when asked for."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from onnxlint.files.payload import Array

_NAMES = {number: name.lower() for name, number in TensorProto.DataType.items()}
_NAMES |= {TensorProto.FLOAT: "float32", TensorProto.DOUBLE: "float64", 0: "?"}


def dtype_name(dtype: int) -> str:
    return _NAMES.get(dtype, f"type-{dtype}")


def is_known_dtype(dtype: int) -> bool:
    return dtype != 0 and dtype in _NAMES


@cache
def is_float(dtype: int) -> bool:
    return "float" in dtype_name(dtype)


def numpy_dtype(dtype: int) -> np.dtype[Any]:
    return helper.tensor_dtype_to_np_dtype(dtype)


class Tensor:
    __slots__ = (
        "_array",
        "_load",
        "cheap",
        "depth",
        "dtype",
        "origin_size",
        "proto",
        "shape",
        "size",
    )

    def __init__(
        self,
        dtype: int,
        shape: tuple[int, ...],
        load: Callable[[], Array],
        *,
        cheap: bool,
        proto: TensorProto | None = None,
    ) -> None:
        self.dtype, self.shape, self._load = dtype, shape, load
        self.size = math.prod(shape)
        self.cheap = cheap
        """Whether `array` reads no large weight. `check` looks only at cheap tensors."""
        self.proto = proto
        """The tensor as the file has it, if it comes from there."""
        self.origin_size = self.size
        """How many stored elements this was computed from."""
        self.depth = 0
        """How many computations that have not run yet lie behind this one."""
        self._array: Array | None = None

    @classmethod
    def of(cls, array: Array) -> "Tensor":
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        return cls(dtype, array.shape, lambda: array, cheap=True)

    def array(self) -> Array:
        if self._array is not None:
            return self._array
        array = np.asarray(self._load())
        if array.shape != self.shape or array.dtype != numpy_dtype(self.dtype):
            raise ValueError(f"a constant came out as {array.dtype}{list(array.shape)}")
        if self.cheap:
            self._array = array
        return array
