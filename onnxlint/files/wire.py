"""Walk a model in protobuf's wire format, editing its tensors and copying all else."""

from collections.abc import Callable, Iterator, Sized
from typing import Generic, NamedTuple, TypeVar

VARINT, FIXED64, DELIMITED, GROUP_START, GROUP_END, FIXED32 = range(6)
MAX_DEPTH = 100  # protobuf's own limit on nested messages

# The paths from a ModelProto to its TensorProtos, by field number.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor"},
    "function": {7: "node", 11: "attribute"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
}
_ATTRIBUTE_TENSOR = 5
_LONGEST_HEADER = 20

Chunk = TypeVar("Chunk", bound=Sized)
Read = Callable[[int, int], bytes]


class WireError(Exception):
    """The bytes are not a protobuf message."""


class Overrun(WireError):
    """A field claims more bytes than its message has left."""

    def __init__(self, position: int, missing: int) -> None:
        super().__init__(f"a field at byte {position:,} runs {missing:,} bytes past its end")
        self.position = position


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


def _varint(data: bytes, at: int, longest: int = 10) -> tuple[int, int]:
    value = shift = 0
    for byte in data[at : at + longest]:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value, at + shift // 7
    raise WireError("a number is cut short or too long")


def fields(read: Read, start: int, end: int) -> Iterator[Field]:
    """The fields of the message in a byte range. Those inside groups are passed over."""
    open_groups = 0
    while start < end:
        head = read(start, min(_LONGEST_HEADER, end - start))
        tag, size = _varint(head, 0, longest=5)
        number, kind, length = tag >> 3, tag & 7, 0
        if number == 0 or kind > FIXED32:
            raise WireError(f"byte {start:,} starts no protobuf field")
        if kind == DELIMITED:
            length, size = _varint(head, size)
        elif kind == VARINT:
            size = _varint(head, size)[1]
        elif kind in (FIXED32, FIXED64):
            length = 4 if kind == FIXED32 else 8
        else:
            open_groups += 1 if kind == GROUP_START else -1
        stop = start + size + length
        if stop > end:
            raise Overrun(start, stop - end)
        if open_groups == 0 and kind != GROUP_END:
            yield Field(number, kind, start, start + size, stop)
        start = stop


class TensorEditor(Generic[Chunk]):
    """Copies a message, passing tensors through `edit` and correcting the lengths around them."""

    def __init__(
        self,
        read: Read,
        enter: Callable[[Field], bool],
        edit: Callable[[int, int], list[bytes | Chunk]],
    ) -> None:
        self._read, self._enter, self._edit = read, enter, edit

    def copy(
        self, start: int, end: int, message: str = "model", depth: int = 0
    ) -> list[bytes | Chunk]:
        if depth > MAX_DEPTH:
            raise WireError("its graphs are nested too deeply")
        if message == "tensor":
            return self._edit(start, end)
        children = _CHILDREN[message]
        nested = (
            field
            for field in fields(self._read, start, end)
            if field.kind == DELIMITED and field.number in children
        )
        if message == "attribute":
            # Protobuf merges repeats of a single message, so such halves must stay whole.
            found = list(nested)
            repeats = sum(field.number == _ATTRIBUTE_TENSOR for field in found) > 1
            nested = (f for f in found if not (repeats and f.number == _ATTRIBUTE_TENSOR))
        chunks: list[bytes | Chunk] = []
        for field in list(filter(self._enter, nested)):
            inner = self.copy(field.body, field.end, children[field.number], depth + 1)
            chunks.append(self._read(start, field.start - start))
            chunks.append(header(field.number, sum(map(len, inner))))
            chunks += inner
            start = field.end
        chunks.append(self._read(start, end - start))
        return chunks
