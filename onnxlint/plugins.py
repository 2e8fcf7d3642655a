"""Find the packages that add passes and targets. The built-in ones come the same way."""

from functools import cache
from importlib import import_module, metadata
from types import ModuleType

from onnxlint.errors import OnnxlintError, first_line

_installed = cache(metadata.entry_points)


def entry_points(group: str) -> list[ModuleType]:
    """Import a group's modules, the built-in one first."""
    found = _installed().select(group=group)
    names = sorted({entry.module for entry in found}, key=lambda name: (name != group, name))
    if group not in names:
        raise OnnxlintError("onnxlint is not installed; run `pip install .` in its folder")
    modules = []
    for name in names:
        try:
            modules.append(import_module(name))
        except Exception as error:
            raise OnnxlintError(f"the plug-in '{name}' failed: {first_line(error)}") from error
    return modules
