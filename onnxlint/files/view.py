"""A model for a runtime to load, whose weights stay in the files that hold them now."""

import os
from dataclasses import dataclass
from pathlib import Path

from onnx import ModelProto

from onnxlint.files import reader, writer
from onnxlint.files.payload import ByteRange
from onnxlint.files.weights import Weights, tensors_of

# Less than this is cheaper to hold in memory than to map, or to write out first.
_SMALLEST_MAPPED = 1 << 16
_MOST_INLINE = 1 << 26


@dataclass(frozen=True)
class View:
    model: bytes
    folder: Path | None
    """What its locations are relative to."""


def view_of(proto: ModelProto, weights: Weights, scratch: Path) -> View:
    """Only weights that no file holds in raw form are written, into `scratch`. Uses `proto` up.

    A tensor inside a model's own file is external data like any other: a range of a file.
    """
    writer.detach((tensor for _, tensor in tensors_of(proto)), weights)
    movable = writer.movable_tensors(proto, weights, writer.serialized_size(proto, weights))
    scratch = scratch.resolve()
    references, rest = [], []
    for tensor, payload in movable:
        if isinstance(payload, ByteRange) and (path := _mappable_file(payload, scratch)):
            references.append((tensor, path, payload.offset, len(payload)))
        else:
            rest.append((tensor, payload))
    if sum(len(payload) for _, payload in rest) > min(_MOST_INLINE, reader.PROTOBUF_LIMIT // 4):
        [placed], path = writer.pack(rest, None), scratch / "weights.data"
        with path.open("wb") as out:
            writer.write_data(placed, out)
        references += ((tensor, path, offset, len(payload)) for tensor, payload, offset in placed)
    if not references:
        return View(writer.to_bytes(proto, weights), None)
    folder = Path(os.path.commonpath({path.parent for _, path, _, _ in references}))
    for tensor, path, offset, length in references:
        writer.refer(tensor, path.relative_to(folder).as_posix(), offset, length)
    return View(writer.to_bytes(proto, weights), folder)


def _mappable_file(payload: ByteRange, scratch: Path) -> Path | None:
    origin = payload.source.origin
    if not isinstance(origin, Path) or len(payload) < _SMALLEST_MAPPED:
        return None
    path = origin.resolve()
    # A location is UTF-8, and cannot lead from one drive to another.
    return path if str(path).isprintable() and path.anchor == scratch.anchor else None
