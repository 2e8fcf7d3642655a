"""A data file is missing, too short, or outside the model's folder.

A location that is absolute or leads out of the folder is never read: a model from elsewhere could
otherwise have any file copied into the output. The graph is still checked.
"""

from collections.abc import Iterator

from onnxlint.checking.problem import Problem
from onnxlint.checking.survey import Survey
from onnxlint.files.weights import MissingData, is_external, tensors_of
from onnxlint.registry import Rule
from onnxlint.tables.schema import Fact
from onnxlint.words import listing

RULE = Rule("external-data", __doc__, Fact)


@RULE.on_model
def _check(fact: Fact, survey: Survey) -> Iterator[Problem]:
    faults: dict[str, list[str]] = {}
    for name, tensor in tensors_of(survey.model.proto):
        if is_external(tensor):
            try:
                survey.model.weights.payload(tensor)
            except MissingData as fault:
                faults.setdefault(str(fault), []).append(f"'{name}'")
    for reason, names in faults.items():
        message = f"the data of {listing(names, 3)} cannot be read: {reason}"
        help = "keep the whole data file beside the model, under the name that the model gives"
        problem = survey.problem(RULE.name, fact, message, help, key=reason)
        problem.blocks_fix = True
        yield problem
