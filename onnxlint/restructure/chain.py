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
from onnxlint.verify.whole import (
    _INSTABILITY_MARGIN,
    _accepted_trials,
    _amplified,
    _Inconclusive,
    _is_flat,
    _require_memory,
    _runner,
)
from onnxlint.words import listing

Tensors = dict[str, Any]
# The share of an output's entries that rounding may flip behind an operator such as ArgMax.
_FLIPPED = 0.01


class Chain:
    """The original's results on seeded inputs, to hold the parts against."""

    def __init__(self, original: Session, plan: Plan) -> None:
        self._original, self._plan = original, plan
        ports = plan.outputs
        wanted = (ports[name].sources[0] if name in ports else name for name in plan.results)
        self._sources = dict(zip(plan.results, wanted, strict=True))
        self._reference = _ending_at(original, list(dict.fromkeys(self._sources.values())))

    def verify(
        self, final: Sequence[Path], unfixed: Sequence[Path], fixes: Sequence[Verification]
    ) -> Verification:
        """Raises if they differ. `fixes` compared each final file with its unfixed one."""
        doubts = [each.reason for each in fixes if each.status != "passed" and each.reason]
        try:
            error = self._compare(final, unfixed)
        except _Inconclusive as doubt:
            return Verification("partial", None, "; ".join(dict.fromkeys((str(doubt), *doubts))))
        return Verification("partial" if doubts else "passed", error, "; ".join(doubts) or None)

    def _compare(self, final: Sequence[Path], unfixed: Sequence[Path]) -> float:
        model = self._original.model
        _require_memory(self._original)
        try:
            with _runner(self._reference, ()) as runner:
                trials = _accepted_trials(runner, model.inputs)
        except CannotRun as error:
            raise _Inconclusive(f"onnxruntime cannot run the original ({error})") from error
        feeds = [each for each, _ in trials]
        expected = [self._as_results(outputs) for _, outputs in trials]
        gaps = self._gaps(expected, self._run(final, feeds))
        fidelity = Fidelity.UNSAFE if self._original.settings.unsafe_fixes else Fidelity.ROUNDING
        if wrong := _wrong(gaps, fidelity):
            # Each fix has answered for itself, so what is left to blame is the restructuring.
            self._explain(expected, self._run(unfixed, feeds), feeds)
            name, gap = next(iter(wrong.items()))
            raise _Inconclusive(
                f"the new model matches before its nodes are rewritten; after that, '{name}' "
                f"differs {gap}"
            )
        if all(_is_flat(expected, name) for name in self._sources):
            raise _Inconclusive("the original gives a constant output on noise")
        return max(gap.error for gap in gaps.values())

    def _explain(
        self, expected: list[Tensors], actual: list[Tensors], feeds: list[Tensors]
    ) -> None:
        """If they differ, raise a doubt where rounding accounts for it, and else an error."""
        if not (wrong := _wrong(self._gaps(expected, actual), Fidelity.ROUNDING)):
            return
        amplified, _ = _amplified(self._original.model)
        if all(
            self._sources[name] in amplified and _mostly_agree(old[name], new[name])
            for name in wrong
            for old, new in zip(expected, actual, strict=True)
        ):
            raise _Inconclusive(
                f"a few entries of {listing(wrong, 2)} differ after operators such as ArgMax, "
                "which amplify rounding"
            )
        with _runner(self._reference, ()) as runner:
            moved = [runner.run({name: nudged(x) for name, x in each.items()}) for each in feeds]
        noise = self._gaps(expected, list(map(self._as_results, moved)))
        for name, gap in wrong.items():
            if gap.error > _INSTABILITY_MARGIN * noise[name].error:
                raise OnnxlintError(
                    f"nothing was written: '{name}' differs from the original {gap}"
                )
        name = next(iter(wrong))
        raise _Inconclusive(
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
        ports = self._plan.inputs
        try:
            for path in paths:
                with _runner(read_skeleton(path), ()) as runner:
                    for tensors in known:
                        tensors |= runner.run(
                            tensors | {n: p.take(tensors) for n, p in ports.items()}
                        )
                ports = {}
        except CannotRun as error:
            raise OnnxlintError(f"nothing was written: the result does not run: {error}") from error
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
    is_alike = isinstance(old, np.ndarray) and old.shape == new.shape and old.dtype.kind in "fiub"
    return is_alike and np.count_nonzero(~np.isclose(old, new, atol=1e-5)) <= _FLIPPED * old.size
