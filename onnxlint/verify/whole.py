"""Compare the written model with the original, end to end."""

import os
import tempfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, helper

from onnxlint.errors import OnnxlintError
from onnxlint.files.reader import Skeleton
from onnxlint.files.staging import Staging
from onnxlint.files.writer import Layout, stage_model
from onnxlint.fixing.fixer import Journal
from onnxlint.graph.ir import Value
from onnxlint.graph.model import Model
from onnxlint.graph.tensor import is_float
from onnxlint.results import Verification
from onnxlint.session import Session
from onnxlint.verify.difference import Difference, difference
from onnxlint.verify.local import LocalChecker
from onnxlint.verify.runtime import CannotRun, Runner
from onnxlint.verify.samples import INTEGER_RANGES, OPEN_SIZES, expected_switches, nudged, sample
from onnxlint.words import byte_size, count, listing

Tensors = dict[str, Any]

# A change in the last digit of their input can change their output outright.
_AMPLIFIERS = frozenset(
    "ArgMax ArgMin TopK NonMaxSuppression Hardmax Round Floor Ceil Sign Equal Less LessOrEqual "
    "Greater GreaterOrEqual NonZero Unique QuantizeLinear DynamicQuantizeLinear Cast".split()
)
_RANDOM = ("RandomNormal", "RandomUniform", "Multinomial", "Bernoulli")
_PROBED_ELEMENTS = 1 << 25
# How many times further than a nudge of its input moves the original a result may lie.
_INSTABILITY_MARGIN = 100


class _Inconclusive(Exception):
    """The run from end to end shows nothing, either way."""


def compare_models(
    original: Session, written: Session, journal: Journal, local: LocalChecker
) -> Verification:
    """Raises if the two differ, so that the written model never takes its name."""
    comparison = _Comparison(original, written, journal)
    try:
        comparison.run()
        if hidden := [node for node in local.unchecked if node.graph.owner is not None]:
            raise _Inconclusive(f"'{hidden[0].label}' is in a body that may not have run")
    except _Inconclusive as doubt:
        alone = f"{count(local.checked, 'rewrite')} matched when run alone"
        if local.unchecked:
            alone += f", and {len(local.unchecked):,} could not run"
        reason = f"{doubt}; {alone}" if local.checked or local.unchecked else str(doubt)
        if comparison.max_error is None and not local.checked:
            return Verification("skipped" if not journal.applied else "partial", None, reason)
        error = local.max_error if comparison.max_error is None else comparison.max_error
        return Verification("partial", error, reason)
    return Verification("passed", comparison.max_error)


class _Comparison:
    def __init__(self, original: Session, written: Session, journal: Journal) -> None:
        self._original, self._written, self._fidelity = original, written, journal.fidelity
        self._outputs = [value.name for value in written.model.graph.outputs]
        self._amplified, amplifier_inputs = _amplified(written.model)
        self._probes = self._choose_probes(
            [*amplifier_inputs, *(v.name for v in journal.rewritten)]
        )
        self.max_error: float | None = None

    def _choose_probes(self, names: Iterable[str]) -> list[str]:
        """Inner tensors to compare too, since an output can hide a change or blow one up."""
        old = {name for node in self._original.skeleton.proto.graph.node for name in node.output}
        new = {value.name: value for node in self._written.model.graph for value in node.outputs}
        probes, budget = [], _PROBED_ELEMENTS
        for name in dict.fromkeys(names):
            value = new.get(name)
            if value and name in old and not value.is_output and is_float(value.dtype):
                size = value.size if value.is_static else 1 << 16
                if size <= budget:
                    probes.append(name)
                    budget -= size
        return probes

    def run(self) -> None:
        _require_memory(self._original)
        try:
            with _runner(self._original.skeleton, self._probes) as old:
                trials = _accepted_trials(old, self._written.model.inputs)
        except CannotRun as error:
            raise _Inconclusive(f"onnxruntime cannot run the original ({error})") from error
        try:
            with _runner(self._written.skeleton, self._probes) as new:
                results = [new.run(feeds) for feeds, _ in trials]
        except CannotRun as error:
            raise OnnxlintError(f"nothing was written: the result does not run: {error}") from error
        expected = [result for _, result in trials]
        gaps = self._gaps(expected, results)
        if wrong := [
            n for n, gap in gaps.items() if not gap.is_within(self._fidelity, whole_model=True)
        ]:
            self._explain(wrong, gaps, trials)
        self.max_error = max((gaps[name].error for name in self._outputs), default=0.0)
        if self._written.model.inputs and all(_is_flat(expected, name) for name in self._outputs):
            raise _Inconclusive("the original gives a constant output on noise")

    def _gaps(self, expected: list[Tensors], actual: list[Tensors]) -> dict[str, Difference]:
        return {
            name: difference([each[name] for each in expected], [each[name] for each in actual])
            for name in (*self._outputs, *self._probes)
        }

    def _explain(
        self, wrong: list[str], gaps: dict[str, Difference], trials: list[tuple[Tensors, Tensors]]
    ) -> None:
        """Raise a doubt if rounding accounts for every difference, else an error."""
        if self._fidelity and all(name in self._amplified for name in wrong):
            raise _Inconclusive(
                f"{listing(wrong, 2)} differ after operators such as ArgMax or TopK, "
                "which amplify rounding; their inputs match"
            )
        with _runner(self._original.skeleton, self._probes) as old:
            moved = [old.run({n: nudged(x) for n, x in feeds.items()}) for feeds, _ in trials]
        noise = self._gaps([result for _, result in trials], moved)
        for name in wrong:
            is_amplified = self._fidelity and name in self._amplified
            if gaps[name].error > _INSTABILITY_MARGIN * noise[name].error and not is_amplified:
                raise OnnxlintError(
                    f"nothing was written: '{name}' differs from the original {gaps[name]}"
                )
        raise _Inconclusive(
            "the original is unstable: "
            f"a 1-ulp change of input moves '{wrong[0]}' {noise[wrong[0]]}"
        )


def _amplified(model: Model) -> tuple[set[str], list[str]]:
    """The tensors behind an amplifier, and the inputs of the amplifiers."""
    behind: set[str] = set()
    inputs = []
    for node in model.graph:
        amplifies = node.op in _AMPLIFIERS and is_float(node.input(0).dtype)
        if node.op == "Cast" and is_float(node.output.dtype):
            amplifies = False
        if amplifies:
            inputs += [value.name for value in node.inputs if value and value.data is None]
        if amplifies or any(value.name in behind for value in node.reads()):
            behind.update(value.name for value in node.outputs if value)
    return behind, inputs


def _accepted_trials(old: Runner, inputs: list[Value]) -> list[tuple[Tensors, Tensors]]:
    is_open = not all(value.is_static for value in inputs)
    has_integers = not all(is_float(value.dtype) for value in inputs)
    ranges = INTEGER_RANGES[1:] if has_integers else INTEGER_RANGES[:1]
    refusals = []
    sizes = OPEN_SIZES[::-1] if is_open else (1,)
    settings: list[Tensors] = [*filter(None, [expected_switches(inputs)]), {}]
    for switches, size, integers in product(settings, sizes, ranges):
        rng = np.random.default_rng(0)
        try:
            feeds = [{v.name: sample(v, rng, integers, size) for v in inputs} for _ in range(2)]
            feeds = [each | switches for each in feeds]
            return [(each, old.run(each)) for each in feeds]
        except CannotRun as error:
            refusals.append(error)
    raise refusals[0]


def _is_flat(results: list[Tensors], name: str) -> bool:
    return difference(results[0][name], results[1][name]).error == 0


def _require_memory(session: Session) -> None:
    model = session.model
    size = model.file_size + sum(path.stat().st_size for path in model.weights.data_paths())
    if (free := _available_memory()) is not None and size * 1.25 > free:
        raise _Inconclusive(f"the whole model needs more than the {byte_size(free)} of free memory")


def _available_memory() -> int | None:
    limits = []
    for path, prefix, unit in (
        ("/proc/meminfo", "MemAvailable:", 1024),
        ("/sys/fs/cgroup/memory.max", "", 1),
    ):
        try:
            line = next(x for x in Path(path).read_text().splitlines() if x.startswith(prefix))
            limits.append(int(line.removeprefix(prefix).split()[0]) * unit)
        except (OSError, ValueError, StopIteration):
            continue
    if not limits and hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2)
    return min(limits, default=None)


@contextmanager
def _runner(skeleton: Skeleton, probes: Collection[str]) -> Iterator[Runner]:
    """Run a copy with more outputs and seeded random nodes, its weights mapped from a file."""
    proto = ModelProto()
    proto.CopyFrom(skeleton.proto)
    proto.graph.output.extend(map(helper.make_empty_tensor_value_info, probes))
    _prepare(proto.graph)
    with tempfile.TemporaryDirectory(prefix="onnxlint-", ignore_cleanup_errors=True) as folder:
        try:
            with Staging(path := Path(folder, "model.onnx")) as staging:
                staging.commit(stage_model(proto, skeleton.weights, staging, Layout("always")).path)
        except OnnxlintError as error:
            raise _Inconclusive(f"the comparison has no room: {error}") from error
        yield Runner(path)


def _prepare(graph: GraphProto) -> None:
    for node in graph.node:
        node.ClearField("name")  # onnxruntime refuses duplicates, which the fix may have mended.
        if node.op_type.startswith(_RANDOM) and all(a.name != "seed" for a in node.attribute):
            seed = zlib.crc32(node.output[0].encode()) % (1 << 20)
            node.attribute.append(helper.make_attribute("seed", float(seed)))
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _prepare(attribute.g)
