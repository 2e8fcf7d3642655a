"""A small graph as text, close to onnx's own syntax."""

from collections.abc import Iterator

from onnx import AttributeProto

from onnxlint.graph.ir import Graph, Node, Value
from onnxlint.graph.model import Model
from onnxlint.tables.conditions import show
from onnxlint.words import count

_MOST_VALUES = 8
_MOST_NODES = 16


def listing_of(model: Model) -> list[str]:
    return list(_Listing(model).lines())


class _Listing:
    """Constants stand where they are used. Names that a rewrite made up become t1, t2 and so on."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._short_names: dict[Value, str] = {}

    def lines(self) -> Iterator[str]:
        if inputs := self._model.inputs:
            yield ", ".join(f"{value.name}: {value.type_text}" for value in inputs)
        yield from self._graph(self._model.graph)

    def _graph(self, graph: Graph) -> Iterator[str]:
        nodes = [node for node in graph if node.op != "Constant"]
        skipped = nodes[_MOST_NODES - 4 : -2] if len(nodes) > _MOST_NODES else []
        for node in nodes:
            if node not in skipped:
                yield from self._node(node)
            elif node is skipped[0]:
                yield f"... {count(len(skipped), 'more node')}"
        for value in graph.outputs:
            if value.is_constant:
                yield f"{value.name} = {self._value(value)}"

    def _node(self, node: Node) -> Iterator[str]:
        attributes = [
            f"{name}={_attribute(value)}"
            for name, value in node.attrs.items()
            if name not in node.bodies
        ]
        call = node.op + (f"<{', '.join(attributes)}>" if attributes else "")
        inputs = ", ".join(map(self._value, node.inputs))
        outputs = ", ".join(f"{self._value(v)}: {v.type_text}" for v in node.outputs if v)
        is_named_by_hand = node.name and "/" not in node.name and node.name != node.output.name
        yield f"{f'[{node.name}] ' if is_named_by_hand else ''}{outputs} = {call}({inputs})"
        bodies = [(name, body) for name, graphs in node.bodies.items() for body in graphs]
        for name, body in bodies + ([("function", node.expansion)] if node.expansion else []):
            yield f"    {name}:"
            yield from (f"        {line}" for line in self._graph(body))

    def _value(self, value: Value) -> str:
        if not value:
            return "_"
        if value.is_constant:
            if value.is_readable and value.rank <= 1 and value.size <= _MOST_VALUES:
                return _attribute(value.array().tolist())
            return f"constant {value.type_text}"
        if value.name.isidentifier() and "_" not in value.name:
            return value.name
        return self._short_names.setdefault(value, f"t{len(self._short_names) + 1}")


def _attribute(value: object) -> str:
    if isinstance(value, tuple | list):
        return f"[{','.join(map(_attribute, value))}]"
    if isinstance(value, AttributeProto):
        return "..."
    return str(value).lower() if isinstance(value, bool) else show(value)
