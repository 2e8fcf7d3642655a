"""Run a model in onnxruntime, exactly as it is written."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

# onnxruntime otherwise refuses a new opset even when it has every operator in the model.
os.environ.setdefault("ALLOW_RELEASED_ONNX_OPSET_ONLY", "0")
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
# Many messages begin with the C++ file and the signature of the function that threw.
_THROWER = re.compile(
    r"\S+\.(?:cc|h):\d+ (?:[^\s(]+ ){0,4}[^\s(]+(?:\((?:[^()]|\([^()]*\))*\))+"
    r"(?: const)?(?: \[with [^\]]*\])? "
)


class CannotRun(Exception):
    """onnxruntime refused a model, or the inputs that it was given."""


class TooSlow(CannotRun):
    """A run was stopped: on made-up inputs a Loop may never end."""


class Runner:
    def __init__(
        self, model: bytes | Path, *, data_folder: Path | None = None, patience: float | None = None
    ) -> None:
        """`patience` is for whole models: the seconds that a run may take, on every core."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.enable_cpu_mem_arena = False
        # Packing would hold a second copy of the weights.
        options.add_session_config_entry("session.disable_prepacking", "1")
        if data_folder is not None:
            options.add_session_config_entry(_DATA_FOLDER, str(data_folder))
        self._patience = patience
        if isinstance(model, bytes) and patience is None:
            options.intra_op_num_threads = 1  # Starting threads costs more than a few nodes do.
        try:
            self._session = onnxruntime.InferenceSession(
                model, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # onnxruntime's errors share no base class.
            raise CannotRun(_reason(error)) from error

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        session = self._session
        try:
            wanted = {info.name: feeds[info.name] for info in session.get_inputs()}
            names = [info.name for info in session.get_outputs()]
            results = session.run(None, wanted) if self._patience is None else self._watch(wanted)
            return dict(zip(names, results, strict=True))
        except TooSlow:
            raise
        except Exception as error:
            raise CannotRun(_reason(error)) from error

    def _watch(self, feeds: Mapping[str, Any]) -> Any:
        """Run in another thread, so that Ctrl-C and the clock can stop it."""
        from concurrent.futures import ThreadPoolExecutor

        import onnxruntime

        options = onnxruntime.RunOptions()
        options.log_severity_level = 4
        with ThreadPoolExecutor(1) as pool:
            try:
                return pool.submit(self._session.run, None, feeds, options).result(self._patience)
            except TimeoutError:
                raise TooSlow(f"a run took over {self._patience:g} seconds") from None
            finally:
                options.terminate = True

    def close(self) -> None:
        """Let go of the weights now, though others may still refer to this object."""
        self._session = None


def _reason(error: Exception) -> str:
    line = str(error).strip().partition("\n")[0] or type(error).__name__
    reason = _THROWER.sub("", line.split(" : ", 3)[-1])
    return reason.split(" failed:", 1)[-1].strip()[:200]
