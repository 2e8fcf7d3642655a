"""What a plug-in imports. These names stay here, wherever their code moves."""

from onnxlint.checking.problem import Problem
from onnxlint.checking.survey import Survey
from onnxlint.fixing.builder import Builder, Declined, Inapplicable
from onnxlint.graph.ir import Node, Unknown, Value
from onnxlint.registry import Fidelity, Rule, Stage, measure, rewrite
from onnxlint.tables.schema import Fact

__all__ = [
    "Builder",
    "Declined",
    "Fact",
    "Fidelity",
    "Inapplicable",
    "Node",
    "Problem",
    "Rule",
    "Stage",
    "Survey",
    "Unknown",
    "Value",
    "measure",
    "rewrite",
]
