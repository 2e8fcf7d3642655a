import gc

import onnxlint  # noqa: F401 (turns telemetry off before any test loads onnxruntime)


def pytest_collection_finish():
    """The collector would otherwise walk every collected test, again and again."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
