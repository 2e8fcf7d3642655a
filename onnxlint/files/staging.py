"""Write beside the destination, then rename: a path never holds half a file."""

import filecmp
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import TracebackType
from typing import BinaryIO, Self

from onnxlint.errors import OnnxlintError, first_line

_TEMPORARY = re.compile(r"\.onnxlint-(\d+)-\w+\.tmp")


class Staging:
    """The files of one write. Whatever is not committed is removed on the way out."""

    def __init__(self, destination: Path) -> None:
        self.destination = destination
        self._replaces = destination.exists()
        self._uncommitted: list[Path] = []

    def __enter__(self) -> Self:
        if self._replaces and not self.destination.is_file():
            raise OnnxlintError(f"cannot write {self.destination}: it is not a regular file")
        _sweep(self.destination.parent)
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        for path in self._uncommitted:
            with suppress(OSError):
                path.unlink()
        if isinstance(error, OSError):
            raise OnnxlintError(f"cannot write {self.destination}: {first_line(error)}") from error

    @contextmanager
    def create(self, permissions_of: Path | None = None) -> Iterator[tuple[Path, BinaryIO]]:
        path = self.destination.with_name(f".onnxlint-{os.getpid()}-{os.urandom(6).hex()}.tmp")
        self._uncommitted.append(path)
        with path.open("xb") as file:
            if template := self.destination if self._replaces else permissions_of:
                _copy_permissions(template, path)
            yield path, file
            if self._replaces:  # The old file is about to go, so the new one must be on disk.
                file.flush()
                os.fsync(file.fileno())

    def add_companion(self, temporary: Path, stem: str, suffix: str) -> Path:
        """Name a data file. Another model may read any existing file, so none is replaced."""
        for attempt in itertools.count():
            path = temporary.with_name(f"{stem}{f'.{attempt}' if attempt else ''}{suffix}")
            if not os.path.lexists(path):
                self._uncommitted.append(path)
                temporary.rename(path)
                break
            if path.is_file() and not path.is_symlink() and filecmp.cmp(temporary, path, False):
                temporary.unlink()
                break
        return path

    def commit(self, temporary: Path) -> None:
        # An interrupt must not remove data files that the renamed model already needs.
        companions, self._uncommitted = self._uncommitted, [temporary]
        try:
            temporary.replace(self.destination)
        except OSError:
            self._uncommitted = companions
            raise


def write_text(destination: Path, text: str) -> None:
    with Staging(destination) as staging:
        with staging.create() as (temporary, file):
            file.write(text.encode("utf-8", "backslashreplace"))
        staging.commit(temporary)


def _copy_permissions(template: Path, path: Path) -> None:
    with suppress(OSError):  # Not every file system has modes.
        shutil.copymode(template, path)


def _sweep(folder: Path) -> None:
    """Remove what a killed run left behind."""
    if os.name != "posix":
        return  # Elsewhere, signal 0 is no harmless probe.
    for path in folder.glob(".onnxlint-*.tmp"):
        if match := _TEMPORARY.fullmatch(path.name):
            with suppress(OSError, OverflowError):
                try:
                    os.kill(int(match[1]), 0)
                except ProcessLookupError:
                    path.unlink()
