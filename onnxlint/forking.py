"""Give a piece of work a head start on another core, in a copy of this process."""

import os
import pickle
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NoReturn, TypeVar

_Question = TypeVar("_Question")
_Answer = TypeVar("_Answer")
Work = Callable[[Callable[[], _Question]], _Answer]
"""It gets as far as it can, and then calls its argument for the question."""


def has_spare_core() -> bool:
    """Only on Linux, and only in a process of one thread, is a fork both cheap and safe."""
    try:
        return (
            len(list(Path("/proc/self/task").iterdir())) == 1 and len(os.sched_getaffinity(0)) > 1
        )
    except (OSError, AttributeError):
        return False


@contextmanager
def head_start(
    work: Work[_Question, _Answer], forks: bool
) -> Iterator[Callable[[_Question], _Answer]]:
    """Yields a function that answers one question.

    If the copy fails in any way, the work is done here, and so fails as it would without one.
    """

    def here(question: _Question) -> _Answer:
        return work(lambda: question)

    def there(question: _Question) -> _Answer:
        try:
            with open(asking, "wb", closefd=False) as pipe:
                pickle.dump(question, pipe)
            with open(hearing, "rb", closefd=False) as pipe:
                answer: _Answer = pickle.load(pipe)
        except (OSError, EOFError, pickle.UnpicklingError):
            return here(question)
        return answer

    if not forks or (started := _start(work)) is None:
        yield here
        return
    child, asking, hearing = started
    try:
        yield there
    finally:
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)
        os.close(asking)
        os.close(hearing)
        with suppress(ChildProcessError):
            os.waitpid(child, 0)


def _start(work: Work[_Question, _Answer]) -> tuple[int, int, int] | None:
    """The child, the pipe to it and the pipe from it."""
    ends: list[int] = []
    try:
        ends += os.pipe()
        ends += os.pipe()
        child = os.fork()
    except OSError:
        for end in ends:
            os.close(end)
        return None
    questions, asking, hearing, answers = ends
    for end in (questions, answers) if child else (asking, hearing):
        os.close(end)
    return (child, asking, hearing) if child else _serve(work, questions, answers)


def _serve(work: Work[_Question, _Answer], questions: int, answers: int) -> NoReturn:
    try:
        with open(questions, "rb") as source, open(answers, "wb") as sink:
            pickle.dump(work(cache(lambda: pickle.load(source))), sink)
    finally:
        os._exit(0)  # The exit handlers and the unwritten output are the parent's.
