"""A tensor has an element type that the target cannot take.

A table may limit the types that enter and leave each subgraph on the accelerator.
"""

from collections.abc import Iterator

from onnxlint.checking.problem import Problem
from onnxlint.checking.survey import Survey
from onnxlint.graph.tensor import dtype_name
from onnxlint.registry import Rule
from onnxlint.tables.schema import Fact
from onnxlint.words import listing

from ..placement.boundary import boundary


class Dtypes(Fact, kw_only=True):
    subgraph_inputs: list[str] | None = None
    subgraph_outputs: list[str] | None = None


RULE = Rule("unsupported-dtype", __doc__, Dtypes)


@RULE.on_model
def _check(rule: Dtypes, survey: Survey) -> Iterator[Problem]:
    crossings: dict[tuple[str, str], dict[str, None]] = {}
    limits = {"enter": rule.subgraph_inputs, "leave": rule.subgraph_outputs}
    for subgraph in survey.placement.subgraphs if survey.placement else ():
        for (way, allowed), values in zip(limits.items(), boundary(subgraph), strict=True):
            for value in values:
                if allowed and value.dtype and (dtype := dtype_name(value.dtype)) not in allowed:
                    crossings.setdefault((way, dtype), {})[f"'{value.name}'"] = None
    for (way, dtype), names in crossings.items():
        message = (
            f"{dtype} tensors {way} the accelerator ({listing(names, 3)}), "
            f"and only {', '.join(limits[way] or ())} can"
        )
        help = "export in float32, and cast outside the model"
        yield survey.problem(RULE.name, rule, message, help, key=f"{way}-{dtype}")
