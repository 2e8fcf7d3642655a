"""One look at a model for a target. Every answer is worked out when first asked for."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property

from onnxlint.checking.problem import SEVERITY_OF, Problem
from onnxlint.graph.folding import folds_away
from onnxlint.graph.ir import Node
from onnxlint.graph.model import Model
from onnxlint.registry import registry
from onnxlint.tables.schema import Effect, Fact
from onnxlint.tables.target import Target


@dataclass
class Placement:
    nodes: list[Node]
    subgraphs: list[list[Node]]
    cuts: list[Node] = field(default_factory=list)
    """The CPU nodes that stand between subgraphs."""
    surplus: list[list[Node]] = field(default_factory=list)
    """Groups that the accelerator could run, but that are over its limit on subgraphs."""
    fused: Collection[Node] = ()
    """The nodes that are offloaded as parts of a pattern, whatever the user's lists say."""
    without: "Callable[[Collection[Node]], Placement] | None" = None
    """The placement if these nodes were kept on the CPU too."""


class Survey:
    def __init__(self, model: Model, target: Target) -> None:
        self.model, self.target = model, target
        rules = [(registry().rules[name], settings) for name, settings in target.rules.items()]
        rules.sort(key=lambda entry: entry[0].yields)
        self._node_checks = [(rule, rule.check_node, s) for rule, s in rules if rule.check_node]
        self._verdicts: dict[Node, list[Problem]] = {}
        self._model_problems: dict[str, list[Problem]] = {}

    def problem(
        self,
        rule: str,
        fact: Fact,
        message: str,
        help: str,
        node: Node | None = None,
        *,
        key: str = "",
        effect: Effect | None = None,
        muted: bool = False,
    ) -> Problem:
        """State a problem on the strength of a table's fact, which may overrule the rest."""
        table = self.target.table
        source = table.sources[fact.source]
        evidence = fact.evidence or source.evidence
        effect = effect or fact.effect or (None if fact.severity else table.refusal)
        severity = fact.severity or SEVERITY_OF[effect or table.refusal]
        if evidence == "inferred" and severity == "error":
            severity = "warning"
        help = fact.help or help
        return Problem(
            rule, node, message, help, effect, severity, evidence, source.cite, key, muted
        )

    def judge(self, node: Node) -> list[Problem]:
        """The problems of a node as the graph stands now. Unlike `verdict`, never remembered."""
        if node.breaches or node.graph.is_dormant:
            return []
        if self.target.table.folds_constants and folds_away(node):
            return []
        problems: list[Problem] = []
        is_fused: bool | None = None
        for rule, check, settings in self._node_checks:
            if rule.yields and not all(problem.muted for problem in problems):
                break
            found = list(check(node, settings, self))
            if found and rule.waived_when_fused:
                if is_fused is None:
                    is_fused = any(pattern.around(node) for pattern in self.target.patterns)
                if is_fused:
                    continue
            problems += found
        return problems

    def verdict(self, node: Node) -> list[Problem]:
        if (problems := self._verdicts.get(node)) is None:
            problems = self._verdicts[node] = self.judge(node)
        return problems

    def falls_back(self, node: Node) -> bool:
        return bool(node.breaches) or any(p.effect == "fallback" for p in self.verdict(node))

    @cached_property
    def nodes(self) -> list[Node]:
        """The nodes at every depth."""
        return list(self.model.graph.walk())

    @cached_property
    def placement(self) -> Placement | None:
        if self.target.placement is None:
            return None
        placer, settings = self.target.placement
        return placer.place(settings, self)

    def model_problems(self, rule: str) -> list[Problem]:
        if rule not in self._model_problems:
            check, settings = registry().rules[rule].check_model, self.target.rules.get(rule)
            self._model_problems[rule] = list(check(settings, self)) if check and settings else []
        return self._model_problems[rule]

    def problems(self) -> list[Problem]:
        found = [problem for rule in self.target.rules for problem in self.model_problems(rule)]
        found += (problem for node in self.nodes for problem in self.verdict(node))
        return [problem for problem in found if not problem.muted]
