"""Run `check` or `fix` over several files and targets. One bad file does not stop the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from onnxlint.cli.console import print_error, print_report, progress_display
from onnxlint.errors import OnnxlintError, describe_crash
from onnxlint.files.staging import write_text
from onnxlint.report.json import render_json
from onnxlint.report.text import render_text
from onnxlint.results import Result
from onnxlint.session import Session, validate_names
from onnxlint.settings import CheckSettings, FixSettings
from onnxlint.tables.options import option_name
from onnxlint.tables.target import Target, load_table

Error = tuple[str, str]


@dataclass(frozen=True)
class Job:
    path: Path
    target: Target
    settings: CheckSettings
    fix: FixSettings | None


def plan(
    paths: Sequence[Path],
    specs: Sequence[str],
    options: Mapping[str, object],
    settings: CheckSettings,
    fix: FixSettings | None,
) -> list[Job]:
    validate_names(settings)
    targets = _load_targets(specs, options)
    files = [file for path in paths or [Path()] for file in _models_under(path)]
    jobs = [Job(file, target, settings, fix) for file in dict.fromkeys(files) for target in targets]
    if fix is not None:
        if fix.in_place and len(targets) > 1:
            raise OnnxlintError("--in-place takes one target")
        if fix.output and len(jobs) > 1 and not fix.output.is_dir():
            raise OnnxlintError("-o names one file, so it takes one model and one target")
    return jobs


def _load_targets(specs: Sequence[str], options: Mapping[str, object]) -> list[Target]:
    """Each target takes the options that it declares. One that none declares is an error."""
    tables = {spec: load_table(spec) for spec in specs}
    declared = {name for table in tables.values() for name in table.options}
    return [
        Target(
            spec,
            table,
            {
                key: value
                for key, value in options.items()
                if option_name(key) in table.options or option_name(key) not in declared
            },
        )
        for spec, table in tables.items()
    ]


def _models_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if not (found := sorted(path.rglob("*.onnx"))):
        raise OnnxlintError(f"{path}: the folder holds no .onnx file")
    return found


def guard_report_file(path: Path | None, jobs: Sequence[Job]) -> None:
    """`--output` is one slip away from `-o`, and a report must never replace a model."""
    if path is None:
        return
    is_input = path.exists() and any(j.path.exists() and path.samefile(j.path) for j in jobs)
    if is_input or path.suffix.lower() in (".onnx", ".data", ".onnx_data"):
        raise OnnxlintError(
            f"--output is for the report, and {path} names a model; use -o for that"
        )


def run(jobs: Sequence[Job]) -> tuple[list[Result], list[Error]]:
    results: list[Result] = []
    errors: list[Error] = []
    for job in jobs:
        try:
            results.append(_run_job(job))
        except Exception as error:
            message = str(error) if isinstance(error, OnnxlintError) else describe_crash(error)
            if (str(job.path), message) not in errors:
                errors.append((str(job.path), message))
                print_error(f"{job.path}: {message}")
    return results, errors


def _run_job(job: Job) -> Result:
    session = Session(job.path, job.target, job.settings)
    if job.fix is None:
        return session.check()
    from onnxlint.repair import fix_model

    with progress_display() as progress:
        return fix_model(session, job.fix, progress)


def report(
    results: Sequence[Result], errors: Sequence[Error], style: str, file: Path | None, verbose: bool
) -> None:
    if style == "html":
        from onnxlint.report.html import render_html

        text = render_html(results)
    else:
        text = render_json(results, errors) if style == "json" else render_text(results, verbose)
    if file is None:
        print_report(text)
    elif results:
        write_text(file, click.unstyle(text))
