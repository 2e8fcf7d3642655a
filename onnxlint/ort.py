"""How every onnxruntime session starts."""

from typing import Any

owns_process = False
"""Set by the command. A program that imports onnxlint keeps its own level of logging."""


def plain_options() -> Any:
    """For a session that runs the nodes as they are written, and logs nothing."""
    import onnxruntime

    if owns_process:  # Some kernels warn through the process's logger, not their session's.
        onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return options
