"""Ask onnx for the output types of one node, and remember the answer for its look-alikes."""

import re
from collections.abc import Hashable
from copy import copy
from functools import cache
from typing import Any, NamedTuple

import onnx
from onnx import NodeProto, TypeProto, helper, numpy_helper

from onnxlint.files.payload import Array
from onnxlint.graph.ir import Node, Value
from onnxlint.graph.schemas import Schema
from onnxlint.graph.tensor import Tensor, is_float
from onnxlint.graph.traits import BROADCASTING_OPS
from onnxlint.graph.types import ValueType, is_typed, parse_type, type_proto

_LONGEST_OPERAND = 1024
_STRING = onnx.TensorProto.STRING
_SIZED_BY_FLOATS = frozenset(("Resize", "Upsample", "Range", "OneHot"))
_SIZED_BY_SHAPES = frozenset((*BROADCASTING_OPS, "Cast", "Concat", "Shape"))
_NOISE = re.compile(r"\[\w+Error\] *|\(op_type:[^)]*\):? *|Node\(\) |\s*==> Context.*", re.DOTALL)


class Inferred(NamedTuple):
    types: tuple[ValueType, ...] = ()
    error: str | None = None
    shapes_clash: bool = False
    """Whether the error is about the shapes that reach the node, and not the node itself."""


def attribute_bytes(node: Node) -> tuple[bytes, ...]:
    """The attributes in a form that can be compared, without the contents of bodies."""
    if node.attribute_bytes is None and not node.attrs:
        node.attribute_bytes = ()
    elif node.attribute_bytes is None:
        node.attribute_bytes = tuple(
            a.name.encode() if a.name in node.bodies else a.SerializeToString()
            for a in node.proto.attribute[:]
        )
    return node.attribute_bytes


def signature(node: Node) -> Hashable:
    """Equal for nodes that are alike in everything that decides their output types."""
    parts: list[Hashable] = [node.schema, attribute_bytes(node), *map(bool, node.outputs)]
    for value in node.inputs:
        if (data := value.data) is not None and may_decide_shape(node, data):
            parts += value.dtype, value.shape, data.key()
        elif value.container is not None:
            parts += value.dtype, value.shape, value.container.SerializeToString()
        else:
            parts += value.dtype if value else None, value.shape, None
    return len(node.outputs), *parts


def may_decide_shape(node: Node, data: Tensor) -> bool:
    if not data.cheap or data.size > _LONGEST_OPERAND or data.dtype == _STRING:
        return False
    return node.op in _SIZED_BY_FLOATS or not (is_float(data.dtype) or node.op in _SIZED_BY_SHAPES)


def infer_operator(node: Node, schema: Schema, checked: dict[Hashable, NodeProto]) -> Inferred:
    """`checked` keeps the forms that onnx's checker has passed, whatever their operands."""
    domain = schema.definition.domain
    opset = node.opset if domain == node.domain else schema.since
    present = tuple(map(bool, node.inputs)), tuple(map(bool, node.outputs))
    form = schema, opset, attribute_bytes(node), present
    try:
        opsets, context = _imports(domain, opset)
        if (proto := checked.get(form)) is None:
            proto = _anonymous(node, domain)
            onnx.checker.check_node(proto, context)
            checked[form] = proto
        if node.bodies or not all(is_typed(value) for value in node.inputs if value):
            return Inferred()
        named = {name: v for name, v in zip(proto.input[:], node.inputs, strict=True) if name}
        types = {name: type_proto(value) for name, value in named.items()}
        if has_bare_signal(node):
            signal = types[proto.input[0]] = copy(types[proto.input[0]])
            signal.tensor_type.shape.dim.add(dim_value=1)
        data = {
            name: numpy_helper.from_array(_as_onnx_reads_it(node, value), name)
            for name, value in named.items()
            if value.data and may_decide_shape(node, value.data)
        }
        if schema.definition.has_type_and_shape_inference_function:
            found = onnx.shape_inference.infer_node_outputs(
                schema.definition, proto, types, data, opset_imports=opsets
            )
        else:
            found = _infer_through_function(proto, types, opsets)
    except Exception as error:  # onnx's C++ raises many kinds on a malformed node.
        message = " ".join(_NOISE.sub("", str(error)).split())
        return Inferred(error=message, shapes_clash="[ShapeInferenceError]" in str(error))
    return Inferred(tuple(parse_type(found.get(n) or TypeProto()) for n in proto.output[:]))


@cache
def _imports(domain: str, opset: int) -> tuple[list[onnx.OperatorSetIdProto], Any]:
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {domain: opset}
    return [helper.make_opsetid(domain, opset)], context


def has_bare_signal(node: Node) -> bool:
    """torch exports an STFT's real signal without the last axis of 1, and runtimes accept that."""
    return node.op == "STFT" and len(node.input(0).shape or ()) == 2


def _as_onnx_reads_it(node: Node, value: Value) -> Array:
    """onnx's inference refuses two forms that its own test models use, and runtimes accept."""
    array = value.array()
    if node.op == "Range" and array.size == 1:
        return array.reshape(())
    return array.astype("int64") if node.op == "Pad" and value is node.input("axes") else array


def _anonymous(node: Node, domain: str) -> NodeProto:
    """The node without its names, its bodies' contents or its large tensors."""
    proto = NodeProto(op_type=node.op_type, domain=domain)
    proto.input.extend(f"input{i}" if value else "" for i, value in enumerate(node.inputs))
    proto.output.extend(f"output{i}" if value else "" for i, value in enumerate(node.outputs))
    proto.attribute.extend(node.proto.attribute)
    for attribute in proto.attribute:
        if attribute.HasField("g"):
            attribute.g.CopyFrom(onnx.GraphProto(name="body"))
        if attribute.HasField("t") and attribute.t.external_data:
            attribute.t.CopyFrom(onnx.TensorProto(data_type=attribute.t.data_type, dims=[0]))
    return proto


def _infer_through_function(
    proto: NodeProto, types: dict[str, TypeProto], opsets: list[onnx.OperatorSetIdProto]
) -> dict[str, TypeProto]:
    inputs = [helper.make_value_info(name, kind) for name, kind in types.items()]
    model = helper.make_model(helper.make_graph([proto], "one", inputs, []), opset_imports=opsets)
    inferred = onnx.shape_inference.infer_shapes(model, check_type=True)
    return {info.name: info.type for info in inferred.graph.value_info}
