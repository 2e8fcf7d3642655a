"""The installed targets, their releases, and how one release differs from another."""

from collections.abc import Iterator, Sequence
from functools import cache

from onnxlint.manual.wording import Statement, Wording
from onnxlint.tables import files
from onnxlint.tables.target import load_target


@cache
def wording_of(spec: str) -> Wording:
    return Wording(load_target(spec).table)


def target_names() -> list[str]:
    return sorted(files.target_folders(), key=lambda name: (name != files.BASE, name))


def releases_of(spec: str) -> list[str]:
    """The specs of every release of the same target, oldest first. A user's table has none."""
    name = spec.partition("@")[0].lower()
    index = files.index_of(name) if name in files.target_folders() else None
    return [f"{name}@{release}" for release in index.releases] if index else []


def changes(old: Sequence[Statement], new: Sequence[Statement]) -> Iterator[tuple[str, Statement]]:
    """What was added, changed or dropped."""
    before, after = ({statement.name: statement for statement in side} for side in (old, new))
    for name, statement in after.items():
        if statement != before.get(name):
            yield "changed" if name in before else "added", statement
    yield from (("dropped", statement) for name, statement in before.items() if name not in after)
