"""Write a skeleton with its payloads, copying them file to file."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal

from onnx import ModelProto, StringStringEntryProto, TensorProto

from onnxlint.errors import OnnxlintError
from onnxlint.files import reader, wire
from onnxlint.files.payload import RAW_DATA, RAW_LAYOUT_FIELDS, Computed, Payload, raw_bytes
from onnxlint.files.staging import Staging
from onnxlint.files.weights import (
    SMALL,
    Weights,
    external_entries,
    is_external,
    path_folder,
    stored_size,
    tensors_of,
)
from onnxlint.progress import SILENT, Progress
from onnxlint.words import byte_size

ExternalData = Literal["auto", "always", "never"]
ALIGNMENT = 4096
_DATA_FIELDS = ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data")


@dataclass(frozen=True)
class Layout:
    external_data: ExternalData = "auto"
    max_data_file_size: int | None = None


@dataclass(frozen=True)
class Staged:
    """A whole model under a temporary name."""

    path: Path
    data_files: list[Path]


def stage_model(
    proto: ModelProto,
    weights: Weights,
    staging: Staging,
    layout: Layout,
    progress: Progress = SILENT,
) -> Staged:
    """Write a model, ready for `staging.commit`. This uses `proto` up."""
    tensors = [tensor for _, tensor in tensors_of(proto)]
    was_external = layout.external_data == "auto" and any(map(is_external, tensors))
    if layout.external_data != "never" and _may_keep_data_files(weights, staging, layout):
        tensors = [tensor for tensor in tensors if not _has_plain_data_file(tensor, weights)]
    _detach(tensors, weights)
    size = serialized_size(proto, weights)
    too_large = size > reader.PROTOBUF_LIMIT
    progress.start("Writing", size)
    data_files = []
    if (
        layout.external_data == "always"
        or was_external
        or (layout.external_data == "auto" and too_large)
    ):
        data_files = _write_data_files(tensors, weights, staging, layout, progress)
    with staging.create(weights.model_path) as (path, file):
        _write_chunks(proto, weights, file, progress)
    return Staged(path, data_files)


def serialized_size(proto: ModelProto, weights: Weights) -> int:
    """The size of the model's own file, with the payloads that were left behind."""
    return sum(map(len, _chunks(proto, weights)))


def movable_size(proto: ModelProto, weights: Weights) -> int:
    """How many of those bytes external data would take."""
    inline = (tensor for _, tensor in tensors_of(proto) if not is_external(tensor))
    return sum(weights.size(t) for t in inline if _large_raw_payload(t, weights) is not None)


def _may_keep_data_files(weights: Weights, staging: Staging, layout: Layout) -> bool:
    """In place, the data files stay, so copying them would only fill the disk."""
    source, destination = weights.model_path, staging.destination
    return (
        source is not None
        and layout.max_data_file_size is None
        and (path_folder(source), source.name) == (path_folder(destination), destination.name)
    )


def _has_plain_data_file(tensor: TensorProto, weights: Weights) -> bool:
    if not is_external(tensor):
        return False
    path = weights.data_file(external_entries(tensor).get("location", "")).origin
    return isinstance(path, Path) and not path.is_symlink() and path != weights.model_path


def _detach(tensors: list[TensorProto], weights: Weights) -> None:
    """Swap references to data files for tickets, which makes those tensors inline."""
    for tensor in tensors:
        if is_external(tensor) and (payload := weights.payload(tensor)) is not None:
            _clear_data(tensor)
            tensor.external_data.append(weights.ticket(payload))


def _clear_data(tensor: TensorProto) -> None:
    for field in (*_DATA_FIELDS, "external_data", "data_location"):
        tensor.ClearField(field)


def _chunks(proto: ModelProto, weights: Weights) -> list[bytes | Payload]:
    data, key = proto.SerializeToString(), weights.ticket_key.encode()

    def read(offset: int, length: int) -> bytes:
        return data[offset : offset + length]

    def has_ticket(field: wire.Field) -> bool:
        return data.find(key, field.body, field.end) >= 0

    def restore_payload(start: int, end: int) -> list[bytes | Payload]:
        fields = list(wire.fields(read, start, end))
        ticket = next(filter(has_ticket, fields))
        payload = weights.redeem(StringStringEntryProto.FromString(data[ticket.body : ticket.end]))
        # Fields go in the order of their numbers, as protobuf would write them.
        place = next(field.start for field in fields if field.number > payload.field)
        opening = data[start:place] + wire.header(payload.field, len(payload))
        return [opening, payload, data[place : ticket.start] + data[ticket.end : end]]

    return wire.TensorEditor[Payload](read, has_ticket, restore_payload).copy(0, len(data))


def _write_chunks(proto: ModelProto, weights: Weights, out: BinaryIO, progress: Progress) -> None:
    chunks = _chunks(proto, weights)
    if (size := sum(map(len, chunks))) > reader.PROTOBUF_LIMIT:
        raise OnnxlintError(
            f"as one file the model is {byte_size(size)}, over protobuf's limit of 2 GiB; "
            "it needs external data"
        )
    for chunk in chunks:
        if isinstance(chunk, bytes):
            progress.advance(out.write(chunk))
        else:
            chunk.write_to(out, progress)


def _large_raw_payload(tensor: TensorProto, weights: Weights) -> Payload | None:
    """A tensor's bytes as a data file holds them; None if it should stay inline."""
    if tensor.data_type in (TensorProto.STRING, TensorProto.UNDEFINED):
        return None
    if (size := stored_size(tensor.data_type, tensor.dims)) <= SMALL:
        return None
    payload = weights.payload(tensor)
    if payload is not None and payload.field in RAW_LAYOUT_FIELDS:
        return replace(payload, field=RAW_DATA)
    return Computed(partial(_convert, tensor, weights), size)


def _convert(tensor: TensorProto, weights: Weights) -> bytes:
    return raw_bytes(weights.array(tensor))


def _pack(
    tensors: list[TensorProto], weights: Weights, cap: int | None
) -> list[list[tuple[TensorProto, Payload, int]]]:
    """Each data file's tensors, with their offsets. A tensor over the cap gets its own file."""
    files: list[list[tuple[TensorProto, Payload, int]]] = []
    offset = 0
    for tensor in tensors:
        if (payload := _large_raw_payload(tensor, weights)) is None:
            continue
        if not files or (cap is not None and offset + len(payload) > cap):
            files.append([])
            offset = 0
        files[-1].append((tensor, payload, offset))
        offset += len(payload) + -len(payload) % ALIGNMENT
    return files


def _write_data_files(
    tensors: list[TensorProto],
    weights: Weights,
    staging: Staging,
    layout: Layout,
    progress: Progress,
) -> list[Path]:
    files, paths = _pack(tensors, weights, layout.max_data_file_size), []
    for number, placed in enumerate(files, 1):
        with staging.create(weights.model_path) as (temporary, out):
            for _, payload, offset in placed:
                out.write(bytes(offset - out.tell()))
                payload.write_to(out, progress)
        part = f".{number}-of-{len(files)}" if len(files) > 1 else ""
        paths.append(staging.add_companion(temporary, staging.destination.name + part, ".data"))
        for tensor, payload, offset in placed:
            _clear_data(tensor)
            tensor.data_location = TensorProto.EXTERNAL
            entries = {"location": paths[-1].name, "offset": offset, "length": len(payload)}
            for key, value in entries.items():
                tensor.external_data.add(key=key, value=str(value))
    return paths
