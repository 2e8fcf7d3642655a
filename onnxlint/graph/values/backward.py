"""Find the nodes after a tensor that would turn a small error in it into a large one."""

import math
from collections.abc import Callable, Iterator

from onnxlint.graph.ir import Node, Value
from onnxlint.graph.traits import (
    COMPARISON_OPS,
    DISCONTINUOUS_OPS,
    NORM_OPS,
    PRODUCT_OPS,
    RECURRENT_OPS,
    SOFTMAX_OPS,
)
from onnxlint.graph.values.facts import INF, ValueFacts, is_real
from onnxlint.graph.values.forward import facts_of, operand_facts
from onnxlint.graph.values.stored import small_contents

_Test = Callable[[Node, Value], bool]

_LAYERS = frozenset((*PRODUCT_OPS, *NORM_OPS, *RECURRENT_OPS, "Einsum"))
_BLIND_OPS = frozenset("EyeLike IsInf IsNaN RandomNormalLike RandomUniformLike Shape Size".split())
_ROUNDING_OPS = ("Floor", "Ceil", "Round", "Cast", "CastLike")
_STEP_OPS = frozenset(DISCONTINUOUS_OPS) - {"Cast", "CastLike", "DynamicQuantizeLinear"}
# Just past the edge of its domain, a function jumps to NaN.
_DOMAINS = {"Sqrt": (0, INF), "Acos": (-1, 1), "Asin": (-1, 1), "Acosh": (1, INF)}
_SMALL = 1e-2


def step_after(value: Value) -> Node | None:
    """A discontinuous node whose result the last digit of a tensor's elements may decide.

    Whole numbers, halves and their means can sit right on a step. What has passed through learned
    weights does so only by chance.
    """
    if (node := value.definition) and node.op in _LAYERS and _scatters(node, value):
        return None  # Known without the facts of everything before it.
    step = _search(value, "step", _sits_on_step, _scatters)
    return step if step is not None and not facts_of(value).is_diffuse else None


def magnifier_after(value: Value) -> Node | None:
    """A node, such as a Log or a division, to which the digits of tiny elements matter."""
    return _search(value, "magnifier", magnifies, _drowns)


def _search(start: Value, kind: str, is_found: _Test, ends: _Test) -> Node | None:
    """The nearest node that `is_found`. Each tensor on the way remembers the answer."""
    parents: dict[Value, Value | None] = {start: None}
    queue = [start]
    for value in queue:
        if not is_real(value.dtype or 1) or not value:
            continue
        known = value.hazards or {}
        readers = [] if kind in known else [n for n in value.consumers if n.op not in _BLIND_OPS]
        found = known.get(kind) or next((node for node in readers if is_found(node, value)), None)
        if found is not None:
            step: Value | None = value
            while step is not None:
                step.hazards, step = (step.hazards or {}) | {kind: found}, parents[step]
            return found
        if kind not in known:
            for result in _results(value, [node for node in readers if not ends(node, value)]):
                if result not in parents:
                    parents[result] = value
                    queue.append(result)
    for value in filter(None, queue):
        value.hazards = (value.hazards or {}) | {kind: None}
    return None


def _results(value: Value, readers: list[Node]) -> Iterator[Value]:
    for node in readers:
        if node.expansion is None:  # A function's nodes read the caller's values themselves.
            yield from node.outputs
            yield from (formal for body in node.subgraphs() for formal in body.inputs)
    graph = value.graph
    if value.is_output and graph is not None and graph.owner is not None:
        yield from (*graph.owner.outputs, *graph.inputs)


def _scatters(node: Node, value: Value) -> bool:
    if node.op not in _LAYERS:
        return node.op in ("Floor", "Ceil", "Round", "Sign", "Hardmax")
    weights = (v for v in node.inputs[:3] if v.data is not None or v.default is not None)
    return any(operand_facts(node, weight).is_diffuse for weight in weights)


def _sits_on_step(node: Node, value: Value) -> bool:
    if node.bodies or node.expansion is not None:
        return False
    if node.op in _DOMAINS or node.op == "Pow":
        return _straddles_edge(node, value)
    if node.op == "QuantizeLinear":  # Only a power of two puts round numbers on its steps.
        scale = small_contents(node.input(1))
        if scale is None or all(math.frexp(s)[0] != 0.5 for s in scale.ravel().tolist()):
            return False
    elif node.op == "GridSample":
        if node.param("mode") != "nearest" or value is not node.input(1):
            return False
    elif node.op == "TopK" and not node.outputs[-1].is_used:
        return False
    elif node.op in ("Range", "OneHot", "Resize"):
        if value is node.input({"Range": 3, "OneHot": 2, "Resize": 0}[node.op]):
            return False
    elif node.op not in _STEP_OPS and not _gives_whole_numbers(node):
        return False
    x = facts_of(value)
    if node.op in COMPARISON_OPS:
        a, b = map(facts_of, node.inputs)
        return not (a.is_diffuse or b.is_diffuse or a.top < b.bottom or b.top < a.bottom)
    return not x.is_diffuse and (node.op not in _ROUNDING_OPS or _spans_a_half(x))


def _gives_whole_numbers(node: Node) -> bool:
    results = (value for value in node.outputs if value.is_used and value.dtype)
    return node.op != "DynamicQuantizeLinear" and any(not is_real(v.dtype) for v in results)


def _spans_a_half(x: ValueFacts) -> bool:
    return not x.is_bounded or x.peak > 2.0**52 or math.floor(2 * x.high) >= math.ceil(2 * x.low)


def _straddles_edge(node: Node, value: Value) -> bool:
    if node.op == "Pow" and (value is not node.input(0) or facts_of(node.input(1)).is_whole):
        return False
    x, (low, high) = facts_of(value), _DOMAINS.get(node.op, (0, INF))
    return not x.is_diffuse and (x.low < low <= x.high or x.low <= high < x.high)


def magnifies(node: Node, value: Value) -> bool:
    """Whether the node takes the logarithm, the root or the inverse of elements near zero."""
    if node.op == "Pow":
        takes = value is node.input(0) and facts_of(node.input(1)).low < 1
    elif node.op == "Div":
        takes = value is node.input(1)
    else:
        takes = node.op in ("Log", "ReduceLogSum", "Reciprocal", "Sqrt", "LpNormalization", "Sign")
    return takes and facts_of(value).least_size < _SMALL


def _drowns(node: Node, value: Value) -> bool:
    """Whether tiny elements are lost among larger ones, or come out as larger ones."""
    return node.op in (*SOFTMAX_OPS, "Sigmoid", "Exp", "Cos") or _scatters(node, value)
