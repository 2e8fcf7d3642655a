"""What a user asks of one run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class CheckSettings:
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    select: Sequence[str] = ()
    ignore: Sequence[str] = ()
    prefer: Sequence[str] = ()
    unsafe_fixes: bool = False
    diagram: bool = False
    """Whether results carry the graph, for drawing."""


@dataclass(frozen=True)
class FixSettings:
    output: Path | None = None
    in_place: bool = False
    dry_run: bool = False
    verify: bool = True
    external_data: Literal["auto", "always", "never"] = "auto"
    max_data_file_size: int | None = None
    simplify: bool = False
    partial_batch: Literal["split", "unroll"] | None = None
    outputs: Sequence[str] = ()
    verify_inputs: Path | None = None
