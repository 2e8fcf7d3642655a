"""Where to end the accelerator's part of a model, by a minimum cut."""

import math
from collections.abc import Collection, Hashable

from onnxlint.extend import Node, Value

_HAND_OVER = 4
"""What handing an element to the CPU costs, where working on one there costs 1."""


def cheapest_tail(tail: Collection[Node], free: Collection[Node]) -> set[Node]:
    """`tail`, and those of the `free` nodes before it that are cheaper to run on the CPU too.

    Such a node gives out far more than it takes in, as an Expand does. Of equal tails, this is the
    shortest. No node outside it reads from it.
    """
    if not free:
        return set(tail)
    import networkx

    def place(node: Node | None) -> Hashable:
        return node if node in free else "cpu" if node in tail else "accelerator"

    flow: networkx.DiGraph[Hashable] = networkx.DiGraph()  # An edge with no capacity is never cut.
    flow.add_nodes_from(("accelerator", "cpu"))
    for node in free:
        work = max(_elements(value) for value in (*node.inputs, *node.outputs) if value)
        flow.add_edge("accelerator", node, capacity=work)
    for value in {value for node in (*free, *tail) for value in (*node.reads(), *node.outputs)}:
        if not value or not value.producer or value.data or value.producer in tail:
            continue
        writer = place(value.producer)
        flow.add_edge(writer, value, capacity=_HAND_OVER * _elements(value))
        flow.add_edges_from([(value, "cpu")] * value.is_output)
        for reader in map(place, value.consumers):
            flow.add_edge(value, reader)
            if reader != "cpu" and writer != "accelerator":  # A writer stays if a reader does.
                flow.add_edges_from([(reader, (value, "stays")), ((value, "stays"), writer)])
    _, (_, on_cpu) = networkx.minimum_cut(flow, "accelerator", "cpu")
    return {*tail, *(node for node in free if node in on_cpu)}


def _elements(value: Value) -> int:
    return math.prod(size for size in value.shape or () if isinstance(size, int))
