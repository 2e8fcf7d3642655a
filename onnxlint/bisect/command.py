"""Run the user's command on a candidate, and judge the run."""

import os
import re
import signal
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from onnxlint.errors import OnnxlintError, first_line
from onnxlint.triage.reading import blocks

VARIABLE = "ONNXLINT_CANDIDATE"
_CANNOT_START = (126, 127)  # The shell's statuses for "not executable" and "not found".
_LONGEST_LINE = 300


@dataclass(frozen=True)
class Outcome:
    failed: bool
    status: int | None
    """None after a timeout."""
    line: str
    """The line that matched, or else the last line printed."""

    @property
    def ending(self) -> str:
        return "timed out" if self.status is None else f"exit status {self.status}"

    def __str__(self) -> str:
        return f"{self.ending}: {self.line}" if self.line else self.ending


class Command:
    def __init__(self, template: str, fail_pattern: str | None, timeout: float | None) -> None:
        if "{}" not in template and VARIABLE not in template:
            raise OnnxlintError("--run needs {} where the candidate's path goes")
        try:
            self._pattern = None if fail_pattern is None else re.compile(fail_pattern, re.MULTILINE)
        except re.error as error:
            raise OnnxlintError(f"--fail-pattern is no regular expression: {error}") from error
        self._script, self._timeout = _script(template), timeout
        if os.name == "posix":
            parse = subprocess.run(["/bin/sh", "-nc", self._script], capture_output=True)
            if parse.returncode:
                reason = parse.stderr.decode(errors="replace").strip()
                raise OnnxlintError(f"the shell cannot parse --run: {reason}")

    def run(self, candidate: Path) -> Outcome:
        # A file, unlike a pipe, is not held open by a daemon that the command leaves behind.
        with tempfile.TemporaryFile() as output:
            status = self._execute(candidate, output)
            output.seek(0)
            matched, line = self._read(output)
        if status in _CANNOT_START:
            raise OnnxlintError(f"the command could not be started (exit status {status}): {line}")
        return Outcome(status != 0 if self._pattern is None else matched, status, line)

    def _execute(self, candidate: Path, output: BinaryIO) -> int | None:
        try:
            process = subprocess.Popen(
                self._script,
                shell=True,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env={**os.environ, VARIABLE: str(candidate)},
                start_new_session=True,
            )
        except OSError as error:
            raise OnnxlintError(f"the command could not be started: {first_line(error)}") from error
        try:
            return process.wait(self._timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if process.returncode is None:
                _kill_tree(process.pid)
                process.wait()

    def _read(self, output: BinaryIO) -> tuple[bool, str]:
        last = ""
        for block in blocks(output):
            text = block.text.decode(errors="replace")
            if self._pattern and (match := self._pattern.search(text)):
                start = max(text.rfind("\n", 0, match.start()) + 1, match.start() - 100)
                return True, text[start : start + _LONGEST_LINE].partition("\n")[0].strip()
            last = text.rstrip().rpartition("\n")[2].strip()[:_LONGEST_LINE] or last
        return False, last


def _script(template: str) -> str:
    """Turn each {} into a variable, quoted to suit its place, so the shell never parses a path."""
    if os.name != "posix":
        return template.replace('"{}"', "{}").replace("{}", f'"%{VARIABLE}%"')
    reference = f"${{{VARIABLE}}}"
    spellings = {"": f'"{reference}"', '"': reference, "'": f"'\"{reference}\"'"}
    quotes, parts, position = [""], [], 0  # A $(...) starts its quoting afresh.
    while position < len(template):
        quote, token = quotes[-1], template[position : position + 2]
        if token != "{}" and (quote == "'" or not (token == "$(" or token[0] == "\\")):
            token = token[0]
        if token in ("'", '"') and quote in ("", token):
            quotes[-1] = "" if quote else token
        elif token == "$(" or (token == "(" and not quote):
            quotes.append("")
        elif token == ")" and not quote and len(quotes) > 1:
            quotes.pop()
        parts.append(spellings[quote] if token == "{}" else token)
        position += len(token)
    return "".join(parts)


def _kill_tree(root: int) -> None:
    if os.name != "posix":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(root)], capture_output=True)
        return
    strays = _descendants(root)
    with suppress(OSError):
        os.killpg(root, signal.SIGKILL)
    for pid in strays:
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def _descendants(root: int) -> list[int]:
    """Children may have left the process group, as under `timeout`. Only Linux lists them."""
    children: dict[int, list[int]] = {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            _, parent, _, session, *_ = (path / "stat").read_bytes().rpartition(b")")[2].split()
            if (pid := int(path.name)) != root:
                children.setdefault(root if int(session) == root else int(parent), []).append(pid)
    found = children.pop(root, [])
    for pid in found:
        found += children.pop(pid, ())
    return found
