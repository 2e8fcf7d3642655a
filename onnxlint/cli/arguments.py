"""The flags that several commands share, and the parsing of flags' values."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from onnxlint.cli import completion
from onnxlint.config.values import parse_names, parse_shape
from onnxlint.errors import OnnxlintError

Command = Callable[..., int]
_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


def repeatable(
    *names: str, metavar: str, help: str, complete: Any = None
) -> Callable[[Command], Command]:
    return click.option(*names, multiple=True, metavar=metavar, help=help, shell_complete=complete)


PATH = click.Path(path_type=Path, readable=False)
OPTIONS = repeatable(
    "-O",
    "--option",
    "options",
    metavar="KEY=VALUE",
    help="A target's option; `onnxlint targets NAME` lists them.",
    complete=completion.options,
)
INPUT_SHAPES = repeatable(
    "--input-shape",
    "input_shapes",
    metavar="NAME=1x3x224x224",
    help="The static shape of a dynamic input.",
)


def parse_targets(words: Iterable[str]) -> list[str]:
    """Commas part targets, except in the path of a table."""
    is_path = os.path.isfile
    return [spec for w in words for spec in ([w] if is_path(w) else parse_names(w) or [w])]


def parse_input_shapes(words: Iterable[str]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for word in words:
        name, equals, shape = word.rpartition("=")
        if not equals or not name:
            raise OnnxlintError(f"--input-shape takes NAME=1x3x224x224, not '{word}'")
        shapes[name] = parse_shape(shape)
    return shapes


def parse_option_pairs(words: Iterable[str]) -> list[tuple[str, object]]:
    """A key may come twice, with a value for each of two targets."""
    options: list[tuple[str, object]] = []
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise OnnxlintError(f"--option takes KEY=VALUE, not '{word}'")
        options.append((key.strip(), value))
    return options


def parse_options(words: Iterable[str]) -> dict[str, object]:
    return dict(parse_option_pairs(words))


def parse_byte_size(text: str) -> int:
    """Bytes, with K, M, G or T for powers of 1024."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *([KMGT]?)(?:I?B)?", text.strip().upper())
    if not match or (size := int(float(match[1]) * _UNITS[match[2]])) == 0:
        raise OnnxlintError(f"'{text}' is no size; write it as 500MB or 2GB")
    return size
