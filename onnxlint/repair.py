"""`fix` from end to end: rewrite, write aside, verify, and only then rename."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from onnxlint.errors import OnnxlintError
from onnxlint.files.reader import text_format
from onnxlint.files.staging import Staging
from onnxlint.files.weights import SMALL, is_external, stored_size, tensors_of
from onnxlint.files.writer import Layout, stage_model
from onnxlint.fixing.fixer import Journal
from onnxlint.graph.exporter import export_model
from onnxlint.graph.provenance import user_frame
from onnxlint.graph.tensor import is_known_dtype
from onnxlint.progress import SILENT, Progress
from onnxlint.results import Applied, Finding, Fix, Result, Verification
from onnxlint.session import Session, partition_of
from onnxlint.settings import FixSettings
from onnxlint.verify.local import LocalChecker
from onnxlint.verify.whole import compare_models
from onnxlint.words import listing


def default_output(path: Path, target: str) -> Path:
    stem = path.stem if path.suffix.lower() == ".onnx" else path.name
    return path.with_name(f"{stem}.{target}.onnx")


def fix_model(session: Session, settings: FixSettings, progress: Progress = SILENT) -> Result:
    before = None
    if session.settings.diagram:
        before = session.result([session.finding(problem) for problem in session.problems()])
    if settings.partial_batch or settings.outputs:
        from onnxlint.restructure.fix import fix_restructured

        return replace(fix_restructured(session, settings, progress), before=before)
    return replace(_fix(session, settings, progress), before=before)


def _fix(session: Session, settings: FixSettings, progress: Progress) -> Result:
    destination = choose_destination(session, settings)
    before = partition_of(session.survey.placement)
    if blocker := session.blocker():
        where = f"node '{blocker.node.label}': " if blocker.node else ""
        reason = f"nothing was written, because of {blocker.rule}: {where}{blocker.message}"
        if settings.output:
            raise OnnxlintError(reason)
        return replace(session.check(), fix=Fix([], [], Verification("skipped", reason=reason)))
    checker = LocalChecker(session.model) if settings.verify else None
    journal = session.rewrite(checker, progress)
    journal.applied[:0] = _requested_changes(session, settings)
    nothing = Verification("skipped", reason="nothing changed")
    summary = Fix([], journal.applied, nothing, list(journal.skipped), before)
    if not journal.applied and settings.output is None:
        return replace(session.result(_leftovers(session, session, journal)), fix=summary)

    session.model.stores_shapes |= bool(journal.applied)
    layout = Layout(settings.external_data, settings.max_data_file_size)
    if session.model.splits_weights and layout.external_data == "auto":
        layout = replace(layout, external_data="always")
    with _somewhere(destination, settings.dry_run) as path, Staging(path) as staging:
        proto = export_model(session.model)
        staged = stage_model(proto, session.model.weights, staging, layout, progress)
        written = _reopen(staged.path, session)
        verification = Verification("skipped", reason="--no-verify was given")
        if checker is not None:
            progress.start("Comparing with the original")
            verification = compare_models(session, written, journal, checker)
        result = written.result(_leftovers(written, session, journal))
        staging.commit(staged.path)
    if not settings.dry_run:
        data_files = list(map(str, staged.data_files))
        summary = replace(summary, outputs=[str(destination)], data_files=data_files)
    original = session.result([])
    return replace(
        original,
        findings=result.findings,
        partition=result.partition,
        diagram=result.diagram,
        fix=replace(summary, verification=verification),
    )


def choose_destination(session: Session, settings: FixSettings) -> Path:
    source = session.origin if isinstance(session.origin, Path) else None
    if source is None:
        if settings.output is None and not settings.dry_run:
            raise OnnxlintError("a model in memory needs an output path")
        return settings.output or Path("model.onnx")
    destination = settings.output or default_output(source, session.target.name)
    if text_format(source if settings.in_place else destination):
        raise OnnxlintError("fix writes binary models only; name an .onnx file with -o")
    if settings.in_place:
        return source
    if destination.is_dir():
        destination /= default_output(source, session.target.name).name
    if destination.exists():
        if destination.samefile(source):
            raise OnnxlintError(f"{destination} is the input; pass --in-place to change it")
        if any(map(destination.samefile, session.model.weights.data_paths())):
            raise OnnxlintError(f"{destination} holds the model's weights")
    return destination


@contextmanager
def _somewhere(destination: Path, dry_run: bool) -> Iterator[Path]:
    """A dry run does all the work, in a folder that is then removed."""
    if not dry_run:
        yield destination
        return
    with tempfile.TemporaryDirectory(prefix="onnxlint-") as folder:
        yield Path(folder, destination.name)


def _requested_changes(session: Session, settings: FixSettings) -> list[Applied]:
    """Changes that come from the user's flags and not from a finding."""
    model, changes = session.model, []
    if model.pinned:
        shapes = listing(f"{value.name}: {value.type_text}" for value in model.pinned)
        changes.append(Applied("pin-input-shapes", None, detail=shapes))
    if model.thawed:
        names = listing(sorted(value.name for value in model.thawed))
        changes.append(Applied("freeze-defaults", None, detail=f"no longer inputs: {names}"))
    if settings.external_data != "auto":
        tensors = [tensor for _, tensor in tensors_of(model.proto)]
        if settings.external_data == "never" and any(map(is_external, tensors)):
            changes.append(Applied("inline-weights", None))
        inline = (t for t in tensors if not is_external(t) and is_known_dtype(t.data_type))
        has_large = any(
            stored_size(t.data_type, t.dims) > SMALL for t in inline if not t.string_data
        )
        if settings.external_data == "always" and has_large:
            changes.append(Applied("externalize-weights", None))
    return changes


def _reopen(path: Path, session: Session) -> Session:
    """The report describes the file as written, not the graph that it was meant to hold."""
    written = Session(path, session.target, replace(session.settings, input_shapes={}))
    if blocker := written.blocker():
        raise OnnxlintError(f"nothing was written: the result is invalid ({blocker.message})")
    return written


def _leftovers(written: Session, original: Session, journal: Journal) -> list[Finding]:
    obstacles = {
        (problem.rule, problem.node and problem.node.label): journal.obstacle(problem)
        for problem in (original.problems() if journal.obstacles else ())
    }
    findings = [written.finding(problem) for problem in written.problems()]
    # The written file may have lost its stack traces.
    nodes = {node.label: node for node in original.survey.nodes} if findings else {}
    for index, finding in enumerate(findings):
        node = nodes.get(finding.node or "")
        if finding.location is None and node and (frame := user_frame(node)):
            finding = replace(
                finding, location=f"{frame.file}:{frame.line}", code=frame.code or None
            )
        findings[index] = replace(finding, obstacle=obstacles.get((finding.rule, finding.node)))
    return findings
