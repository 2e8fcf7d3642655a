"""A node's inputs as a toolchain sees them once it has folded the constants."""

import numpy as np
from onnx import TensorProto

from onnxlint.graph.folding import is_fixed
from onnxlint.graph.ir import Node, Value
from onnxlint.registry import measure

from .tensors import Key, reads_as_constant

_INT32 = np.iinfo(np.int32)


def _is_fixed(value: Value) -> bool:
    return is_fixed(value) or reads_as_constant(value)


@measure("fixed", "whether {} is constant after folding")
def fixed(node: Node, key: Key) -> bool | None:
    """Whether an input is a constant, or is computed from constants alone."""
    return _is_fixed(value) if (value := node.input(key)) else None


@measure("unfixed-parameters", "the inputs after the first that folding leaves variable")
def unfixed_parameters(node: Node) -> int:
    """How many inputs after the first depend on the model's inputs."""
    return sum(not _is_fixed(value) for value in node.inputs[1:] if value)


@measure("recurrent-weights-fixed", "whether W, R and B are constant")
def recurrent_weights_fixed(node: Node) -> bool:
    """Whether a recurrent layer has W, R and B, all constant after folding."""
    return all(fixed(node, name) for name in "WRB")


@measure("ranks-beside-4d", "the rank of a variable beside a 4-D operand")
def ranks_beside_4d(node: Node) -> tuple[int, ...] | None:
    """If an operand has rank 4, the other ranks of the variable operands that are not [C,1,1]."""
    if all(value.rank != 4 for value in node.inputs):
        return None
    others = (value for value in node.inputs if value.rank != 4 and not _is_fixed(value))
    return tuple(v.rank for v in others if v.rank != 3 or (v.dim(1), v.dim(2)) != (1, 1))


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


def _depends_on_data(*values: Value) -> bool:
    """Whether they need the contents of an input of the model, and not just its shape."""
    pending, seen = list(values), set(values)
    while pending:
        value = pending.pop()
        if not value or is_fixed(value):
            continue
        if (source := value.producer) is None:
            if (body := value.graph) is None or body.owner is None:
                return True
            # A Loop hands its body the iteration's number, then its own inputs in turn.
            reads = [body.owner.input(body.inputs.index(value))] if value.is_input else []
        else:
            reads = [] if source.op in ("Shape", "Size") else source.reads()
        pending += (fresh := set(reads) - seen)
        seen |= fresh
    return False


@measure("steered-by-data", "whether the data decides what runs")
def steered_by_data(node: Node) -> bool:
    """Whether an If's condition, or a Loop's count or condition, depends on the model's inputs."""
    bodies = node.bodies.get("body", []) if node.input(1) else []
    return _depends_on_data(*node.inputs[:2], *(body.outputs[0] for body in bodies))
