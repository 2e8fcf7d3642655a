"""What a user asks of one run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from onnxlint.results import Severity

if TYPE_CHECKING:
    from onnxlint.compilers import CompilerSettings

DEFAULT_MAX_GROWTH = 25.0
DEFAULT_MIN_SNR = 20.0


@dataclass(frozen=True)
class Waiver:
    """A rule's findings on some nodes are accepted: neither reported nor rewritten."""

    node: str
    rule: str
    reason: str

    def covers(self, rule: str, node: str) -> bool:
        # A name may hold brackets, which a pattern would read as a set.
        return rule == self.rule and (node == self.node or fnmatchcase(node, self.node))


@dataclass(frozen=True)
class CheckSettings:
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    select: Sequence[str] = ()
    ignore: Sequence[str] = ()
    prefer: Sequence[str] = ()
    unsafe_fixes: bool = False
    diagram: bool = False
    """Whether results carry the graph, for drawing."""
    severities: Mapping[str, Severity] = field(default_factory=dict)
    """How a rule's findings are reported. Which rewrites are legal stays the table's to say."""
    waivers: Sequence[Waiver] = ()
    skip_rewrites: Sequence[str] = ()
    max_growth: float = DEFAULT_MAX_GROWTH
    """The multiply-accumulates that rewrites may add, in percent of the model's."""
    trace: bool = False
    """Whether `fix` reports every rewrite that it tried."""
    compiler: "CompilerSettings | None" = None
    """The real compiler to confirm with."""
    compile_options: Path | None = None
    """Where to write what the vendor's tool should be given."""

    def selects(self, rule: str) -> bool:
        return (not self.select or rule in self.select) and rule not in self.ignore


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
    """Each is a tensor's name, or several with commas between them."""
    verify_inputs: Path | None = None
    tag: str | None = None
    """What stands for the target in NAME.TARGET.onnx, if not its name."""
