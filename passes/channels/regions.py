"""Find the tensors that must be padded together.

A Concat or Split cuts a tensor's channels into runs, and each run is padded by itself. Cuts spread
to every tensor that shares those channels, until a convolution or matrix product makes new ones.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import pairwise

from msgspec import Struct

from onnxlint.extend import Node, Value
from onnxlint.graph.cost import macs
from onnxlint.graph.folding import is_fixed
from onnxlint.graph.ir import Graph
from onnxlint.graph.traits import PRODUCT_OPS

from .flow import Flow, Tie, channels, flow_of

# No channels pass through these.
_ENDS = (*PRODUCT_OPS, "Shape", "Size")


class Layout(Struct, frozen=True):
    """A tensor's channels as runs, each followed by the lanes that fill it up."""

    cuts: tuple[int, ...]
    """Where the runs start and end, from 0 to the number of channels."""
    multiple: int

    def position(self, boundary: int) -> int:
        """Where a cut lies after padding."""
        runs = (stop - start for start, stop in pairwise(self.cuts) if stop <= boundary)
        return sum(run + -run % self.multiple for run in runs)

    @property
    def size(self) -> int:
        return self.position(self.cuts[-1])

    @property
    def places(self) -> list[int]:
        """The lane of each real channel."""
        runs = ((self.position(start), stop - start) for start, stop in pairwise(self.cuts))
        return [lane for first, run in runs for lane in range(first, first + run)]

    def window(self, offset: int, size: int) -> "Layout":
        inside = (cut - offset for cut in self.cuts if offset <= cut <= offset + size)
        return Layout(tuple(inside), self.multiple)


class Region(Struct):
    layouts: dict[Value, Layout]
    """The tensors that grow."""

    @property
    def nodes(self) -> list[Node]:
        """Whatever writes or reads those tensors now, in order."""
        found = {node: None for value in self.layouts for node in _nodes_at(value)}
        return sorted(found, key=lambda node: node.order)

    def tensors_at(self, node: Node) -> list[Value]:
        return [value for value in (*node.inputs, *node.outputs) if value in self.layouts]

    def widen(self, value: Value, boundary: int) -> int:
        return self.layouts[value].position(boundary) if value in self.layouts else boundary

    def barriers(self) -> Iterator[tuple[Node, Value]]:
        """The nodes that added channels must not reach, each with the tensor that it touches."""
        for node in self.nodes:
            flow = flow_of(node)
            for value in self.tensors_at(node):
                is_harmless = (flow and flow.carries(value)) or reads_only_the_shape(node)
                if not is_harmless or node.graph is not value.graph:
                    yield node, value

    def is_fixed_by_interface(self) -> bool:
        """Whether its channels come from an input or go to an output, with no weights between."""
        if any(value.is_input or value.is_output for value in self.layouts):
            return True
        barriers = [(node, value) for node, value in self.barriers() if node.op not in PRODUCT_OPS]
        before = _reach((value for node, value in barriers if value.producer is node), _sources)
        after = _reach((v for n, x in barriers if x.producer is not n for v in n.outputs), _results)
        return any(v.is_input for v in before) or any(v.is_output for v in after)

    def is_made_by_a_convolution(self) -> bool:
        """Whether these are channels indeed, and not, say, the heads or tokens of an attention."""

        def same_channels(value: Value) -> list[Value]:
            images = (v for v in _sources(value) if v.is_static and v.rank == 4)
            return [source for source in images if channels(source) == channels(value)]

        found = _reach((value for value in self.layouts if value.rank == 4), same_channels)
        return any(value.made_by("Conv", "ConvTranspose") for value in found)

    def cost(self) -> tuple[int, int]:
        """The multiply-accumulates of its nodes, and how many more padding brings."""
        before = added = 0
        for node in self.nodes:
            if (grown := (count := macs(node))) and (flow := flow_of(node)):
                for tensor in (each.tensor for each in flow.parameters if each.index == 1):
                    grown = grown // channels(tensor) * self.widen(tensor, channels(tensor))
            before, added = before + count, added + grown - count
        return before, added


def reads_only_the_shape(node: Node) -> bool:
    return node.op in ("Shape", "Size") and node.output.data is not None


def _nodes_at(value: Value) -> list[Node]:
    return [*filter(None, [value.producer]), *value.consumers]


def _sources(value: Value) -> list[Value]:
    node = value.producer
    if node is None or node.op in _ENDS:
        return []
    # A lookup in a table makes new channels, as a product does.
    return [v for v in node.inputs[: 1 if node.op == "Gather" else None] if v and v.data is None]


def _results(value: Value) -> list[Value]:
    readers = (n for n in value.consumers if n.op not in _ENDS)
    return [result for node in readers for result in node.outputs if result]


def _reach(start: Iterable[Value], step: Callable[[Value], Iterable[Value]]) -> list[Value]:
    seen = dict.fromkeys(filter(None, start))
    pending = list(seen)
    while pending:
        for value in step(pending.pop()):
            if value not in seen:
                seen[value] = None
                pending.append(value)
    return list(seen)


def misaligned(node: Node, multiple: int) -> list[Value]:
    """A node's data tensors whose channels are no multiple."""
    data = (*(node.inputs if node.op == "Concat" else node.inputs[:1]), *node.outputs)
    shaped = (value for value in data if value.is_static and value.rank > 1 and value.size)
    return [value for value in shaped if channels(value) % multiple and not is_fixed(value)]


class _Finder:
    def __init__(self, multiple: int) -> None:
        self._multiple = multiple
        self._cuts: dict[Value, set[int]] = {}
        self._ties: dict[Value, list[Tie]] = {}
        self._seen: set[Node] = set()

    def _tied(self, value: Value) -> list[Value]:
        """The tensors that share channels with this one. It reads each node once."""
        self._cuts.setdefault(value, {0, channels(value)})
        for node in _nodes_at(value):
            if node not in self._seen and node.graph is value.graph:
                self._seen.add(node)
                self._learn(node, flow_of(node) or Flow())
        return [end for tie in self._ties.get(value, ()) for end in (tie.part, tie.whole)]

    def _learn(self, node: Node, flow: Flow) -> None:
        for tie in flow.ties:
            for end in (tie.part, tie.whole):
                self._ties.setdefault(end, []).append(tie)
        for each in flow.parameters:
            cuts = self._cuts.setdefault(each.tensor, {0, channels(each.tensor)})
            cuts |= {each.offset, each.offset + node.inputs[each.index].dims[each.axis]}

    def spread_cuts(self, seeds: Iterable[Value]) -> None:
        pending = _reach(seeds, self._tied)
        while pending:
            for tie in self._ties.get(pending.pop(), ()):
                part, whole = self._cuts[tie.part], self._cuts[tie.whole]
                size = channels(tie.part)
                inward = {cut - tie.offset for cut in whole if 0 < cut - tie.offset < size} - part
                outward = {cut + tie.offset for cut in part} - whole
                part |= inward
                whole |= outward
                pending += [tie.part] * bool(inward) + [tie.whole] * bool(outward)

    def region(self, seeds: Iterable[Value], linked: Callable[[Value], list[Value]]) -> Region:
        def growing(value: Value) -> list[Value]:
            ends = (*self._tied(value), *linked(value))
            return [end for end in ends if any(cut % self._multiple for cut in self._cuts[end])]

        cuts = {value: tuple(sorted(self._cuts[value])) for value in _reach(seeds, growing)}
        return Region({value: Layout(cuts[value], self._multiple) for value in cuts})


def find_regions(graph: Graph, ops: Collection[str], multiple: int) -> dict[Node, Region]:
    """Each region in which one of `ops` meets misaligned channels, by the first such node."""
    slow = {
        node: found for node in graph if node.op in ops and (found := misaligned(node, multiple))
    }
    finder, regions = _Finder(multiple), {}
    finder.spread_cuts(value for values in slow.values() for value in values)
    taken: set[Value] = set()

    def across_slow_nodes(value: Value) -> list[Value]:
        """So that a chain of Reshapes and Transposes is one region."""
        return [other for n in _nodes_at(value) if value in slow.get(n, ()) for other in slow[n]]

    for node, values in slow.items():
        if values[0] not in taken:
            regions[node] = finder.region(values, across_slow_nodes)
            taken.update(regions[node].layouts)
    return regions
