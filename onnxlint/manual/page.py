"""A page as a list of blocks, which is written either for a terminal or as Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from click import style

from onnxlint.words import inert, wrapped


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Code:
    lines: Sequence[str]


@dataclass(frozen=True)
class Entries:
    """A table whose first column names each row. A column that is all empty is left out."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]

    def trimmed(self) -> "Entries":
        used = [i for i in range(len(self.columns)) if any(row[i] for row in self.rows)]
        return Entries([self.columns[i] for i in used], [[r[i] for i in used] for r in self.rows])


Block = Heading | Code | Entries | str
Page = Iterable[Block]


def section(title: str, entries: Entries, level: int = 2) -> list[Block]:
    """A table under its heading; nothing if it has no rows."""
    return [Heading(title, level), entries] if entries.rows else []


def paragraphs(docstring: str) -> list[str]:
    return [" ".join(part.split()) for part in docstring.split("\n\n") if part.strip()]


def summary(docstring: str) -> str:
    return next(iter(paragraphs(docstring)), "")


def for_terminal(page: Page) -> str:
    return "\n\n".join("\n".join(_terminal_lines(block)) for block in page) + "\n"


def _terminal_lines(block: Block) -> Iterator[str]:
    match block:
        case Heading(text, level):
            yield style(inert(text), bold=True, underline=level == 1 or None)
        case Code(lines):
            yield from (f"    {inert(line)}".rstrip() for line in lines)
        case Entries():
            yield from _terminal_entries(block.trimmed())
        case str():
            yield from wrapped("", block, 0)


def _terminal_entries(entries: Entries) -> Iterator[str]:
    """Two columns stand side by side; more are stacked under each row's name."""
    width = min(28, max((len(row[0]) for row in entries.rows), default=0)) + 2
    for name, *cells in entries.rows:
        if len(cells) == 1 and len(name) < width - 1:
            first, *rest = wrapped(" " * (width + 2), cells[0], width + 2) or [""]
            yield f"  {style(inert(name).ljust(width), fg='cyan')}{first.lstrip()}"
            yield from rest
            continue
        yield from (style(line, fg="cyan") for line in wrapped("  ", name, 2))
        for column, cell in zip(entries.columns[1:], cells, strict=True):
            if len(cells) == 1:
                yield from wrapped(" " * (width + 2), cell, width + 2)
            elif cell:
                yield from wrapped(f"    {column.lower()}: ", cell)


def as_markdown(page: Page) -> str:
    return "\n\n".join("\n".join(_markdown_lines(block)) for block in page) + "\n"


def _markdown_lines(block: Block) -> Iterator[str]:
    match block:
        case Heading(text, level):
            yield f"{'#' * level} {_escaped(text)}"
        case Code(lines):
            yield from ("```text", *lines, "```")
        case Entries():
            table = block.trimmed()
            for row in (table.columns, ["---"] * len(table.columns), *table.rows):
                cells = (_escaped(cell).replace("|", "\\|") for cell in row)
                yield f"| {' | '.join(cells)} |"
        case str():
            yield _escaped(block)


def _escaped(text: str) -> str:
    """Keep code spans, and take the meaning from `<` and `*` outside them."""
    return re.sub(r"`[^`]*`|[<*]", lambda m: m[0] if len(m[0]) > 1 else f"\\{m[0]}", text)
