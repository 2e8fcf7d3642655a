"""Run the new models one after another, and compare what they give with the original."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, helper

from onnxlint.files.reader import Skeleton, read_skeleton
from onnxlint.graph.ordering import ancestors
from onnxlint.registry import Fidelity
from onnxlint.restructure.cutting import tensors_by_name
from onnxlint.restructure.parts import Plan
from onnxlint.results import Verification
from onnxlint.session import Session
from onnxlint.verify import trials, whole
from onnxlint.verify.runtime import CannotRun
from onnxlint.verify.trials import Batch, Inconclusive, Tensors
from onnxlint.verify.whole import Differs, Gaps, beyond_tolerance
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
            trials.require_memory(self._original)
            inputs = self._original.model.inputs
            for batch in trials.run_original(self._reference, (), inputs, given):
                try:
                    errors.append(self._compare(batch))
                except Inconclusive as doubt:
                    # Real inputs come first, and outweigh doubts that only noise has raised.
                    doubts += [] if errors else [str(doubt)]
        except Inconclusive as doubt:
            doubts.append(str(doubt))
        if doubts or given is None:
            doubts += self._doubts
        reason = "; ".join(dict.fromkeys(doubts)) or None
        return Verification("partial" if doubts else "passed", max(errors, default=None), reason)

    def _compare(self, batch: Batch) -> float:
        expected = list(map(self._as_results, batch.expected))
        actual = self._run(self._final, batch.feeds)
        gaps = self._gaps(expected, actual)
        fidelity = Fidelity.UNSAFE if self._original.settings.unsafe_fixes else Fidelity.ROUNDING
        if wrong := beyond_tolerance(gaps, fidelity):
            raise self._excuse(wrong, expected, actual, batch)
        if not batch.is_given and all(trials.is_flat(expected, name) for name in self._sources):
            raise Inconclusive("the original gives a constant output on noise")
        return max(gap.error for gap in gaps.values())

    def _excuse(
        self, wrong: Gaps, expected: list[Tensors], actual: list[Tensors], batch: Batch
    ) -> Inconclusive:
        """The doubt, where rounding accounts for every difference. Otherwise this raises."""
        amplified = whole.behind_amplifiers(
            self._original.model.graph, lambda node: node.output.data is None
        )
        if all(self._sources[name] in amplified for name in wrong):
            pairs = list(zip(expected, actual, strict=True))
            is_slight = all(_mostly_agree(a[name], b[name]) for name in wrong for a, b in pairs)
            # Each fix has compared its amplifiers' inputs, so that leaves the restructuring.
            if is_slight or self._matches_unfixed(expected, batch):
                return Inconclusive(
                    f"{listing(wrong, 2)} differ after operators such as ArgMax or TopK, "
                    "which amplify rounding"
                )
        moved = list(map(self._as_results, trials.run_nudged(self._reference, (), batch)))
        return whole.instability(wrong, self._gaps(expected, moved), batch)

    def _matches_unfixed(self, expected: list[Tensors], batch: Batch) -> bool:
        gaps = self._gaps(expected, self._run(self._unfixed, batch.feeds))
        return not beyond_tolerance(gaps, Fidelity.ROUNDING)

    def _as_results(self, outputs: Tensors) -> Tensors:
        ports = self._plan.outputs
        return {n: ports[n].take(outputs) if n in ports else outputs[n] for n in self._sources}

    def _gaps(self, expected: list[Tensors], actual: list[Tensors]) -> Gaps:
        return whole.gaps_between(expected, actual, self._sources)

    def _run(self, paths: Sequence[Path], feeds: list[Tensors]) -> list[Tensors]:
        known = [dict(each) for each in feeds]
        ports = self._plan.inputs  # Only the first part has inputs in a new form.
        try:
            for path in paths:
                with trials.whole_runner(read_skeleton(path), ()) as runner:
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


def _mostly_agree(old: Any, new: Any) -> bool:
    if not isinstance(old, np.ndarray) or old.shape != new.shape or old.dtype.kind not in "fiub":
        return False
    return bool(np.count_nonzero(~np.isclose(old, new, atol=1e-5)) <= _FLIPPED * old.size)
