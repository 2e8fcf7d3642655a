"""Numbers, lists and untrusted names as they appear in messages."""

import textwrap
from collections.abc import Iterable


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(items: Iterable[object], most: int = 5) -> str:
    words = [str(item) for item in items]
    if len(words) > most + 1:
        return f"{', '.join(words[:most])} and {len(words) - most:,} more"
    return ", ".join(words)


def byte_size(size: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if size < 1024 or unit == "GiB":
            break
        size /= 1024
    return f"{size:.0f} {unit}" if unit == "bytes" else f"{size:.2f} {unit}"


def inert(text: str) -> str:
    """Spell out newlines, escape codes and anything else that a terminal would obey."""
    if "##" in text:  # CI runners obey these anywhere in a line.
        text = text.replace("##[", r"#\x23[").replace("##vso[", r"#\x23vso[")
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def wrapped(label: str, text: str, hanging: int = 6) -> list[str]:
    """A paragraph's lines, all but the first indented. `text` is untrusted; no word is broken."""
    return textwrap.wrap(
        inert(text),
        100,
        initial_indent=label,
        subsequent_indent=" " * hanging,
        break_long_words=False,
        break_on_hyphens=False,
    )
