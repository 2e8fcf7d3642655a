"""Find the large constants that keep positions out of a Softmax."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from onnx import TensorProto

from onnxlint.graph.ir import ABSENT, Node, Value
from onnxlint.graph.traits import ELEMENTWISE_OPS, PRODUCT_OPS, SELECTING_OPS
from onnxlint.graph.values.facts import INF, ValueFacts, is_real
from onnxlint.graph.values.forward import facts_of
from onnxlint.graph.values.stored import contents, of_array, small_contents

_SMALLEST = 32
_JOINING_OPS = frozenset(("Add", "Sub", "Sum", "Where"))
_BOUNDING_OPS = ("Clip", "Max")
# What exporters put between a mask's constant and its Softmax.
_CARRYING_OPS = frozenset(
    (*_JOINING_OPS, *SELECTING_OPS, *_BOUNDING_OPS, *"Cast Div Min Mul ScatterND Trilu".split())
) - {"MaxPool", "ReduceMax", "ReduceMin"}
_GATE_OPS = frozenset((*ELEMENTWISE_OPS, *SELECTING_OPS, "ConstantOfShape", "Trilu"))


class Mask(NamedTuple):
    constant: Value
    """A constant, or the output of a ConstantOfShape."""
    entry: Node
    """The node that reads it."""
    join: Node
    """The last node before the Softmax that puts it into one tensor with the scores."""
    gain: float
    """What constant factors make of it on its way."""
    number: float
    """Its element that lies farthest from zero."""


def scores_of(node: Node) -> Value | None:
    """The operand of a Softmax or an Attention that may hold a mask."""
    if node.op not in ("Softmax", "Attention") or node.violations:
        return None
    return node.input("attn_mask" if node.op == "Attention" else 0) or None


def find_masks(nodes: Iterable[Node]) -> list[Mask]:
    """In the order of the Softmaxes. A mask that several share is listed for each."""
    numbers: dict[Value, float] = {}
    return [mask for node in nodes if scores_of(node) for mask in _masks_of(node, numbers)]


def _masks_of(reader: Node, numbers: dict[Value, float]) -> Iterator[Mask]:
    scores = scores_of(reader) or reader.output
    pending = [(scores, reader, reader if reader.op == "Attention" else None, 1.0)]
    seen = set[tuple[Value, Node]]()
    while pending:
        value, entry, join, gain = pending.pop()
        if (value, entry) in seen or not is_real(value.dtype):
            continue
        seen.add((value, entry))
        if value.data is not None or value.made_by("ConstantOfShape"):
            if join is not None and entry.op not in ("Div", *_BOUNDING_OPS):
                if value not in numbers:
                    numbers[value] = _farthest(value)
                if abs(numbers[value]) > _SMALLEST and _is_switched(value, entry):
                    yield Mask(value, entry, join, gain, numbers[value])
        elif (node := value.producer) and node.op in _CARRYING_OPS and not node.violations:
            join = join or (node if node.op in _JOINING_OPS else None)
            operands = node.inputs[:1] if node.op == "Div" else node.inputs
            pending += ((x, node, join, gain * _factor(node, x)) for x in operands)


def constant_facts(value: Value) -> ValueFacts | None:
    """Unlike `facts_of`, exact for a large computed constant too, or None if that is dear."""
    is_read = value.is_constant and value.first_producer is None
    if (data := value.data) is None or data.cheap or is_read:
        return facts_of(value)
    array = None if data.is_deferred else contents(value)
    return None if array is None else of_array(array, value.dtype)


def _farthest(value: Value) -> float:
    if value.is_input or (facts := constant_facts(value)) is None or not facts.is_bounded:
        return 0.0
    return max(facts.bottom, facts.top, key=abs)


def _factor(node: Node, operand: Value) -> float:
    if node.op not in ("Mul", "Div"):
        return 1.0
    other = small_contents(node.inputs[node.inputs[0] is operand])
    size = abs(float(other.item())) if other is not None and other.size == 1 else 1.0
    return (1 / size if node.op == "Div" else size) if 0 < size < INF else 1.0


def switches(node: Node, carrier: Value) -> list[Value]:
    """The operands that decide where a node lets a mask through."""
    operands = node.inputs if node.op == "Mul" else node.inputs[: node.op == "Where"]
    return [value for value in operands if value is not carrier]


def _gate(flags: Iterable[Value], passes: Callable[[Value], bool]) -> set[Value]:
    """The flags, and the variables that they are made of without a layer."""
    seen = set(pending := list(flags))
    while pending:
        node = (value := pending.pop()).producer
        if node is not None and node.op in _GATE_OPS and value.data is None and passes(value):
            pending += (fresh := set(filter(None, node.inputs)) - seen)
            seen |= fresh
    return {value for value in seen if value.data is None}


def _is_switched(constant: Value, entry: Node) -> bool:
    """A factor is a mask if it multiplies flags, and a temperature if it multiplies scores."""
    gate = _gate(switches(entry, constant), lambda value: is_real(value.dtype))
    makers = (value.producer for value in gate if is_real(value.dtype))
    return all(node is None or node.op in _GATE_OPS for node in makers)


class Flow(NamedTuple):
    """Where a mask goes."""

    values: set[Value]
    """The tensors that hold it."""
    readers: list[Node]
    """The Softmax and Attention nodes at which it ends."""
    bounds: dict[Node, Value]
    """The nodes that hold it against a large negative constant, and that constant."""
    inputs: set[Value]
    """The model's inputs that say where it applies."""
    leak: Value | None
    """A tensor that holds it and has some other use."""


def flow_of(entries: list[Node]) -> Flow:
    readers = list(filter(scores_of, entries))
    nodes = [node for node in entries if node not in readers]
    seen, bounds, leak = set(nodes), dict[Node, Value](), None
    for value in (value for node in nodes for value in node.outputs):
        leak = value if value.is_output else leak
        for node in value.consumers:
            if scores_of(node) is value:
                readers.append(node)
                continue
            constants = [other for other in node.inputs if other.data is not None]
            if node.op in ("Equal", *_BOUNDING_OPS):
                bounds.update((node, c) for c in constants if _SMALLEST < -_farthest(c) < INF)
            is_test = (node.op == "Equal" and constants) or node.op in ("IsInf", "Shape", "Size")
            if is_test or (node.op == "Cast" and node.output.dtype == TensorProto.BOOL):
                continue
            is_divisor = node.op == "Div" and value is node.input(1)
            if node.op not in (*_CARRYING_OPS, "ReduceMax") or is_divisor:
                leak = value
            elif node not in seen:
                seen.add(node)
                nodes.append(node)
    values = {value for node in nodes for value in node.outputs if value}
    flags = (flag for node in nodes for flag in switches(node, ABSENT) if flag not in values)
    gate = _gate(flags, lambda value: value not in values)
    inputs = {value for value in gate if value.is_input and not _is_data(value)}
    return Flow(values, readers, bounds, inputs, leak)


def _is_data(value: Value) -> bool:
    """Whether a layer reads it too, as an embedding does the tokens that mark the padding."""
    readers = value.consumers
    return any(n.op in PRODUCT_OPS or (n.op, n.input(1)) == ("Gather", value) for n in readers)
