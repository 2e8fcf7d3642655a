"""The JSON report. Scripts rely on its names: add to them and never rename them."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from onnxlint.results import Result

SCHEMA_VERSION = 1


def render_json(results: Sequence[Result], errors: Sequence[tuple[str, str]]) -> str:
    report = {
        "schema_version": SCHEMA_VERSION,
        "results": [_result(result) for result in results],
        "errors": [{"path": path, "message": message} for path, message in errors],
    }
    return json.dumps(report, indent=2) + "\n"


def _result(result: Result) -> dict[str, Any]:
    return {
        **{key: value for key, value in vars(result).items() if key not in ("diagram", "before")},
        "findings": [vars(finding) for finding in result.findings],
        "partition": result.partition and vars(result.partition),
        "fix": result.fix and asdict(result.fix),
    }
