"""A data file is missing, too short, or outside the model's folder.

A location that is absolute or leads out of the folder is never read: a model from elsewhere could
otherwise have any file copied into the output. The graph is still checked.

Bytes that no tensor refers to are advice. `onnx.save` leaves them by appending to an old file.

Some toolchains do not read external data at all. A table says so under `unread`, and `fix` then
stores the weights in the model, unless `--external-data always` or `--max-data-file-size` is given.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from onnx import TensorProto

from onnxlint.extend import Analysis, Fact, Problem, Rule
from onnxlint.files.payload import ByteRange, Source
from onnxlint.files.sniff import HEAD, recognise
from onnxlint.files.weights import AbsentFile, MissingData, Weights, external_span, location_of
from onnxlint.words import byte_size, count, listing


class ExternalData(Fact, kw_only=True):
    unread: Fact | None = None
    """That the toolchain does not read data files."""


RULE = Rule("external-data", __doc__, ExternalData)
_HELP = "keep the whole data file beside the model, under the name that the model gives"
_MOST_ABSENT_FILES = 3
_WIDEST_ALIGNMENT = 1 << 16
_PAGE = 4096

Named = list[tuple[str, TensorProto]]


@RULE.on_model
def _check(fact: ExternalData, analysis: Analysis) -> Iterator[Problem]:
    model = analysis.model
    faults = list(_faults(model.external_tensors, model.weights))
    for tensors, reason, help in faults:
        names = listing((f"'{name}'" for name, _ in tensors), 3)
        message = f"the data of {names} cannot be read: {reason}"
        problem = analysis.problem(RULE.name, fact, message, help)
        problem.blocks_fix = True
        yield problem
    if fact.unread and model.external_tensors and not model.inlines_weights:
        held = count(len(model.external_tensors), "tensor")
        message = f"{analysis.target.title} does not read external data, which holds {held}"
        help = "store the weights in the model, or have the compile script load them first"
        yield analysis.problem(RULE.name, fact.unread, message, help, key="unread")
    for file, unused in (
        ()
        if faults or model.inlines_weights
        else _unreferenced(model.external_tensors, model.weights)
    ):
        message = f"no tensor refers to {byte_size(unused)} ({unused:,} bytes) of {file.origin!s}"
        help = "another model may use them; if none does, `fix -o` writes a copy without them"
        problem = analysis.problem(RULE.name, fact, message, help, key="unreferenced")
        problem.severity, problem.effect = "advice", None
        yield problem


def _faults(tensors: Named, weights: Weights) -> Iterator[tuple[Named, str, str]]:
    """The tensors that share a fault, the fault, and what to do."""
    groups: dict[str, Named] = {}
    absent: dict[Path, Named] = {}
    for name, tensor in tensors:
        try:
            weights.payload(tensor)
        except AbsentFile as fault:
            absent.setdefault(fault.path, []).append((name, tensor))
        except MissingData as fault:
            groups.setdefault(str(fault), []).append((name, tensor))
    for reason, group in groups.items():
        yield group, reason + _shortfall(group, weights), _HELP
    if len(absent) > _MOST_ABSENT_FILES:  # A file for each tensor, and one cause for all.
        everyone = [entry for group in absent.values() for entry in group]
        yield everyone, f"{listing(absent, 2)} are missing", _HELP
        return
    for path, group in absent.items():
        reason = f"{path} is missing"
        if sibling := _likely_sibling(path, _needed(group), weights):
            reason += f"; '{sibling.name}' may be that file under another name, and was not used"
        yield group, reason, _HELP


def _needed(tensors: Named) -> int:
    spans = (external_span(tensor) for _, tensor in tensors)
    return max((span.stop for span in spans if span is not None), default=0)


def _shortfall(tensors: Named, weights: Weights) -> str:
    with suppress(MissingData):
        file = weights.data_file(location_of(tensors[0][1]))
        if file.size < _needed(tensors) < 2**64:
            kind = recognise(ByteRange(file, 0, HEAD).read())
            return f" of {_needed(tensors):,}{f', and is {kind}' if kind else ''}"
    return ""


def _likely_sibling(path: Path, needed: int, weights: Weights) -> Path | None:
    """A file that is large enough, and has just that size or a name like the one expected."""
    from difflib import SequenceMatcher

    model = weights.model_path or path
    expected = (path.name.lower(), f"{model.name}.data".lower())
    scores: dict[Path, float] = {}
    for folder in dict.fromkeys((path.parent, model.parent)):
        with suppress(OSError):
            for other in sorted(folder.iterdir()):
                is_model = other.suffix == ".onnx" or other.name == model.name
                if is_model or other in weights.data_paths() or not other.is_file():
                    continue
                if (size := other.stat().st_size) >= needed:
                    name = other.name.lower()
                    likeness = max(SequenceMatcher(None, name, e).ratio() for e in expected)
                    scores[other] = likeness + (size == needed)
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best and scores[best] >= 0.7 else None


def _unreferenced(tensors: Named, weights: Weights) -> Iterator[tuple[Source, int]]:
    files: dict[Path | bytes, tuple[Source, list[tuple[int, int]]]] = {}
    for _, tensor in tensors:
        if isinstance(used := weights.payload(tensor), ByteRange):
            _, spans = files.setdefault(used.source.origin, (used.source, []))
            spans.append((used.offset, used.offset + used.length))
    for file, spans in files.values():
        unused = end = 0
        for start, stop in sorted(spans):
            if start > end and not _is_padding(ByteRange(file, end, start - end)):
                unused += start - end
            end = max(end, stop)
        if file.size != end + -end % _PAGE or not _is_padding(ByteRange(file, end, -end % _PAGE)):
            unused += file.size - end
        if unused and file.origin != weights.model_path:
            yield file, unused


def _is_padding(gap: ByteRange) -> bool:
    return gap.length < _WIDEST_ALIGNMENT and not gap.read().strip(b"\0")
