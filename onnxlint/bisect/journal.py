"""The runs so far, kept beside the output so that an interrupted search can resume."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from onnxlint.bisect.command import Outcome
from onnxlint.errors import OnnxlintError, first_line
from onnxlint.files.staging import write_text

FORMAT = 1


class _Header(msgspec.Struct):
    onnxlint_bisect: int


class _Record(_Header):
    question: str
    outcomes: dict[str, Outcome] = {}
    data_files: list[str] = []
    """The output's data files, as far as this search made them."""


def fingerprint(files: Iterable[Path], *settings: object) -> str:
    digest = hashlib.sha256(ascii(settings).encode())
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


class Journal:
    def __init__(self, output: Path, question: str, restart: bool) -> None:
        self.path = output.with_name(f"{output.name}.bisect.json")
        old = self._read()
        resumes = old is not None and old.question == question and not restart
        self.is_stale = old is not None and old.question != question
        self.record = old if old and resumes else _Record(FORMAT, question)

    def _read(self) -> _Record | None:
        try:
            contents = self.path.read_bytes()
            header = msgspec.json.decode(contents, type=_Header)
            is_ours = header.onnxlint_bisect == FORMAT
            return msgspec.json.decode(contents, type=_Record) if is_ours else None
        except FileNotFoundError:
            return None
        except OSError as error:
            raise OnnxlintError(f"cannot read {self.path}: {first_line(error)}") from error
        except msgspec.DecodeError as error:
            raise OnnxlintError(f"{self.path} is no record of a search; move it away") from error

    def save(self) -> None:
        write_text(self.path, msgspec.json.encode(self.record).decode())

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
