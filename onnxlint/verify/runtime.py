"""Run a model in onnxruntime, exactly as it is written."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnxlint.errors import first_line

# onnxruntime otherwise refuses a new opset even when it has every operator in the model.
os.environ.setdefault("ALLOW_RELEASED_ONNX_OPSET_ONLY", "0")


class CannotRun(Exception):
    """onnxruntime refused a model, or the inputs that it was given."""


class Runner:
    def __init__(self, model: bytes | Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.enable_cpu_mem_arena = False
        # Packing would hold a second copy of the weights.
        options.add_session_config_entry("session.disable_prepacking", "1")
        if isinstance(model, bytes):
            options.intra_op_num_threads = 1  # Starting threads costs more than a few nodes do.
        try:
            self._session = onnxruntime.InferenceSession(
                model, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # onnxruntime's errors share no base class.
            raise CannotRun(_reason(error)) from error

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        session = self._session
        wanted = {info.name: feeds[info.name] for info in session.get_inputs()}
        names = [info.name for info in session.get_outputs()]
        try:
            return dict(zip(names, session.run(None, wanted), strict=True))
        except Exception as error:
            raise CannotRun(_reason(error)) from error


def _reason(error: Exception) -> str:
    reason = first_line(error).split(" : ", 3)[-1]
    return reason.split(" failed:", 1)[-1].strip()[:200]
