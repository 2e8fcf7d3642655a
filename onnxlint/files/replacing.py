"""Which existing files an output may replace: empty ones, and those of its own kind."""

from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from onnxlint.errors import OnnxlintError, first_line
from onnxlint.files.reader import read_skeleton
from onnxlint.files.staging import is_stream
from onnxlint.files.text_formats import text_format


class FileKind(Struct, frozen=True):
    noun: str
    suffixes: Collection[str]
    is_in: Callable[[Path], bool]
    """Whether a file of any name holds one."""


def require_replaceable(path: Path, kind: FileKind) -> None:
    try:
        if is_stream(path) or not path.is_file() or not path.stat().st_size:
            return
        if path.suffix.lower() in kind.suffixes or kind.is_in(path):
            return
    except OSError as error:
        raise OnnxlintError(f"cannot write {path}: {first_line(error)}") from error
    raise OnnxlintError(f"{path} exists and is not {kind.noun}; remove it, or name another file")


def _holds_a_model(path: Path) -> bool:
    with suppress(OnnxlintError):
        return not text_format(path) and read_skeleton(path).proto.ir_version > 0
    return False


MODEL = FileKind("an ONNX model", (".onnx",), _holds_a_model)
