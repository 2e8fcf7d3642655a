"""The report for people. Like findings share one entry, and a long tail gets a line each."""

import textwrap
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence

from click import style

from onnxlint.results import SEVERITIES, Finding, Fix, Partition, Result
from onnxlint.words import count, inert, listing

_COLOURS = {"error": "red", "warning": "yellow", "advice": "cyan"}
_FULL_ENTRIES = 6
_BRIEF_ENTRIES = 30
_NODES_SHOWN = 3
_WIDTH = 100
_FOLDING = "fold-constants"

Group = list[Finding]


def render_text(results: Sequence[Result], verbose: bool = False) -> str:
    return "\n".join("".join(f"{line}\n" for line in _result(r, verbose)) for r in results)


def _result(result: Result, verbose: bool) -> Iterator[str]:
    settings = [f"{key}={_plain(value)}" for key, value in result.options.items()]
    settings += (f"{n}={'x'.join(map(str, dims))}" for n, dims in result.input_shapes.items())
    title = f"{result.title} ({', '.join(settings)})" if settings else result.title
    yield f"{style(inert(result.path), bold=True)}: {inert(title)}"
    if result.fix is not None:
        yield from _changes(result.fix, verbose)
    groups = _groups(result.findings, verbose)
    full = len(groups) if verbose or len(groups) <= _FULL_ENTRIES + 2 else _FULL_ENTRIES
    for group in groups[:full]:
        yield ""
        yield from _entry(group, verbose)
    if tail := groups[full:]:
        yield ""
        yield from map(_brief_entry, tail[:_BRIEF_ENTRIES])
        more = f"{len(tail) - _BRIEF_ENTRIES} more kinds. " if len(tail) > _BRIEF_ENTRIES else ""
        yield style(f"{more}--verbose shows every finding in full.", dim=True)
    if groups or (result.fix and result.fix.applied):
        yield ""
    for note in result.notes:
        yield from _wrapped("Note: ", note)
    if result.fix is not None:
        yield from _outcome(result.fix)
    yield _tally(result)
    if result.partition is not None:
        yield _partition(
            result.partition, result.fix.partition_before if result.fix else None, verbose
        )


def _plain(value: object) -> str:
    return listing(value, 2) if isinstance(value, tuple | list) else str(value)


def _groups(findings: Iterable[Finding], verbose: bool) -> list[Group]:
    groups: dict[Hashable, Group] = {}
    for f in findings:
        key: Hashable = (f.rule, f.severity, f.op_type, f.check, f.fixable)
        if f.rewrite == _FOLDING and not verbose:
            key = _FOLDING
        elif f.node is None or f.rule == "invalid-model":
            key = (key, f.message)
        groups.setdefault(key, []).append(f)

    def urgency(group: Group) -> tuple[int, bool]:
        return SEVERITIES.index(group[0].severity), group[0].node is not None

    return sorted(groups.values(), key=urgency)


def _is_folding(group: Group) -> bool:
    return group[0].rewrite == _FOLDING and len({(f.op_type, f.check) for f in group}) > 1


def _headline(group: Group) -> str:
    first = group[0]
    label = style(f"{first.severity}[{first.rule}]", fg=_COLOURS[first.severity], bold=True)
    if _is_folding(group):
        nodes = {f.node: f.op_type for f in group}
        ops = listing(f"{op} x{n}" for op, n in Counter(nodes.values()).most_common())
        return f"{label}: {count(len(nodes), 'node')} only compute constants: {inert(ops)}"
    subject = f"{first.op_type}: " if first.op_type and first.op_type not in first.message else ""
    times = f" ({count(len(group), 'node')})" if len(group) > 1 else ""
    return f"{label}: {inert(subject + first.message)}{times}"


def _entry(group: Group, verbose: bool) -> Iterator[str]:
    first, arrow = group[0], style("  -->", fg="blue")
    yield _headline(group)
    nodes = [finding for finding in group if finding.node is not None]
    shown = nodes if verbose or len(nodes) <= _NODES_SHOWN + 1 else nodes[:_NODES_SHOWN]
    for index, finding in enumerate(shown):
        yield f"{arrow} {inert(finding.node or '')}  {style(inert(finding.shapes or ''), dim=True)}"
        if finding.message != first.message and not _is_folding(group):
            yield f"      {inert(finding.message)}"
        if finding.location and (index == 0 or finding.location != shown[index - 1].location):
            yield "      " + inert(": ".join(filter(None, (finding.location, finding.code))))
    if len(shown) < len(nodes):
        yield f"      and {len(nodes) - len(shown):,} more"
    if first.fixable:
        how = listing(dict.fromkeys(f.rewrite for f in group if f.rewrite))
        fix = f"`onnxlint fix` does this{f' ({how})' if how else ''}"
    else:
        fix = f"not automatic{f'; {first.obstacle}' if first.obstacle else ''}"
    help = "export with static shapes and fold the constants" if _is_folding(group) else first.help
    source = f"{first.evidence}; {first.source}"
    for label, text in (
        ("effect", first.effect),
        ("help", help),
        ("fix", fix),
        ("evidence", source),
    ):
        if text:
            yield from _wrapped(f"    = {label}: ", text)


def _wrapped(label: str, text: str) -> list[str]:
    return textwrap.wrap(
        label + inert(text),
        _WIDTH,
        subsequent_indent=" " * 6,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _brief_entry(group: Group) -> str:
    first = group[0]
    where = f" at {inert(first.node)}" if first.node is not None and len(group) == 1 else ""
    return f"{_headline(group)}{where}{style(' [fixable]', fg='green') if first.fixable else ''}"


def _changes(fix: Fix, verbose: bool) -> Iterator[str]:
    by_rewrite: dict[str, dict[str, None]] = {}
    for change in fix.applied:
        subjects = by_rewrite.setdefault(change.rewrite, {})
        if subject := change.detail or change.node:
            subjects[subject] = None
    if by_rewrite or fix.skipped:
        yield ""
    for rewrite, subjects in by_rewrite.items():
        what = inert(listing(subjects, len(subjects) if verbose else 2))
        yield f"{style('applied', fg='green', bold=True)} {rewrite}{f': {what}' if what else ''}"
    skipped: dict[tuple[str, str], list[str]] = {}
    for skip in fix.skipped:
        skipped.setdefault((skip.rewrite, skip.reason), []).extend(filter(None, [skip.node]))
    for (rewrite, reason), nodes in skipped.items():
        where = f" on {listing(nodes, 2)}" if nodes else ""
        yield f"{style('skipped', fg='yellow', bold=True)} {inert(f'{rewrite}{where}: {reason}')}"


def _outcome(fix: Fix) -> Iterator[str]:
    check = fix.verification
    if fix.outputs:
        yield f"Wrote {inert(', '.join([*fix.outputs, *fix.data_files]))}."
    elif not fix.applied:
        yield from _wrapped("Wrote nothing: ", f"{check.reason}.")
        return
    else:
        yield "Wrote nothing: this is a dry run."
    parts = [check.reason] if check.reason else []
    if check.max_abs_error is not None:
        parts.append(f"the largest error is {check.max_abs_error:.2g}")
    yield from _wrapped(f"Verification {check.status}: ", f"{'; '.join(parts)}.")


def _tally(result: Result) -> str:
    if not result.findings:
        return style("No findings left." if result.fix else "No findings.", fg="green")
    numbers = Counter(finding.severity for finding in result.findings)
    parts = [
        f"{numbers[level]:,} advice" if level == "advice" else count(numbers[level], level)
        for level in SEVERITIES
        if numbers[level]
    ]
    fixable = sum(finding.fixable for finding in result.findings)
    offer = f"; {fixable:,} fixable with `onnxlint fix`" if fixable else ""
    return f"{'Left' if result.fix else 'Found'}: {', '.join(parts)}{offer}."


def _partition(now: Partition, before: Partition | None, verbose: bool) -> str:
    def summary(partition: Partition) -> str:
        share = f"{partition.offloaded:,} of {count(partition.nodes, 'node')} offloaded"
        return f"{share} in {count(partition.subgraphs, 'subgraph')}"

    line = summary(now)
    if before is not None and before != now:
        line += f" (before: {summary(before)})"
    if now.cut_by:
        line += f"; cut by {inert(listing(now.cut_by, len(now.cut_by) if verbose else 3))}"
    return style(f"{line}.", bold=True)
