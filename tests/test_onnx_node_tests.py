"""onnx's own node tests: an outside suite that no rewrite was written for.

The ordinary run takes every 12th case; `ONNXLINT_LONG_TESTS=1` takes them all.
"""

import warnings
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from onnxlint.tables.files import target_folders

from helpers import LONG, fix, releases_of, run_model

pytestmark = pytest.mark.slow

STEP = 1 if LONG else 12
RANDOM = ("bernoulli", "training_dropout", "random", "multinomial")


def targets():
    """Every release in the long run; else each target's default."""
    return [spec for name in target_folders() for spec in (releases_of(name) if LONG else [name])]


@cache
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(collect_testcases(None), key=lambda case: case.name)


def plain(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def variants(case):
    """The case as it is, and with every input but the first as a constant."""
    feeds = {
        info.name: plain(np.asarray(value) if isinstance(value, np.generic) else value)
        for info, value in zip(case.model.graph.input, case.data_sets[0][0], strict=False)
    }
    yield case.model, feeds
    constants = {name: v for name, v in list(feeds.items())[1:] if isinstance(v, np.ndarray)}
    if constants:
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        model.ir_version = max(model.ir_version, 4)
        for info in [info for info in model.graph.input if info.name in constants]:
            model.graph.input.remove(info)
            model.graph.initializer.append(numpy_helper.from_array(constants[info.name], info.name))
        yield model, {name: value for name, value in feeds.items() if name not in constants}


def matches(actual, expected, case):
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(
            map(matches, actual, expected, [case] * len(actual))
        )
    actual, expected = np.asarray(actual), np.asarray(plain(expected))
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    peak = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    floor = 8 * float(np.finfo(np.result_type(expected.dtype)).eps) * peak
    return np.allclose(actual, expected, case.rtol, max(case.atol, floor), equal_nan=True)


def runs_right(model, feeds, case):
    """None if onnxruntime cannot run it."""
    try:
        return matches(run_model(model, feeds), list(case.data_sets[0][1]), case)
    except Exception:
        return None


def faults(case, target):
    for model, feeds in variants(case):
        try:
            fixed = fix(model, target, verify=False)
        except Exception as error:
            yield f"{case.name}: {error!r}"
            continue
        # A rewrite that would make the model worse is rightly left out.
        if skipped := [s for s in fixed.result.fix.skipped if "the model would" not in s.reason]:
            yield f"{case.name}: {skipped}"
        changed = fixed.result.fix.applied and not any(word in case.name for word in RANDOM)
        verdict = runs_right(fixed.model, feeds, case) if changed else True
        # Where onnxruntime lacks an operator, or gets it wrong itself, nothing can be said.
        if not verdict and runs_right(model, feeds, case):
            what = "does not run" if verdict is None else "is wrong"
            yield f"{case.name}: {what} after {sorted(fixed.rewrites)}"


@pytest.mark.parametrize("target", targets())
def test_no_crash_and_no_wrong_output(target):
    assert [fault for case in cases()[::STEP] for fault in faults(case, target)] == []


def test_reading_and_writing_loses_no_field():
    for case in cases()[::STEP]:
        written = fix(case.model, "onnx", verify=False, select=["external-data"]).model
        assert written == case.model, case.name
