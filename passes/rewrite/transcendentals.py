"""Erf, and the inverse and hyperbolic functions, by way of the commoner ones."""

import math
from collections.abc import Callable

from onnx import TensorProto

from onnxlint.extend import Builder, Declined, Fidelity, Node, Value, rewrite

# erf(4u) = tanh(u * p(u²)) within 1.2e-6 of its value, for u from -1 to 1. Beyond, both are ±1.
_ERF_RANGE = 4.0
_ERF_TERMS = (4.51351176, 6.5789255, -0.27244759, -9.0764282, 16.9450591, -10.320842)


@rewrite("erf-by-tanh", "Erf", fidelity=Fidelity.ROUNDING, last_resort=True)
def erf_by_tanh(node: Node, b: Builder) -> Value:
    """Take the Tanh of an odd polynomial, which is right to the sixth digit."""
    x = node.inputs[0]
    if x.dtype not in (TensorProto.FLOAT, TensorProto.FLOAT16):
        raise Declined("the polynomial has only the digits of float32")
    u = b.Mul(b.Clip(x, min=-_ERF_RANGE, max=_ERF_RANGE), 1 / _ERF_RANGE)
    square = b.Mul(u, u)
    total = b.Mul(square, _ERF_TERMS[-1])
    for term in _ERF_TERMS[-2:0:-1]:
        total = b.Mul(b.Add(total, term), square)
    return b.Tanh(b.Mul(u, b.Add(total, _ERF_TERMS[0])))


def _cosh(b: Builder, x: Value) -> Value:
    """Each half is halved in the exponent, so that it overflows no sooner than the sum."""
    return b.Add(*(b.trust(b.Exp(b.Add(y, -math.log(2)))) for y in (x, b.Mul(x, -1.0))))


def _asin(b: Builder, x: Value) -> Value:
    cosine = b.trust(b.Sqrt(b.Mul(b.Sub(1.0, x), b.Add(x, 1.0))))
    return b.Mul(b.Atan(b.Div(x, b.Add(cosine, 1.0))), 2.0)


def _acos(b: Builder, x: Value) -> Value:
    """By the half angle, which keeps its digits near 1."""
    return b.Mul(_asin(b, b.trust(b.Sqrt(b.Mul(b.Sub(1.0, x), 0.5)))), 2.0)


_FORMS: dict[str, Callable[[Builder, Value], Value]] = {
    "Cosh": _cosh,
    "Sinh": lambda b, x: b.Mul(b.Tanh(x), _cosh(b, x)),
    "Asin": _asin,
    "Acos": _acos,
}


@rewrite("expand-trigonometry", *_FORMS, fidelity=Fidelity.ROUNDING, last_resort=True)
def expand_trigonometry(node: Node, b: Builder) -> Value:
    """Write Sinh and Cosh with Exp, and Asin and Acos with Atan, in forms that do not cancel."""
    return _FORMS[node.op](b, node.inputs[0])
