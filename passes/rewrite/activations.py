"""Activations and other functions of one input, spelled with more common ones."""

from collections.abc import Callable

from onnxlint.fixing.builder import Builder
from onnxlint.graph.ir import Node, Value
from onnxlint.registry import Fidelity, rewrite

from .arithmetic import negate
from .layout import require_float


def _mish(node: Node, b: Builder, x: Value) -> Value:
    # tanh(softplus(x)) = u / (2 - u) with u = s * (2 - s), s = sigmoid(x). Nothing overflows.
    gate = b.Sigmoid(x)
    u = b.Mul(gate, b.Sub(2.0, gate))
    return b.Mul(x, b.Div(u, b.Sub(2.0, u)))


def _softplus(node: Node, b: Builder, x: Value) -> Value:
    # log(1 + exp(x)) would overflow from x = 89 on.
    return b.Add(b.Relu(x), b.Log(b.Add(b.Exp(negate(b, b.Abs(x))), 1.0)))


def _celu(node: Node, b: Builder, x: Value) -> Value:
    alpha = node.param("alpha")
    return b.Elu(x, alpha=1.0) if alpha == 1 else b.Mul(b.Elu(b.Div(x, alpha), alpha=1.0), alpha)


def _swish(node: Node, b: Builder, x: Value) -> Value:
    return b.Mul(x, b.Sigmoid(x if node.param("alpha") == 1 else b.Mul(x, node.param("alpha"))))


_FORMULAS: dict[str, Callable[[Node, Builder, Value], Value]] = {
    "Abs": lambda _, b, x: b.Add(b.Relu(x), b.Relu(negate(b, x))),
    "Ceil": lambda _, b, x: negate(b, b.Floor(negate(b, x))),
    "Celu": _celu,
    "HardSwish": lambda _, b, x: b.Mul(x, b.HardSigmoid(x, alpha=1 / 6, beta=0.5)),
    "Mish": _mish,
    "PRelu": lambda n, b, x: b.Add(b.Relu(x), b.Mul(b.Relu(negate(b, x)), negate(b, n.inputs[1]))),
    "Selu": lambda n, b, x: b.Mul(b.Elu(x, alpha=n.param("alpha")), n.param("gamma")),
    "Softplus": _softplus,
    "Softsign": lambda _, b, x: b.Div(x, b.Add(b.Abs(x), 1.0)),
    "Swish": _swish,
    "Tan": lambda _, b, x: b.Div(b.Sin(x), b.Cos(x)),
}


@rewrite("expand-activation", *_FORMULAS, fidelity=Fidelity.ROUNDING)
def expand_activation(node: Node, b: Builder) -> Value:
    """Spell out HardSwish, Mish, Softplus and their like, in forms that do not overflow."""
    require_float(node)
    return _FORMULAS[node.op](node, b, node.inputs[0])
