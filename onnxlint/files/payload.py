"""A tensor's bytes, left where they are until someone needs them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from onnxlint.errors import OnnxlintError
from onnxlint.files import wire
from onnxlint.progress import Progress

Array = NDArray[Any]

RAW_DATA = 9
# float_data and double_data, when packed, hold the same bytes as raw_data.
RAW_LAYOUT_FIELDS = (RAW_DATA, 4, 10)
_COPY_STEP = 16 << 20


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


class Source:
    """A file, or bytes in memory, that must not change while it is in use."""

    def __init__(self, origin: Path | bytes) -> None:
        self.origin = origin
        if isinstance(origin, bytes):
            self.size = len(origin)
        else:
            status = origin.stat()
            self.size, self._identity = status.st_size, _identity(status)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        if isinstance(self.origin, bytes):
            yield BytesIO(self.origin)
            return
        with self.origin.open("rb") as file:
            yield file
            if _identity(os.fstat(file.fileno())) != self._identity:
                raise OnnxlintError(f"{self.origin} changed while it was being read")


@dataclass(frozen=True)
class ByteRange:
    source: Source
    offset: int
    length: int
    field: int = RAW_DATA

    def __len__(self) -> int:
        return self.length

    def read(self) -> bytes:
        with self.source.open() as file:
            file.seek(self.offset)
            return file.read(self.length)

    def write_to(self, out: BinaryIO, progress: Progress) -> None:
        with self.source.open() as file:
            done = 0
            while done < self.length:
                step = _copy(file, self.offset + done, min(_COPY_STEP, self.length - done), out)
                if step == 0:
                    raise OnnxlintError(f"{self.source.origin!s} ended early")
                done += step
                progress.advance(step)


def _copy(file: BinaryIO, offset: int, length: int, out: BinaryIO) -> int:
    if hasattr(os, "copy_file_range"):
        try:
            out.flush()
            position = out.tell()
            copied = os.copy_file_range(file.fileno(), out.fileno(), length, offset, position)
            out.seek(position + copied)
            return copied
        except OSError:
            pass  # Not two files on one disk. A real fault shows again below.
    file.seek(offset)
    return out.write(file.read(length))


@dataclass(frozen=True)
class Computed:
    """Bytes that are made only when they are written."""

    read: Callable[[], bytes]
    length: int
    field: int = RAW_DATA

    def __len__(self) -> int:
        return self.length

    def write_to(self, out: BinaryIO, progress: Progress) -> None:
        data = self.read()
        if len(data) != self.length:
            raise OnnxlintError(f"a tensor has {len(data):,} bytes where {self.length:,} are due")
        progress.advance(out.write(data))


Payload = ByteRange | Computed


def load_array(tensor: TensorProto, payload: Payload) -> Array:
    whole = TensorProto(dims=tensor.dims, data_type=tensor.data_type)
    if payload.field == RAW_DATA:
        whole.raw_data = payload.read()
    else:
        whole.MergeFromString(wire.header(payload.field, len(payload)) + payload.read())
    return numpy_helper.to_array(whole)


def raw_bytes(array: Array) -> bytes:
    return numpy_helper.from_array(array).raw_data
