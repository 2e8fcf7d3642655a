"""Parse the values of flags."""

import re
from collections.abc import Iterable

from onnxlint.config.values import parse_shape
from onnxlint.errors import OnnxlintError

_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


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
