"""Read a model's skeleton: everything but the payloads of its large tensors."""

import stat
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from onnxlint.errors import OnnxlintError, first_line
from onnxlint.files import wire
from onnxlint.files.payload import ByteRange, Source
from onnxlint.files.sniff import recognise
from onnxlint.files.weights import SMALL, Weights

PROTOBUF_LIMIT = 2**31 - 1
EXTERNAL_DATA_FIELD = 13

_NUMBER_FIELDS = frozenset((4, 5, 7, 9, 10, 11))  # raw_data and the typed fields
_TEXT_FORMATS = {
    ".onnxtxt": "onnxtxt",
    ".onnxtext": "onnxtxt",
    ".textproto": "textproto",
    ".txtpb": "textproto",
    ".pbtxt": "textproto",
    ".prototxt": "textproto",
    ".json": "json",
    ".onnxjson": "json",
}
_MAX_TEXT_NESTING = 200


@dataclass(frozen=True)
class Skeleton:
    proto: onnx.ModelProto
    weights: Weights
    file_size: int


def text_format(path: Path) -> str | None:
    return _TEXT_FORMATS.get(path.suffix.lower())


def read_skeleton(origin: Path | bytes, small: int = SMALL) -> Skeleton:
    path = origin if isinstance(origin, Path) else None
    try:
        if path is not None:
            mode = path.stat().st_mode
            if not stat.S_ISREG(mode):
                raise OnnxlintError(f"it is {'a folder' if stat.S_ISDIR(mode) else 'not a file'}")
            if kind := text_format(path):
                origin = _parse_text(path, kind)
        return _read(Source(origin), Weights(path), small)
    except FileNotFoundError as error:
        raise OnnxlintError("no such file") from error
    except OSError as error:
        raise OnnxlintError(f"cannot be read: {first_line(error)}") from error


def _parse_text(path: Path, kind: str) -> bytes:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if _nesting(text) > _MAX_TEXT_NESTING:
            raise ValueError("its graphs are nested too deeply")
        with warnings.catch_warnings(action="ignore"):
            return onnx.load_model_from_string(text, format=kind).SerializeToString()
    except OSError:
        raise
    except Exception as error:  # Each format's parser has errors of its own.
        raise OnnxlintError(f"not an ONNX model in {kind} form: {first_line(error)}") from error


def _nesting(text: str) -> int:
    """The deepest brackets: onnx's text parser overflows the stack on too many."""
    import re
    from itertools import accumulate

    brackets = re.findall(r'"(?:[^"\\]|\\.)*"|([(){}])', text)
    return max(accumulate(1 if b in "({" else -1 for b in brackets if b), default=0)


def _read(source: Source, weights: Weights, small: int) -> Skeleton:
    if source.size == 0:
        raise OnnxlintError("the file is empty")
    with source.open() as file:

        def read(offset: int, length: int) -> bytes:
            if length > PROTOBUF_LIMIT:
                raise OnnxlintError("it is over protobuf's 2 GiB even without its weights")
            file.seek(offset)
            return file.read(length)

        def leave_payload(start: int, end: int) -> list[Any]:
            data = []
            for field in wire.fields(read, start, end):
                if field.number in _NUMBER_FIELDS:
                    data.append(field)
                if len(data) > 1:
                    break  # Unpacked or split: no single range holds the data.
            if len(data) != 1 or data[0].kind != wire.DELIMITED or not is_large(data[0]):
                return [read(start, end - start)]
            [field] = data
            payload = ByteRange(source, field.body, field.end - field.body, field.number)
            ticket = weights.ticket(payload).SerializeToString()
            rest = [read(start, field.start - start), read(field.end, end - field.end)]
            return [*rest, wire.header(EXTERNAL_DATA_FIELD, len(ticket)), ticket]

        def is_large(field: wire.Field) -> bool:
            return field.end - field.body > small

        try:
            editor = wire.TensorEditor[bytes](read, is_large, leave_payload)
            proto = onnx.ModelProto.FromString(b"".join(editor.copy(0, source.size)))
            if not proto.HasField("graph"):
                raise wire.WireError("it holds no graph")
        except (wire.WireError, DecodeError) as error:
            raise OnnxlintError(_diagnose(read(0, 256), error)) from error
    return Skeleton(proto, weights, source.size)


def _diagnose(head: bytes, error: Exception) -> str:
    if description := recognise(head):
        return f"not an ONNX model: it is {description}"
    if not head.startswith(b"\x08"):  # Every writer puts ir_version first.
        return f"not an ONNX model: {'it is text' if head.isascii() else first_line(error)}"
    if isinstance(error, wire.Overrun):
        return f"the model is truncated or corrupt: {error}"
    if "depth" in str(error).lower():
        return "the model cannot be read: its graphs are nested too deeply"
    return f"the model is corrupt: {first_line(error)}"
