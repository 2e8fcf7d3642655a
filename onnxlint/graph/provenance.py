"""Find the user's own line of Python in the stack trace that an exporter recorded."""

import re
from dataclasses import dataclass
from functools import lru_cache

from onnxlint.graph.ir import Node, text

_STACK_TRACE_KEY = "pkg.torch.onnx.stack_trace"
# Python's form lists the innermost frame last, TorchScript's lists it first.
_PYTHON_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)[^\n]*(?:\n +(?!File ")(\S[^\n]*))?')
_TORCHSCRIPT_FRAME = re.compile(r"^ *([^\n]+?\.py|<[^\n>]+>)\((\d+)\): ()", re.MULTILINE)
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]|[/\\]lib[/\\]python3|^<", re.IGNORECASE)
_FRAMEWORK = re.compile(r"(^|[/\\])(torch|onnxscript)[/\\]|^<")


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    code: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.code}".removesuffix(": ")


def user_frame(node: Node) -> Frame | None:
    """The innermost frame outside installed packages; failing that, outside the framework."""
    proto = node.origin.proto
    traces = [entry.value for entry in proto.metadata_props if entry.key == _STACK_TRACE_KEY]
    frames = (_frame_in(text(trace)) for trace in (*traces, proto.doc_string) if trace)
    return next(filter(None, frames), None)


@lru_cache(maxsize=256)  # Each layer of a network has the same traces.
def _frame_in(trace: str) -> Frame | None:
    found = _PYTHON_FRAME.findall(trace)[::-1] or _TORCHSCRIPT_FRAME.findall(trace)
    frames = [Frame(file, int(line[:9]), code.strip()) for file, line, code in found]
    for foreign in (_INSTALLED, _FRAMEWORK):
        for frame in frames:
            if not foreign.search(frame.file) and not _FRAMEWORK.search(frame.file):
                return frame
    return None
