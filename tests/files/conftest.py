import pytest

from onnxlint.files import reader


@pytest.fixture
def low_limit(monkeypatch):
    """Protobuf's limit, lowered so that small models reach the code for large ones."""
    monkeypatch.setattr(reader, "PROTOBUF_LIMIT", 100_000)
    return 100_000


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
