"""Run a draft against the nodes that it replaces. This works where the whole model cannot run."""

import hashlib
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from onnxlint.errors import OnnxlintError, first_line
from onnxlint.files.weights import tensors_of
from onnxlint.fixing.draft import Draft
from onnxlint.graph.exporter import Exporter
from onnxlint.graph.ir import Node, Value
from onnxlint.graph.model import Model
from onnxlint.graph.tensor import Tensor
from onnxlint.graph.types import is_typed, type_proto
from onnxlint.registry import Fidelity
from onnxlint.verify.difference import difference
from onnxlint.verify.runtime import CannotRun, Runner
from onnxlint.verify.samples import INTEGER_RANGES, OPEN_SIZES, sample

_IR_VERSION = 10
_INLINE_ELEMENTS = 1024
# Small inputs show rounding and an epsilon; large ones reach the flat parts of activations.
_SCALES = (1.0, 5.0)


class LocalChecker:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._verdicts: dict[bytes, tuple[str | None, str | None]] = {}
        self.max_error = 0.0
        self.checked = 0
        self.unchecked: dict[Node, str] = {}
        """The nodes that onnxruntime could not run by themselves, and why."""

    def fault(self, draft: Draft) -> str | None:
        try:
            fault, gap = self._verdict(_Pair(self._model, draft))
        except CannotRun as error:
            fault, gap = None, str(error)
        except OnnxlintError:
            raise
        except Exception as error:
            fault, gap = f"its constants cannot be computed: {first_line(error)}", None
        if gap is not None:
            self.unchecked[draft.node] = gap
        elif fault is None:
            self.checked += 1
        return fault

    def _verdict(self, pair: "_Pair") -> tuple[str | None, str | None]:
        key = pair.fingerprint()
        if key not in self._verdicts:
            try:
                self._verdicts[key] = self._compare(pair), None
            except CannotRun as error:
                self._verdicts[key] = None, str(error)
        return self._verdicts[key]

    def _compare(self, pair: "_Pair") -> str | None:
        trials = pair.trials(Runner(pair.old))
        try:
            new = Runner(pair.new) if pair.draft.nodes else None
            results = [(new.run(feeds) if new else {}) | pair.constants for feeds, _ in trials]
        except CannotRun as error:
            return f"onnxruntime cannot run its nodes: {error}"
        fidelity = max(rewrite.fidelity for rewrite in pair.draft.rewrites)
        for value in pair.draft.outputs:
            name = pair.name(value)
            gap = difference([old[name] for _, old in trials], [new[name] for new in results])
            # Constants are computed by numpy, whose last digit may not be onnxruntime's.
            if not gap.is_within(
                max(fidelity, Fidelity.ROUNDING) if name in pair.constants else fidelity
            ):
                return f"its result differs {gap}"
            self.max_error = max(self.max_error, gap.error)
        return None


class _Pair:
    """The old nodes and the draft as two small models, with the same inputs."""

    def __init__(self, model: Model, draft: Draft) -> None:
        self._model, self.draft = model, draft
        self._names: dict[Value, str] = {}
        self._variables: dict[Value, None] = {}
        self._weights: dict[Value, Tensor] = {}
        self.constants = {self.name(v): tensor.array() for v, tensor in draft.constants.items()}
        context = {value: node for node in draft.involved for value in node.outputs}
        self.old = self._export(draft.outputs, context, draft.node.opset, through_constants=True)
        computed = [value for value in draft.outputs if value not in draft.constants]
        context |= {value: node for node in draft.nodes for value in node.outputs}
        self.new = self._export(computed, context, draft.opset, through_constants=False)
        self._arrays = {self.name(value): data.array() for value, data in self._weights.items()}

    def name(self, value: Value) -> str:
        return self._names.setdefault(value, f"v{len(self._names)}")

    def fingerprint(self) -> bytes:
        """Equal for the repeated blocks of a network, which then run once."""
        digest = hashlib.blake2b(self.old + self.new)
        for array in (*self.constants.values(), *self._arrays.values()):
            digest.update(np.ascontiguousarray(array).tobytes())
        digest.update(repr([rewrite.name for rewrite in self.draft.rewrites]).encode())
        return digest.digest()

    def _export(
        self,
        outputs: Iterable[Value],
        producers: Mapping[Value, Node],
        opset: int,
        through_constants: bool,
    ) -> bytes:
        proto = ModelProto(ir_version=_IR_VERSION)
        graph, pending = proto.graph, list(outputs)
        graph.name = "part"
        graph.output.extend(helper.make_empty_tensor_value_info(self.name(v)) for v in pending)
        nodes: dict[Node, None] = {}
        seen: set[Value] = set()
        while pending:
            if (value := pending.pop()) in seen:
                continue
            seen.add(value)
            is_computed = through_constants and value.data is not None and not value.is_constant
            if node := producers.get(value) or (value.producer if is_computed else None):
                nodes[node] = None
                pending += node.reads()
            elif value.data is not None and value.data.size <= _INLINE_ELEMENTS:
                graph.initializer.append(
                    numpy_helper.from_array(value.data.array(), self.name(value))
                )
            elif not is_typed(value):
                raise CannotRun(f"the type of '{value.name}' is not known")
            else:
                graph.input.add(name=self.name(value), type=type_proto(value))
                if value.data is None:
                    self._variables[value] = None
                else:
                    self._weights[value] = value.data
        exporter = Exporter(self._model, self.name)
        for node in reversed(nodes):  # onnxruntime sorts them.
            exporter.fill_node(node, copy := graph.node.add())
            for field in ("name", "doc_string", "metadata_props"):
                copy.ClearField(field)
        for domain, version in (self._model.opsets | {"": opset}).items():
            proto.opset_import.add(domain=domain, version=version)
        if any(node.bodies or node.expansion for node in nodes):
            self._make_whole(proto)
        return proto.SerializeToString()

    def _make_whole(self, proto: ModelProto) -> None:
        proto.functions.extend(self._model.proto.functions)
        for _, tensor in tensors_of(proto):
            if tensor.external_data:
                array = self._model.weights.array(tensor)
                tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))

    def trials(self, old: Runner) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        """Inputs that the old nodes accept, with their results."""
        refusal = CannotRun()
        is_open = not all(value.is_static for value in self._variables)
        for size, integers in product(OPEN_SIZES if is_open else (1,), INTEGER_RANGES):
            rng = np.random.default_rng(0)

            def trial(
                scale: float, positive: bool = False
            ) -> tuple[dict[str, Any], dict[str, Any]]:
                feeds = dict(self._arrays)
                for value in self._variables:
                    array = sample(value, rng, integers, size)  # noqa: B023
                    if isinstance(array, np.ndarray) and array.dtype.kind == "f":
                        array = np.asarray((abs(array) if positive else array) * scale, array.dtype)
                    feeds[self.name(value)] = array
                return feeds, old.run(feeds)

            try:
                trials = [trial(scale) for scale in (_SCALES if self.draft.nodes else _SCALES[:1])]
                results = [np.asarray(r) for r in trials[0][1].values() if not isinstance(r, list)]
                if self.draft.nodes and all(result.size < 16 for result in results):
                    trials += [trial(1.0) for _ in range(6)]
                if any(r.dtype.kind == "f" and np.isnan(r).any() for r in results):
                    trials.append(trial(1.0, positive=True))
                return trials
            except CannotRun as error:
                refusal = error
        raise refusal
