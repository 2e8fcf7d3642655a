"""How a node is written down, where a converter reads only some spellings."""

from onnxlint.graph import operands
from onnxlint.graph.ir import Node
from onnxlint.graph.tensor import dtype_name
from onnxlint.registry import measure

from .tensors import Key

_CELL_ACTIVATIONS = {"LSTM": ("sigmoid", "tanh", "tanh"), "GRU": ("sigmoid", "tanh")}


@measure("input-slots", "the number of input slots")
def input_slots(node: Node) -> int:
    """How many inputs are listed, counting those with the empty name."""
    return len(node.inputs)


@measure("omitted-outputs", "the number of outputs with the empty name")
def omitted_outputs(node: Node) -> int:
    """How many outputs are listed with the empty name."""
    return sum(not value for value in node.outputs)


@measure("empty-list-attributes", "the number of attributes that are empty lists")
def empty_list_attributes(node: Node) -> int:
    """How many attributes are lists without an entry."""
    return sum(isinstance(value, tuple) and not value for value in node.attrs.values())


@measure("given-as-input", "whether {} is an input")
def given_as_input(node: Node, name: str) -> bool:
    """Whether the file states a parameter as an input."""
    return bool(node.input(name))


@measure("is-default", "whether {} has its default value")
def is_default(node: Node, name: str) -> bool:
    """Whether an attribute is left out, or equals ONNX's default."""
    return node.schema is not None and node.param(name) == node.schema.defaults.get(name)


@measure("has-static-shape", "whether input {} has a static shape")
def has_static_shape(node: Node, key: Key) -> bool:
    """Whether every size of an input is a number."""
    return node.input(key).is_static


@measure("holds-integers", "whether input {} holds integers")
def holds_integers(node: Node, key: Key) -> bool | None:
    """Whether an input has an integer type or is boolean."""
    dtype = node.input(key).dtype
    return dtype_name(dtype).startswith(("int", "uint", "bool")) if dtype else None


@measure("cast-to", "the type cast to")
def cast_to(node: Node) -> str:
    """The element type of a Cast's result."""
    return dtype_name(node.output.dtype)


@measure("equation-has-arrow", "whether the equation has '->'")
def equation_has_arrow(node: Node) -> bool:
    """Whether an Einsum states its output's indices."""
    return "->" in node.param("equation", "")


@measure("slice-axes-ascend", "whether the sliced axes ascend")
def slice_axes_ascend(node: Node) -> bool:
    """Whether a Slice lists its axes in order, once they are counted from the front."""
    axes = operands.slice_axes(node) if node.param("axes") else ()
    return list(axes) == sorted(axes)


@measure("permutes", "whether any axis moves")
def permutes(node: Node) -> bool:
    """Whether a Transpose is anything but the identity."""
    perm = operands.permutation(node)
    return list(perm) != sorted(perm)


@measure("cell-changes", "the attributes that change the cell")
def cell_changes(node: Node) -> str:
    """The attributes by which an LSTM or GRU departs from the default cell, or `none`."""
    flags = ("clip", "input_forget", "layout", "linear_before_reset")
    changed = [name for name in flags if node.attrs.get(name)]
    usual = _CELL_ACTIVATIONS.get(node.op, ("tanh",))
    if tuple(map(str.lower, node.attrs.get("activations", ()))) not in ((), usual, usual * 2):
        changed.append("activations")
    return ", ".join(changed) or "none"
