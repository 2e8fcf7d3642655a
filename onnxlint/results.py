"""What `check` and `fix` return. The JSON report has the same fields."""

from dataclasses import dataclass, field
from typing import Any, Literal

Severity = Literal["error", "warning", "advice"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "advice")


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    node: str | None
    op_type: str | None
    message: str
    help: str
    evidence: str
    source: str
    fixable: bool
    location: str | None = None
    code: str | None = None
    """The text of the line at `location`, where the export recorded it."""
    shapes: str | None = None
    effect: str | None = None
    """What happens on the device."""
    rewrite: str | None = None
    """The rewrite that fixes it."""
    obstacle: str | None = None
    """Why no rewrite does."""
    check: str = ""
    """Which of the rule's checks this is, such as the name of a table's row."""


@dataclass(frozen=True)
class Partition:
    nodes: int
    offloaded: int
    subgraphs: int
    cut_by: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class DiagramNode:
    name: str
    op_type: str
    output: str
    sources: list[int]
    """The positions of the nodes that feed this one."""
    subgraph: int | None
    cuts: bool
    inner_nodes: list[str]


@dataclass(frozen=True)
class Applied:
    rewrite: str
    node: str | None
    op_type: str | None = None
    detail: str | None = None


@dataclass(frozen=True)
class Skipped:
    rewrite: str
    node: str | None
    reason: str


@dataclass(frozen=True)
class Verification:
    status: Literal["passed", "partial", "skipped"]
    max_abs_error: float | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Fix:
    outputs: list[str]
    applied: list[Applied]
    verification: Verification
    skipped: list[Skipped] = field(default_factory=list)
    partition_before: Partition | None = None
    data_files: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Result:
    path: str
    target: str
    release: str | None
    findings: list[Finding]
    partition: Partition | None
    fix: Fix | None = None
    title: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    input_shapes: dict[str, list[int]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    diagram: list[DiagramNode] | None = None
    before: "Result | None" = None
    """After `fix` with a diagram: the model as it was."""

    def fails(self, level: str = "warning") -> bool:
        """Whether any finding is as severe as `level`."""
        severe = SEVERITIES[: SEVERITIES.index(level) + 1] if level in SEVERITIES else ()
        return any(finding.severity in severe for finding in self.findings)
