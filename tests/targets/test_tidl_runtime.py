"""TIDL 10.1 to 11.2 run in onnxruntime 1.15, which has few CPU kernels at opset 19."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from helpers import build, built_in_target, check, fix, fix_and_verify, random_inputs, run_model

X = "float[1, 4, 8, 8] x"
BODY = "(int64 i, bool go, float[1,4,8,8] v) => (bool again, float[1,4,8,8] w)"
CONSTANTS = {
    "flat": [1, 256],
    "pads": [0, 0, 1, 1, 0, 0, 1, 1],
    "step": 0.1,
    "zero": np.int8(0),
    "turns": 100,
    "yes": np.bool_(True),
    "axes": [2],
    "twice": [1.0, 1.0, 2.0, 2.0],
}
WITHOUT_KERNELS = {
    "AveragePool": "y = AveragePool<kernel_shape=[2, 2], strides=[2, 2]>(x)",
    "Cast": "y = Cast<to=6>(x)",
    "CastLike": "y = CastLike(x, turns)",
    "DequantizeLinear": "q = DequantizeLinear(zero, step) y = Add(x, q)",
    "Equal": "y = Equal(x, step)",
    "Identity": "y = Identity(x)",
    "If": "y = If(yes) <then_branch = a () => (p) { p = Relu(x) }, "
    "else_branch = b () => (q) { q = Neg(x) }>",
    "Loop": f"y = Loop(turns, yes, x) <body = b {BODY} {{ again = And(go, go) w = Sin(v) }}>",
    "Pad": "y = Pad(x, pads)",
    "QuantizeLinear": "y = QuantizeLinear(x, step, zero)",
    "Reshape": "y = Reshape(x, flat)",
    "Scan": "y = Scan<num_scan_inputs=1, body = b (float[4,8,8] v) => (w) { w = Sin(v) }>(x)",
    "Shape": "y = Shape(x)",
    "Size": "y = Size(x)",
}
WITH_KERNELS = {
    "Mish": "y = Mish(x)",
    "ReduceMax": "y = ReduceMax(x, axes)",
    "Resize": 'y = Resize(x, "", twice)',
    "Split": "y, z = Split<axis=1, num_outputs=2>(x)",
}
RESTATED = {
    "dilated": "y = AveragePool<kernel_shape=[2, 2], dilations=[2, 2]>(x)",
    "wrapped": 'y = Pad<mode="wrap">(x, pads)',
}


def model_of(body, opset):
    used = {name: value for name, value in CONSTANTS.items() if name in body}
    return build(X, body, opset, 9 if opset < 21 else 10, **used)


def test_a_node_without_a_kernel_is_an_error_on_the_cpu_and_advice_when_offloaded():
    model = model_of("r = Relu(x) y = Reshape(r, flat)", 19)
    for options, severity in (({}, "advice"), ({"deny_list": "Reshape"}, "error")):
        [finding] = check(model, "tidl", options).findings
        assert (finding.rule, finding.severity) == ("opset-version", severity)
        assert fix_and_verify(model, "tidl", options).model.opset_import[0].version == 18
    assert check(model, "tidl@11_02_17_00").findings == []
    assert check(model_of("y = Relu(x)", 19)).findings == []


def test_an_operator_that_came_with_opset_19_keeps_the_model_there():
    body = "y = DeformConv(x, w, offsets)"
    model = build(f"{X}, float[1, 18, 6, 6] offsets", body, 20, 9, w=(4, 4, 3, 3))
    fixed = fix(model, verify=False)
    assert (fixed.model.opset_import[0].version, fixed.left) == (19, [])


def run_in_old_runtime(models, folder):
    """The errors of the models that do not open. The others must give today's results."""
    for name, model in models.items():
        onnx.save(model, folder / f"{name}.onnx")
        np.savez(folder / f"{name}.in.npz", **random_inputs(model))
    script = Path(__file__).with_name("old_runtime.py")
    errors = json.loads(subprocess.check_output([os.environ["OLD_RUNTIME_PYTHON"], script, folder]))
    for name in models.keys() - errors:
        expected = run_model(models[name], random_inputs(models[name]))
        for old, new in zip(np.load(folder / f"{name}.out.npz").values(), expected, strict=True):
            np.testing.assert_allclose(old * 1.0, new * 1.0, atol=1e-5, err_msg=name)
    return errors


@pytest.mark.old_runtime
def test_the_table_lists_the_kernels_that_are_missing(tmp_path):
    models = {op: model_of(body, 19) for op, body in (WITHOUT_KERNELS | WITH_KERNELS).items()}
    listed = set(built_in_target("tidl").rules["opset-version"].no_cpu_kernel.ops)
    assert run_in_old_runtime(models, tmp_path).keys() == listed - {"DeformConv"}


@pytest.mark.old_runtime
@pytest.mark.parametrize("opset", [19, 20, 21, 23])
def test_what_fix_writes_opens_and_runs(tmp_path, opset):
    models = {name: model_of(body, opset) for name, body in (WITH_KERNELS | RESTATED).items()}
    fixed = {name: fix(model).model for name, model in models.items()}
    for op, body in WITHOUT_KERNELS.items():  # Denied, so that no rewrite takes them away.
        fixed[op] = fix(model_of(body, opset), options={"deny_list": op}).model
    assert run_in_old_runtime(fixed, tmp_path) == {}
