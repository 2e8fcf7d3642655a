"""A table with its options settled and its rows compiled."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from onnxlint.errors import OnnxlintError, did_you_mean, warn
from onnxlint.registry import Placer, registry
from onnxlint.tables import files
from onnxlint.tables.conditions import Guard, Row
from onnxlint.tables.options import option_name, settle_options
from onnxlint.tables.patterns import CompiledPattern
from onnxlint.tables.schema import Fact, Precision, Requirement, Role, Section, Table

_Entry = TypeVar("_Entry")


def load_table(spec: str) -> Table:
    path = files.locate(spec)
    data = files.read_table(path)
    if is_users := path.parent not in files.target_folders().values():
        data["name"] = files.read_toml(path).get("name", path.stem)
        if data["title"] == files.read_toml(files.locate(files.BASE))["title"]:
            data["title"] = data["name"]
    table = files.validate(data, Table, path)
    for file in files.own_files(path) if is_users else ():  # A test reads the built-in ones.
        from onnxlint.tables.spelling import misspellings

        for mistake in dict.fromkeys(misspellings(files.read_toml(file))):
            warn(f"{file}: {mistake}")
    return table


def load_target(spec: str, options: Mapping[str, object] | None = None) -> "Target":
    return Target(spec, load_table(spec), options or {})


class Target:
    def __init__(self, spec: str, table: Table, given: Mapping[str, object]) -> None:
        self.spec, self.table, self.given_options = spec, table, dict(given)
        self.name, self.release = table.name, table.release
        self.title = f"{table.title} {table.release}" if table.release else table.title
        self.options = settle_options(table, given)
        self.rows_left: dict[Hashable, list[tuple[Row, object]]] = {}
        """For a kind of node, the rows that it may break, with what each said of one like it."""
        self._patterns_by_op: dict[str, list[CompiledPattern]] = {}
        self._later: dict[str, Target] = {}
        self.rules: dict[str, Any] = {}
        """The settings of each rule in force."""
        for name, data in table.rules.items():
            with self._row(f"rules.{name}"):
                settings = self._settings(data, _known(name, registry().rules, "rule").settings)
                if self._guard(settings).in_force:
                    self.rules[name] = settings
        self.common_rows = self._compile("every_op", table.every_op)
        self.rows: dict[str, list[Row]] = {}
        for op, operator in table.ops.items():
            with self._row(f"ops.{op}"):
                _known(operator.source, table.sources, "source")
            self.rows[op] = self._compile(f"ops.{op}.require", operator.require)
        self.patterns: list[CompiledPattern] = []
        for name, pattern in table.patterns.items():
            with self._row(f"patterns.{name}"):
                if self._guard(pattern).in_force:
                    self.patterns.append(CompiledPattern(name, pattern, self.options))
        self.precisions: list[Precision] = []
        for name, precision in table.precision.items():
            with self._row(f"precision.{name}"):
                if self._guard(precision).in_force:
                    self.precisions.append(precision)
        self.placement: tuple[Placer, Any] | None = None
        if table.placement is not None:
            with self._row("placement"):
                data = dict(table.placement)
                placer = _known(str(data.pop("algorithm", "")), registry().placers, "algorithm")
                self.placement = placer, self._settings(data, placer.settings)
        with self._row("prefer"):
            for name in table.prefer:
                _known(name, registry().rewrites, "rewrite")
        roles = {o.role for name, o in table.options.items() if o.role and self.options[name]}
        overriders = dict.fromkeys(registry().overriders[role] for role in sorted(roles))
        self.overriders = [prepare(self) for prepare in overriders]
        """For each kind of option that places nodes, a function of the model."""

    def patterns_with(self, op: str) -> list[CompiledPattern]:
        if op not in self._patterns_by_op:
            self._patterns_by_op[op] = [pattern for pattern in self.patterns if op in pattern.ops]
        return self._patterns_by_op[op]

    def options_for(self, role: Role) -> list[str]:
        return [name for name, option in self.table.options.items() if option.role == role]

    def listed(self, role: Role) -> tuple[str, ...]:
        """The entries of every list that has this role."""
        return tuple(item for name in self.options_for(role) for item in self.options[name] or ())

    def later_releases(self) -> Iterator["Target"]:
        """Each is loaded when first reached, with the options that it shares, bar the lists."""
        name = self.spec.partition("@")[0].lower()
        index = files.index_of(name) if name in files.target_folders() else None
        releases = list(index.releases) if index else []
        for release in (
            releases[releases.index(self.release) + 1 :] if self.release in releases else ()
        ):
            if release not in self._later:
                table = load_table(spec := f"{name}@{release}")
                given = {
                    key: value
                    for key, value in self.given_options.items()
                    if (option := table.options.get(option_name(key))) and not option.role
                }
                try:
                    self._later[release] = Target(spec, table, given)
                except OnnxlintError:
                    continue  # That release has dropped the user's chip, say.
            yield self._later[release]

    def setting(self, value: int | str) -> int:
        """A number in a table, or the option that the table names in its place; 0 if unset."""
        if isinstance(value, int):
            return value
        return int(_known(value.removeprefix("option:"), self.options, "option") or 0)

    def _settings(self, data: object, schema: type[Section]) -> Any:
        settings = files.validate(data, schema, "")
        self._check_sources(settings)
        return settings

    def _check_sources(self, item: object) -> None:
        if isinstance(item, Fact):
            _known(item.source, self.table.sources, "source")
        if isinstance(item, Section):
            item = [getattr(item, name) for name in item.__struct_fields__]
        for part in (
            item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
        ):
            self._check_sources(part)

    def _guard(self, fact: Fact) -> Guard:
        _known(fact.source, self.table.sources, "source")
        return Guard(fact, self.options)

    def _compile(self, section: str, requirements: Mapping[str, Requirement]) -> list[Row]:
        rows = []
        for name, requirement in requirements.items():
            with self._row(f"{section}.{name}"):
                _known(requirement.source, self.table.sources, "source")
                if requirement.rule:
                    _known(requirement.rule, registry().rules, "rule")
                rows.append(Row(name, requirement, self.options))
        return [row for row in rows if row.guard.in_force]

    @contextmanager
    def _row(self, key: str) -> Iterator[None]:
        try:
            yield
        except OnnxlintError as error:
            raise OnnxlintError(f"{self.spec}: {key}: {error}") from error


def _known(name: str, entries: Mapping[str, _Entry], kind: str) -> _Entry:
    if name not in entries:
        raise OnnxlintError(f"unknown {kind} '{name}'{did_you_mean(name, entries)}")
    return entries[name]
