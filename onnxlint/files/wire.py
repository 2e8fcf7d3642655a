"""Walk a model in protobuf's wire format, editing its tensors and copying all else."""

from collections.abc import Callable, Iterator, Sized
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

VARINT, FIXED64, DELIMITED, GROUP_START, GROUP_END, FIXED32 = range(6)
MAX_DEPTH = 100  # protobuf's own limit on nested messages

# The paths from a ModelProto to its TensorProtos, by field number.
_CHILDREN = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "function": {7: "node", 11: "attribute"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
# Protobuf merges repeats of these fields into one tensor, so such halves must stay whole.
_MERGED = {"attribute": (5, 22), "sparse": (1, 2)}
_LONGEST_HEADER = 20
_SHORT_TAGS = frozenset(number << 3 | DELIMITED for number in range(1, 16))

Chunk = TypeVar("Chunk", bound=Sized)
Read = Callable[[int, int], bytes]


class WireError(Exception):
    """The bytes are not a protobuf message."""


class TooDeep(WireError):
    def __init__(self) -> None:
        super().__init__(f"its graphs are nested too deeply: protobuf reads {MAX_DEPTH} levels")


class Overrun(WireError):
    """A field claims more bytes than its message has left."""

    def __init__(self, position: int, missing: int) -> None:
        super().__init__(f"a field at byte {position:,} runs {missing:,} bytes past its end")


class Field(NamedTuple):
    number: int
    kind: int
    start: int
    body: int
    end: int


def header(number: int, length: int) -> bytes:
    """The tag and length that open a delimited field."""
    encoded = bytearray()
    for value in (number << 3 | DELIMITED, length):
        while value > 0x7F:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)


def _varint(data: bytes, at: int, longest: int, position: int) -> tuple[int, int]:
    value = shift = 0
    for byte in data[at : at + longest]:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value, at + shift // 7
    if len(data) < at + longest:
        raise Overrun(position, 1)
    raise WireError(f"the number at byte {position + at:,} is too long")


def fields(read: Read, start: int, end: int, longer_than: int = 0) -> Iterator[Field]:
    """The fields of the message in a byte range. Those inside groups are passed over.

    So may be those of no more than `longer_than` bytes, such as a graph's thousands of nodes.
    """
    open_groups = 0
    while start < end:
        head = read(start, min(_LONGEST_HEADER, end - start))
        if longer_than and len(head) > 2 and head[0] in _SHORT_TAGS and head[1] & head[2] < 0x80:
            size, length = (2, head[1]) if head[1] < 0x80 else (3, head[1] - 0x80 | head[2] << 7)
            if length <= longer_than and start + size + length <= end:
                start += size + length
                continue
        tag, size = _varint(head, 0, 5, start)
        number, kind, length = tag >> 3, tag & 7, 0
        if (number == 0 and not open_groups) or kind > FIXED32:
            raise WireError(f"byte {start:,} starts no protobuf field")
        if kind == DELIMITED:
            length, end_of_length = _varint(head, size, 10, start)
            if end_of_length - size > 5 and length < 1 << 35:  # Protobuf refuses such padding.
                raise WireError(f"the number at byte {start + size:,} is too long")
            size = end_of_length
        elif kind == VARINT:
            size = _varint(head, size, 10, start)[1]
        elif kind in (FIXED32, FIXED64):
            length = 4 if kind == FIXED32 else 8
        else:
            open_groups += 1 if kind == GROUP_START else -1
            if not 0 <= open_groups <= MAX_DEPTH:
                raise WireError(f"byte {start:,} starts no protobuf field")
        stop = start + size + length
        if stop > end:
            raise Overrun(start, stop - end)
        if open_groups == 0 and kind != GROUP_END:
            yield Field(number, kind, start, start + size, stop)
        start = stop


class TensorEditor(Generic[Chunk]):
    """Copies a message, passing tensors through `edit` and correcting the lengths around them.

    The copy is a list of chunks, in which a `range` stands for those bytes of the original.
    """

    def __init__(
        self,
        read: Read,
        enter: Callable[[Field], bool],
        edit: Callable[[int, int], list[bytes | range | Chunk]],
        *,
        longer_than: int = 0,
        longest_attribute: int | None = None,
        drop_from_nodes: Callable[[Field], bool] | None = None,
    ) -> None:
        """An attribute with more fields than `longest_attribute` is copied without a look.

        `enter` must turn down a field of no more than `longer_than` bytes, and may not be asked.
        """
        self._longer_than = longer_than
        self._read, self._enter, self._edit = read, enter, edit
        self._longest_attribute, self._drop = longest_attribute, drop_from_nodes

    def copy(
        self, start: int, end: int, message: str = "model", depth: int = 0
    ) -> list[bytes | range | Chunk]:
        if depth > MAX_DEPTH:
            raise TooDeep
        if message == "tensor":
            return self._edit(start, end)
        children = _CHILDREN[message]
        chunks: list[bytes | range | Chunk] = []
        for field in self._editable_fields(start, end, message):
            if field.number in children and self._enter(field):
                inner = self.copy(field.body, field.end, children[field.number], depth + 1)
                chunks += (range(start, field.start), header(field.number, sum(map(len, inner))))
                chunks += inner
                start = field.end
            elif message == "node" and self._drop and self._drop(field):
                chunks.append(range(start, field.start))
                start = field.end
        chunks.append(range(start, end))
        return chunks

    def _editable_fields(self, start: int, end: int, message: str) -> Iterator[Field]:
        if message not in _MERGED:
            found = fields(self._read, start, end, self._longer_than)
            return (field for field in found if field.kind == DELIMITED)
        found = fields(self._read, start, end)
        first = list(islice(found, self._longest_attribute))
        if next(found, None) is not None:
            return iter(())
        numbers = [field.number for field in first]
        merged = [number for number in _MERGED[message] if numbers.count(number) > 1]
        return (f for f in first if f.kind == DELIMITED and f.number not in merged)
