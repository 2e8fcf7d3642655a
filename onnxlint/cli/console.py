"""Standard output and standard error."""

import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

import click

from onnxlint.errors import OnnxlintError, OnnxlintWarning, first_line
from onnxlint.progress import SILENT, Progress
from onnxlint.words import inert

_QUIET_SECONDS = 1.0
_QUIET_SECONDS_IN_A_LOG = 5.0


def _wants_colour() -> bool | None:
    """None leaves it to whether the stream is a terminal."""
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR", "") not in ("", "0"):
        return True
    return False if os.environ.get("TERM") == "dumb" else None


def print_report(report: str) -> None:
    """A reader that has seen enough, such as `head`, changes nothing, not even the exit status."""
    try:
        click.echo(report, nl=False, color=_wants_colour())
    except OSError as error:
        _abandon(sys.stdout)
        if not isinstance(error, BrokenPipeError):
            raise OnnxlintError(f"cannot write the report: {first_line(error)}") from error


def print_error(message: str) -> None:
    _print_aside(f"{click.style('error:', fg='red', bold=True)} {inert(message)}")


def print_warning(message: str) -> None:
    _print_aside(f"{click.style('warning:', fg='yellow', bold=True)} {inert(message)}")


@contextmanager
def printed_warnings() -> Iterator[None]:
    """Print each OnnxlintWarning once, as one line."""
    seen: set[str] = set()
    show_others = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if category is not OnnxlintWarning:
            show_others(message, category, *place, **more)
        elif str(message) not in seen:
            seen.add(str(message))
            print_warning(str(message))

    with warnings.catch_warnings():
        warnings.simplefilter("always", OnnxlintWarning)
        warnings.showwarning = show
        yield


def print_status(message: str) -> None:
    _print_aside(inert(message))


def _print_aside(line: str) -> None:
    try:
        click.echo(line, err=True, color=_wants_colour())
    except OSError:
        _abandon(sys.stderr)


def _abandon(stream: TextIO) -> None:
    """Python flushes a stream once more at exit, and would complain then."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _LateProgress(Progress):
    """Shows nothing until work has taken a while: then a bar, or in a log a line per task."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._lock = threading.Lock()
        self._task: tuple[str, int | None] | None = None
        self._done = 0
        self._is_shown = False
        self._printed = ""
        self._bar: Any = None
        delay = _QUIET_SECONDS if self._is_terminal else _QUIET_SECONDS_IN_A_LOG
        self._timer = threading.Timer(delay, self._reveal)
        self._timer.daemon = True
        self._timer.start()

    def start(self, task: str, total: int | None = None) -> None:
        with self._lock:
            self._task, self._done = (task, total), 0
            if self._is_shown:
                self._show()

    def advance(self, amount: int = 1) -> None:
        self._done += amount
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], completed=self._done)

    def close(self) -> None:
        self._timer.cancel()
        self._timer.join()
        if self._bar is not None:
            self._bar.stop()

    def _reveal(self) -> None:
        with self._lock:
            self._is_shown = True
            self._show()

    def _show(self) -> None:
        if self._task is None:
            return
        task, total = self._task
        if not self._is_terminal:
            if task != self._printed:
                print_status(f"{task}...")
            self._printed = task
            return
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress as Bar

        bar = self._bar or Bar(console=Console(stderr=True), transient=True)
        for old in bar.task_ids:
            bar.remove_task(old)
        bar.add_task(escape(inert(task)), total=total, completed=self._done)
        bar.start()
        self._bar = bar


@contextmanager
def progress_display(enabled: bool = True) -> Iterator[Progress]:
    if not enabled:
        yield SILENT
        return
    progress = _LateProgress()
    try:
        yield progress
    finally:
        progress.close()
