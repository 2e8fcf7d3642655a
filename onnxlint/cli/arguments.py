"""The flags that several commands share, and the parsing of flags' values."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from onnxlint.cli import completion
from onnxlint.config.values import parse_names, parse_shape
from onnxlint.errors import OnnxlintError

if TYPE_CHECKING:
    from onnxlint.compilers import CompilerSettings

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
REPORT = click.option(
    "--report",
    "--output",
    "report_file",
    type=PATH,
    metavar="FILE",
    help="Write the report to this file.",
)
COMPILE_OPTIONS = click.option(
    "--compile-options",
    type=PATH,
    metavar="FILE",
    help="Write what to give the vendor's tool to this file.",
)


def format_flag(formats: Iterable[str]) -> Callable[[Command], Command]:
    help = "The report's format.  [default: text]"
    return click.option("--format", "style", type=click.Choice(formats), default="text", help=help)


_COMPILER_FLAGS = {
    "--compiler-python": ("PATH", "The Python that has the vendor's package."),
    "--adapter": ("NAME|SCRIPT", "An installed target's adapter, or your own."),
    "--vendor-option": ("KEY=VALUE", "A further option for the adapter's compiler."),
    "--run": ("'COMMAND {}'", "A shell command that compiles; {} is the model's path."),
    "--fail-pattern": ("REGEX", "This in the compiler's output is a failure."),
    "--fallback-pattern": ("REGEX", "This in the compiler's output marks a node on the CPU."),
    "--timeout": ("SECONDS", "End a compile, and its children, after this long."),
}


def compiler_flags(*without: str) -> Callable[[Command], Command]:
    """The flags that `compiler_settings` reads."""

    def decorate(command: Command) -> Command:
        for flag, (metavar, help) in reversed(_COMPILER_FLAGS.items()):
            if flag not in without:
                kind = click.FloatRange(0, 1e9, min_open=True) if flag == "--timeout" else str
                repeats = flag == "--vendor-option"
                option = click.option(flag, metavar=metavar, help=help, type=kind, multiple=repeats)
                command = option(command)
        return command

    return decorate


def compiler_settings(flags: Mapping[str, Any]) -> "CompilerSettings":
    from onnxlint.compilers import CompilerSettings

    pairs = parse_option_pairs(flags["vendor_option"], "--vendor-option")
    return CompilerSettings(
        python=flags["compiler_python"],
        adapter=flags["adapter"],
        command=flags["run"],
        fail_pattern=flags["fail_pattern"],
        fallback_pattern=flags.get("fallback_pattern"),
        timeout=flags["timeout"],
        vendor_options={key: _json_or_text(str(value)) for key, value in pairs},
    )


def _json_or_text(word: str) -> object:
    try:
        return json.loads(word)
    except ValueError:
        return word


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


def parse_option_pairs(words: Iterable[str], flag: str = "--option") -> list[tuple[str, object]]:
    """A key may come twice, with a value for each of two targets."""
    options: list[tuple[str, object]] = []
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise OnnxlintError(f"{flag} takes KEY=VALUE, not '{word}'")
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
