"""The models that take an original's place, and how their tensors relate to the original's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from onnxlint.graph.model import Model
from onnxlint.results import Applied

Role = Literal["frames", "combined", "unrolled"]
FRAME_MARK = "/frame"
"""With a number, it ends the name of a node that is repeated for each frame."""


def unnumbered(label: str) -> str:
    stem, mark, number = label.rpartition(FRAME_MARK)
    return stem if mark and number.isdigit() else label


class NothingToDo(Exception):
    """The model does not have the trouble that a remedy is for. The message says so."""


@dataclass(frozen=True)
class Port:
    """A new input or output, in terms of the original's tensors."""

    sources: tuple[str, ...]
    """Several are laid end to end."""
    shape: tuple[int, ...]
    region: tuple[slice, ...] = ()

    def take(self, tensors: Mapping[str, Any]) -> Any:
        pieces = [np.ravel(tensors[name][self.region]) for name in self.sources]
        return np.concatenate(pieces).reshape(self.shape)


@dataclass(frozen=True)
class Part:
    model: Model
    role: Role | None = None
    """What the target's table chooses its options by."""


@dataclass
class Plan:
    parts: Sequence[Part]
    """In the order in which they run. Each reads the inputs and earlier parts' outputs by name."""
    results: list[str]
    """The parts' outputs that stand for the original's."""
    changes: list[Applied] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    inputs: dict[str, Port] = field(default_factory=dict)
    outputs: dict[str, Port] = field(default_factory=dict)
    """The inputs and results that are not simply the original's tensors of the same name."""
