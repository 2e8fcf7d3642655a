"""`--confirm` against the real QNN. `make test-compilers` runs this."""

import onnx
import pytest

from helpers import assert_same_results, build, cli, random_inputs, save

pytestmark = pytest.mark.compilers


def test_qnn_confirms_the_findings_and_then_the_fix(tmp_path):
    body = """[conv] c = Conv(x, w) [soft] s = Softsign(c) [relu] r = Relu(s)
              [edge] y = Pad <mode = "edge"> (r, amounts)"""
    model = build("float[1, 4, 8, 8] x", body, w=(4, 4, 1, 1), amounts=[0, 0, 2, 2] * 2)
    flags = save(model, tmp_path / "m.onnx"), "-t", "qnn", "--confirm", "--format=json"

    outcome = cli("check", *flags)
    [result] = outcome.json["results"]
    seen = result["confirmation"]
    rules = {finding["node"]: finding["rule"] for finding in result["findings"]}
    assert (outcome.status, rules) == (1, {"soft": "unsupported-op", "edge": "silent-miscompile"})
    assert (seen["cpu_nodes"], seen["subgraphs"], seen["disagreements"]) == (["soft"], 2, [])

    outcome = cli("fix", *flags)
    seen = outcome.json["results"][0]["confirmation"]
    assert (outcome.status, seen["status"], seen["subgraphs"]) == (0, "compiled", 1)
    assert seen["cpu_nodes"] == seen["disagreements"] == []
    assert_same_results(model, onnx.load(tmp_path / "m.qnn.onnx"), random_inputs(model))
