"""onnx's text formats, told apart by their suffix."""

import re
import warnings
from itertools import accumulate
from pathlib import Path

import onnx

from onnxlint.errors import OnnxlintError, first_line
from onnxlint.files.sniff import HEAD, recognise
from onnxlint.files.text import read_text

_FORMATS = {
    ".onnxtxt": "onnxtxt",
    ".onnxtext": "onnxtxt",
    ".textproto": "textproto",
    ".txtpb": "textproto",
    ".pbtxt": "textproto",
    ".prototxt": "textproto",
    ".json": "json",
    ".onnxjson": "json",
}
_MAX_NESTING = 200
_BRACKET_OUTSIDE_TEXT = r'"[^"\\]*(?:\\.[^"\\]*)*"?|#[^\n]*|([(){}])'


def text_format(path: Path) -> str | None:
    return _FORMATS.get(path.suffix.lower())


def parse_text(path: Path, kind: str) -> bytes:
    """The same model in binary form."""
    with path.open("rb") as file:
        if description := recognise(file.read(HEAD)):
            raise OnnxlintError(f"not an ONNX model: it is {description}")
    try:
        text = read_text(path)
        if _nesting(text) > _MAX_NESTING:
            raise ValueError("its graphs are nested too deeply")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model = onnx.load_model_from_string(text, format=kind)
        if not model.HasField("graph"):
            raise ValueError("it holds no graph")
        return model.SerializeToString()
    except OSError:
        raise
    except Exception as error:  # Each format's parser has errors of its own.
        raise OnnxlintError(f"not an ONNX model in {kind} form: {_reason(error)}") from error


def _reason(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "it is not text"
    if isinstance(error, onnx.parser.ParseError):
        # Its lines are the position, the text there, and what was expected.
        report = error.args[0]
        lines = (report.decode(errors="replace") if isinstance(report, bytes) else report).split(
            "\n"
        )
        return f"{lines[0]} {lines[-1]}"[:400] if len(lines) > 1 else lines[0][:400]
    return first_line(error)


def _nesting(text: str) -> int:
    """The deepest brackets: onnx's text parser overflows the stack on too many."""
    brackets = re.findall(_BRACKET_OUTSIDE_TEXT, text, re.DOTALL)
    return max(accumulate(1 if b in "({" else -1 for b in brackets if b), default=0)
