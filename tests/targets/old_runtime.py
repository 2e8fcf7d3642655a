"""Runs in the old onnxruntime's environment: each NAME.onnx on NAME.in.npz, to NAME.out.npz.

It prints the models that do not open, each with its error, as a JSON object.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime

assert onnxruntime.__version__ == "1.15.0"
options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
options.log_severity_level, options.intra_op_num_threads = 4, 1
errors = {}
for path in Path(sys.argv[1]).glob("*.onnx"):
    try:
        session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    except Exception as error:
        errors[path.stem] = str(error)
        continue
    feeds = dict(np.load(path.with_suffix(".in.npz")))
    np.savez(path.with_suffix(".out.npz"), *session.run(None, feeds))
print(json.dumps(errors))
