"""How far apart two results are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxlint.registry import Fidelity

# The largest error allowed, as a share of the result's peak, by bytes per element.
_LOCAL_ROUNDING = {2: 4e-3, 4: 5e-5, 8: 1e-6}
_WHOLE_ROUNDING = {2: 2e-2, 4: 1e-3, 8: 1e-3}
_APPROXIMATE = 2e-2


@dataclass(frozen=True)
class Difference:
    error: float = 0.0
    """The largest absolute difference; infinite if shapes, types or non-finite values differ."""
    peak: float = 0.0
    float_width: int | None = None

    def is_within(self, fidelity: Fidelity, *, whole_model: bool = False) -> bool:
        if self.float_width is None or (fidelity == Fidelity.EXACT and not whole_model):
            return self.error == 0
        share = (_WHOLE_ROUNDING if whole_model else _LOCAL_ROUNDING)[self.float_width]
        return self.error <= (_APPROXIMATE if fidelity == Fidelity.UNSAFE else share) * self.peak

    def __str__(self) -> str:
        if math.isinf(self.error):
            return "in shape, in type or in its non-finite values"
        return f"by {self.error:.3g} where the peak is {self.peak:.3g}"


_UNLIKE = Difference(math.inf)


def difference(expected: Any, actual: Any) -> Difference:
    """Compare tensors, or lists and maps of them."""
    if isinstance(expected, dict) and isinstance(actual, dict) and expected.keys() == actual.keys():
        return _worst([difference(expected[key], actual[key]) for key in expected])
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return _worst(list(map(difference, expected, actual)))
    if isinstance(expected, dict | list) or isinstance(actual, dict | list):
        return _UNLIKE
    a, b = np.asarray(expected), np.asarray(actual)
    if a.shape != b.shape or a.dtype != b.dtype:
        return _UNLIKE
    if a.dtype.kind != "f":
        if np.array_equal(a, b):
            return Difference()
        if a.dtype.kind not in "iub":
            return _UNLIKE
        a, b = a.astype(np.float64), b.astype(np.float64)
        return Difference(max(1.0, float(np.abs(a - b).max())), float(np.abs(a).max()))
    width, finite = a.dtype.itemsize, np.isfinite(a)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return _UNLIKE
    a, b = (a, b) if finite.all() else (a[finite], b[finite])
    with np.errstate(over="ignore"):
        error = float(np.abs(np.subtract(a, b, dtype=np.result_type(a, np.float32))).max(initial=0))
    if not math.isfinite(error):
        return _UNLIKE
    return Difference(error, float(np.abs(a).max(initial=0)), width)


def _worst(parts: Sequence[Difference]) -> Difference:
    if not parts or any(math.isinf(part.error) for part in parts):
        return _UNLIKE if parts else Difference()
    return Difference(max(p.error for p in parts), max(p.peak for p in parts), parts[0].float_width)
