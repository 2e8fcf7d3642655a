"""Read the names of a detector's head tensors from a file in protobuf's text format."""

import re
from collections.abc import Collection
from pathlib import Path

from onnxlint.errors import OnnxlintError, first_line

_LARGEST = 16 << 20
_STRING = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_TOKEN = re.compile(rf"#[^\n]*|({_STRING})|([\w.+-]+|[{{}}<>])|(\S)")


def read_heads(path: Path, fields: Collection[str]) -> tuple[str, ...]:
    """The strings of these fields, at any depth. The file's schema is the vendor's own."""
    heads: dict[str, None] = {}
    field = ""
    for string, word, mark in _TOKEN.findall(_read(path)):
        if mark in ('"', "'"):
            raise OnnxlintError(f"{path}: a string is not closed")
        if string and field in fields:
            heads[re.sub(r"""\\(["'\\])""", r"\1", string[1:-1])] = None
        field = word or field
    if not heads:
        raise OnnxlintError(f"{path}: it names no head tensor with {', '.join(fields)}")
    return tuple(heads)


def _read(path: Path) -> str:
    try:
        if path.exists() and (not path.is_file() or path.stat().st_size > _LARGEST):
            raise OnnxlintError(f"{path}: not a text file of a few megabytes at most")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise OnnxlintError(f"{path}: not UTF-8 text") from error
    except (OSError, ValueError) as error:
        raise OnnxlintError(f"{path}: {first_line(error)}") from error
