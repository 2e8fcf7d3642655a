"""The way of running that the options ask for does not fit the chip, or the model.

The chip may lack the mode or the cores, two options may exclude each other, or a layer may make
the toolchain fall back to a slower mode.
"""

from collections.abc import Iterator
from functools import lru_cache

from onnxlint.extend import Analysis, Fact, Node, Problem, Rule, Unknown
from onnxlint.tables.conditions import Guard
from onnxlint.tables.target import Target

from .op_constraint import RULE as CONSTRAINTS
from .operator_cases import Layers
from .unsupported_op import RULE as UNSUPPORTED


class Conflict(Fact, kw_only=True):
    """Options that do not go together: those of its `when`."""

    message: str
    """`{name}` stands for an option's value."""


class Modes(Fact, kw_only=True):
    conflicts: dict[str, Conflict] = {}
    """In order: only the first that holds is reported."""
    layers: dict[str, Layers] = {}


RULE = Rule("inference-mode", __doc__, Modes, waived_when_fused=True)


@RULE.on_model
def _check_options(rule: Modes, analysis: Analysis) -> Iterator[Problem]:
    options = analysis.target.options
    for name, conflict in rule.conflicts.items():
        if Guard(conflict, options).in_force:
            message = conflict.message
            for option, value in options.items():
                message = message.replace(f"{{{option}}}", str(value))
            yield analysis.problem(RULE.name, conflict, message, "change the options", key=name)
            return


@lru_cache(maxsize=8)
def _layers_in_force(target: Target) -> list[tuple[str, Layers, Guard]]:
    rows = target.rules[RULE.name].layers.items()
    guarded = [(name, layers, Guard(layers, target.options)) for name, layers in rows]
    return [row for row in guarded if row[2].in_force]


RULE.judges = lambda op, target: _layers_in_force(target)


def _is_refused(node: Node, analysis: Analysis) -> bool:
    """A layer that never reaches the accelerator cannot change its mode."""
    rules = analysis.target.rules
    return any(
        problem.effect in ("fallback", "reject")
        for rule in (UNSUPPORTED, CONSTRAINTS)
        if rule.check_node and rule.name in rules and rule.judges(node.written_op, analysis.target)
        for problem in rule.check_node(node, rules[rule.name], analysis)
    )


@RULE.on_node
def _check_node(node: Node, rule: Modes, analysis: Analysis) -> Iterator[Problem]:
    for name, layers, guard in _layers_in_force(analysis.target):
        try:
            if node.op in layers.ops and guard.covers(node) and not _is_refused(node, analysis):
                help = "replace the layer, or choose another mode"
                yield analysis.problem(RULE.name, layers, layers.message, help, node, key=name)
                return
        except Unknown:
            continue  # `dynamic-shape` reports why.
