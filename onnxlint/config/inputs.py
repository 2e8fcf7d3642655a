"""Give each model the input shapes that suit it. One that suits no model is a mistake."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from onnxlint.errors import did_you_mean
from onnxlint.files.reader import read_skeleton
from onnxlint.graph.ir import Value, text
from onnxlint.graph.types import parse_type, shapes_conflict


class Inputs:
    """The inputs of models, each read once."""

    def __init__(self) -> None:
        self._known: dict[Path, dict[str, Value] | None] = {}

    def suits(self, model: Path, name: str, shape: Sequence[int]) -> bool:
        value = (self._of(model) or {}).get(name)
        if value is None or value.container is not None:
            return False
        return not shapes_conflict(value.shape, tuple(shape))

    def mistake(self, name: str, shape: Sequence[int], models: Iterable[Path]) -> str | None:
        """Why no model among `models` takes a shape; None if one does, or may."""
        names: set[str] = set()
        misfit, has_unread = None, False
        for model in models:
            if self.suits(model, name, shape):
                return None
            has_unread |= (inputs := self._of(model)) is None
            names.update(inputs or ())
            if inputs and name in inputs and misfit is None:
                misfit = f"the input '{name}' of {model} is {inputs[name].type_text}"
        if misfit:
            return None if has_unread else f"{misfit}, which {list(shape)} does not fit"
        hint = did_you_mean(name, names)
        if has_unread and "did you mean" not in hint:
            return None
        return f"no model has an input '{name}'{hint}"

    def _of(self, model: Path) -> dict[str, Value] | None:
        if model not in self._known:
            try:
                self._known[model] = _read_inputs(model)
            except Exception:  # The model's own run reports it.
                self._known[model] = None
        return self._known[model]


def _read_inputs(model: Path) -> dict[str, Value]:
    graph = read_skeleton(model).proto.graph
    stored, inputs = {tensor.name for tensor in graph.initializer}, {}
    for info in graph.input:
        if info.name not in stored:
            value = inputs[text(info.name)] = Value()
            value.dtype, value.shape, value.container = parse_type(info.type)
    return inputs
