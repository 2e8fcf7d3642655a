"""A model in memory: its graph, and everything around the graph."""

from dataclasses import dataclass, field

from onnx import ModelProto

from onnxlint.files.weights import Weights
from onnxlint.graph.ir import Graph, Node, Value

_LONGEST_STEM = 200


@dataclass(frozen=True)
class Breach:
    """A way in which the file breaks the specification, beyond a node's own `breaches`."""

    message: str
    node: Node | None = None
    repair: str | None = None
    """Set where writing the graph anew mends it: "order" or "shapes"."""


@dataclass
class Model:
    proto: ModelProto
    weights: Weights
    file_size: int
    graph: Graph
    opsets: dict[str, int]
    ir_version: int
    breaches: list[Breach] = field(default_factory=list)
    pinned: list[Value] = field(default_factory=list)
    """Inputs whose shapes the user gave."""
    thawed: set[Value] = field(default_factory=set)
    """Initializers that were also inputs, and whose contents a rewrite has built in."""
    stores_shapes: bool = False
    """Whether writing records every inferred shape."""
    names: set[str] = field(default_factory=set)
    _suffixes: dict[str, int] = field(default_factory=dict)

    @property
    def opset(self) -> int:
        return self.opsets.get("", 0)

    @property
    def inputs(self) -> list[Value]:
        """The inputs that a caller must feed."""
        return [value for value in self.graph.inputs if value.initializer is None]

    def fresh_name(self, wish: str) -> str:
        """A name that no node or value has, at any depth."""
        name = stem = wish[-_LONGEST_STEM:]
        while name in self.names:
            self._suffixes[stem] = self._suffixes.get(stem, 0) + 1
            name = f"{stem}_{self._suffixes[stem]}"
        self.names.add(name)
        return name
