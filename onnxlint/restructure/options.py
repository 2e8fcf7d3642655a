"""Choose the options that a new model is compiled under, from those that the table offers."""

from collections.abc import Iterator
from itertools import product

from onnxlint.checking.survey import Survey
from onnxlint.restructure.parts import Part, Role
from onnxlint.tables import files
from onnxlint.tables.options import option_name
from onnxlint.tables.schema import Scalar, Section
from onnxlint.tables.target import Target

RULE = "partial-batch"
Choice = dict[str, Scalar | list[Scalar]]
"""Options to set. Of a list, the user's own value is tried first, and then each in turn."""


class Remedies(Section, kw_only=True):
    """The `remedies` of the table's `partial-batch` rule."""

    judged_by: list[str] = []
    """A model takes the first choice under which these rules find no fault in it as a whole."""
    options: dict[Role, list[Choice]] = {}
    notes: dict[Role, str] = {}


def remedies_of(target: Target) -> Remedies:
    data = target.table.rules.get(RULE, {}).get("remedies", {})
    return files.validate(data, Remedies, target.spec, f"rules.{RULE}.remedies")


def choose_target(part: Part, target: Target) -> tuple[Target, list[str]]:
    """The target for a part, and the names of the options that were chosen for it."""
    remedies = remedies_of(target)
    choices = remedies.options.get(part.role, []) if part.role else []
    names = list(dict.fromkeys(name for choice in choices for name in choice))
    chosen = target
    for chosen in (each for choice in choices for each in _targets(choice, target)):
        survey = Survey(part.model, chosen)
        found = (problem for rule in remedies.judged_by for problem in survey.model_problems(rule))
        if not any(problem.is_serious for problem in found):
            break
    return chosen, [name for name in names if chosen.options[name] is not None]


def _targets(choice: Choice, target: Target) -> Iterator[Target]:
    given = {option_name(key): value for key, value in target.given_options.items()}
    candidates = [
        sorted(values, key=lambda value: value != target.options.get(name))
        if isinstance(values, list)
        else [values]
        for name, values in choice.items()
    ]
    for values in product(*candidates):
        yield Target(target.spec, target.table, given | dict(zip(choice, values, strict=True)))
