"""Run the new models one after another, and compare what they give with the original."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, helper

from onnxlint.errors import OnnxlintError
from onnxlint.files.reader import Skeleton, read_skeleton
from onnxlint.registry import Fidelity
from onnxlint.restructure.cutting import ancestors, tensors_by_name
from onnxlint.restructure.parts import Plan
from onnxlint.results import Verification
from onnxlint.session import Session
from onnxlint.verify.difference import Difference, difference
from onnxlint.verify.runtime import CannotRun
from onnxlint.verify.samples import nudged
from onnxlint.verify.trials import (
    INSTABILITY_MARGIN,
    Inconclusive,
    Tensors,
    Trial,
    accepted_trials,
    is_flat,
    require_memory,
    whole_runner,
)
from onnxlint.verify.whole import Differs, behind_amplifiers
from onnxlint.words import listing

# The share of an output's entries that rounding may flip behind an operator such as ArgMax.
_FLIPPED = 0.01


class Chain:
    """`final` are the files to be kept, and `unfixed` the same before their nodes were rewritten.

    `fixes` tells how each of the former compared with the latter.
    """

    def __init__(
        self,
        original: Session,
        plan: Plan,
        final: Sequence[Path],
        unfixed: Sequence[Path],
        fixes: Sequence[Verification],
    ) -> None:
        self._original, self._plan, self._final, self._unfixed = original, plan, final, unfixed
        self._doubts = [each.reason for each in fixes if each.status != "passed" and each.reason]
        ports = plan.outputs
        wanted = (ports[name].sources[0] if name in ports else name for name in plan.results)
        self._sources = dict(zip(plan.results, wanted, strict=True))
        self._reference = _ending_at(original, list(dict.fromkeys(self._sources.values())))

    def verify(self, given: Tensors | None) -> Verification:
        """Raises if they differ, so that no file takes its name."""
        errors, doubts = [], []
        try:
            require_memory(self._original)
            for trials in self._trials(given):
                try:
                    errors.append(self._compare(trials))
                except Inconclusive as doubt:
                    # Real inputs come first, and outweigh doubts that only noise has raised.
                    doubts += [] if errors else [str(doubt)]
        except Inconclusive as doubt:
            doubts.append(str(doubt))
        if doubts or given is None:
            doubts += self._doubts
        reason = "; ".join(dict.fromkeys(doubts)) or None
        return Verification("partial" if doubts else "passed", max(errors, default=None), reason)

    def _trials(self, given: Tensors | None) -> list[list[Trial]]:
        found: list[list[Trial]] = []
        try:
            with whole_runner(self._reference, (), lenient=True) as runner:
                try:
                    found += [] if given is None else [[(given, runner.run(given))]]
                except CannotRun as error:
                    raise OnnxlintError(
                        f"the original fails on --verify-inputs: {error}"
                    ) from error
                found.append(accepted_trials(runner, self._original.model.inputs))
        except CannotRun as error:
            if not found:
                raise Inconclusive(f"onnxruntime cannot run the original ({error})") from error
        return found

    def _compare(self, trials: list[Trial]) -> float:
        feeds = [each for each, _ in trials]
        expected = [self._as_results(outputs) for _, outputs in trials]
        actual = self._run(self._final, feeds)
        gaps = self._gaps(expected, actual)
        fidelity = Fidelity.UNSAFE if self._original.settings.unsafe_fixes else Fidelity.ROUNDING
        if wrong := _wrong(gaps, fidelity):
            raise self._excuse(wrong, expected, actual, feeds)
        if len(trials) > 1 and all(is_flat(expected, name) for name in self._sources):
            raise Inconclusive("the original gives a constant output on noise")
        return max(gap.error for gap in gaps.values())

    def _excuse(
        self,
        wrong: dict[str, Difference],
        expected: list[Tensors],
        actual: list[Tensors],
        feeds: list[Tensors],
    ) -> Inconclusive:
        """The doubt, where rounding accounts for every difference. Otherwise this raises."""
        amplified = behind_amplifiers(
            self._original.model.graph, lambda node: node.output.data is None
        )
        if all(self._sources[name] in amplified for name in wrong):
            pairs = list(zip(expected, actual, strict=True))
            # Each fix has compared its amplifiers' inputs, so that leaves the restructuring.
            if all(_mostly_agree(a[n], b[n]) for n in wrong for a, b in pairs) or not _wrong(
                self._gaps(expected, self._run(self._unfixed, feeds)), Fidelity.ROUNDING
            ):
                return Inconclusive(
                    f"{listing(wrong, 2)} differ after operators such as ArgMax or TopK, "
                    "which amplify rounding"
                )
        with whole_runner(self._reference, (), lenient=True) as runner:
            moved = [runner.run({name: nudged(x) for name, x in each.items()}) for each in feeds]
        noise = self._gaps(expected, list(map(self._as_results, moved)))
        for name, gap in wrong.items():
            if gap.error > INSTABILITY_MARGIN * noise[name].error:
                raise Differs(f"'{name}' differs from the original {gap}")
        name = next(iter(wrong))
        return Inconclusive(
            f"the original is unstable: a 1-ulp change of input moves '{name}' {noise[name]}"
        )

    def _as_results(self, outputs: Tensors) -> Tensors:
        ports = self._plan.outputs
        return {n: ports[n].take(outputs) if n in ports else outputs[n] for n in self._sources}

    def _gaps(self, expected: list[Tensors], actual: list[Tensors]) -> dict[str, Difference]:
        return {
            name: difference([each[name] for each in expected], [each[name] for each in actual])
            for name in self._sources
        }

    def _run(self, paths: Sequence[Path], feeds: list[Tensors]) -> list[Tensors]:
        known = [dict(each) for each in feeds]
        ports = self._plan.inputs  # Only the first part has inputs in a new form.
        try:
            for path in paths:
                with whole_runner(read_skeleton(path), ()) as runner:
                    for tensors in known:
                        adapted = {name: port.take(tensors) for name, port in ports.items()}
                        tensors |= runner.run(tensors | adapted)
                ports = {}
        except CannotRun as error:
            raise Differs(f"the result does not run: {error}") from error
        return known


def _ending_at(original: Session, names: list[str]) -> Skeleton:
    """The file's own nodes, as far as those tensors. A tail that is cut off need not even run."""
    skeleton = original.skeleton
    if set(names) == {info.name for info in skeleton.proto.graph.output}:
        return skeleton
    proto, tensors = ModelProto(), tensors_by_name(original.model)
    proto.CopyFrom(skeleton.proto)
    nodes = sorted(ancestors(tensors[name] for name in names), key=lambda node: node.order)
    del proto.graph.node[:], proto.graph.output[:]
    proto.graph.node.extend(node.proto for node in nodes)
    proto.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    return replace(skeleton, proto=proto)


def _wrong(gaps: dict[str, Difference], fidelity: Fidelity) -> dict[str, Difference]:
    return {n: gap for n, gap in gaps.items() if not gap.is_within(fidelity, whole_model=True)}


def _mostly_agree(old: Any, new: Any) -> bool:
    if not isinstance(old, np.ndarray) or old.shape != new.shape or old.dtype.kind not in "fiub":
        return False
    return bool(np.count_nonzero(~np.isclose(old, new, atol=1e-5)) <= _FLIPPED * old.size)
