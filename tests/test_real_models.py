"""Both commands on real models, through the command line. These tests download."""

import numpy as np
import onnx
import pytest

from fetch import MODELS, fetch, light_models
from helpers import assert_same_results, cli, random_inputs

pytestmark = pytest.mark.real
VISION = ("yolov8n", "ppocr_det", "ppocr_cls")
TARGETS = ("tidl", "tidl@11.2", "ascend", "ipu", "mncore")


def flags(name):
    shapes = MODELS[name].input_shapes.items()
    return [word for n, s in shapes for word in ("--input-shape", f"{n}={'x'.join(map(str, s))}")]


def realistic_inputs(name, model):
    feeds = random_inputs(model, seed=7, shapes=MODELS[name].input_shapes, integers=(1, 100))
    overrides = {
        "minilm": {
            "attention_mask": np.arange(128)[None] // 100 ^ 1,
            "token_type_ids": np.zeros((1, 128), int),
        },
        "silero_vad": {"sr": np.array(16000)},
        # With both noise scales at 0, the random nodes have no effect.
        "piper": {"input_lengths": np.array([50]), "scales": np.array([0, 1, 0], "f")},
    }
    return feeds | overrides.get(name, {})


def run_fix(name, target, folder):
    output = folder / "fixed.onnx"
    outcome = cli("fix", fetch(name), "-t", target, *flags(name), "-o", output, "--format", "json")
    assert outcome.status in (0, 1), outcome.err
    return outcome.json["results"][0], output


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", MODELS)
def test_what_fix_writes_matches_the_original(name, target, tmp_path):
    result, output = run_fix(name, target, tmp_path)
    original = onnx.load(fetch(name))
    assert_same_results(original, output, realistic_inputs(name, original), share=1e-3)
    assert onnx.load(output).metadata_props == original.metadata_props
    assert result["fix"]["skipped"] == []
    severities = {finding["severity"] for finding in result["findings"]}
    if name in VISION:
        assert "error" not in severities
    if name in VISION and target.startswith("tidl"):
        partition = result["partition"]
        warned = [f["rule"] for f in result["findings"] if f["severity"] == "warning"]
        assert warned == ["quantization-risk"] * (name == "yolov8n")
        assert (partition["subgraphs"], partition["offloaded"]) == (1, partition["nodes"])
        assert cli("check", output, "-t", target, "--ignore", "quantization-risk").status == 0


def test_in_minilm_only_the_embeddings_stay_on_the_cpu(tmp_path):
    result, _ = run_fix("minilm", "tidl", tmp_path)
    left = {(f["rule"], f["op_type"]) for f in result["findings"] if f["severity"] != "advice"}
    assert left == {("op-constraint", "Gather"), ("quantization-risk", "Add")}
    assert result["partition"]["nodes"] - result["partition"]["offloaded"] == 2


@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_the_report_fits_two_screens(name, pinned):
    outcome = cli("check", fetch(name), "-t", "tidl", *(flags(name) if pinned else ()))
    assert outcome.status == 1
    assert len(outcome.out.splitlines()) <= 120


@pytest.mark.parametrize("name", MODELS)
def test_real_models_are_valid(name):
    assert cli("check", fetch(name), "--select", "invalid-model").status == 0


@pytest.mark.parametrize("path", light_models(), ids=lambda path: path.stem)
def test_the_classic_networks(path, tmp_path):
    outcome = cli("fix", path, "-t", "tidl", "-o", tmp_path / "fixed.onnx")
    assert outcome.status in (0, 1), outcome.err
    original = onnx.load(path)
    assert_same_results(original, tmp_path / "fixed.onnx", random_inputs(original), share=1e-3)


def test_the_mask_of_minilm_shrinks_no_further_than_its_scores_allow(tmp_path):
    arguments = "-t", "tidl", "--unsafe-fixes", "--format", "json", "-o", tmp_path / "fixed.onnx"
    fix = cli("fix", fetch("minilm"), *flags("minilm"), *arguments).json["results"][0]["fix"]
    assert [a["detail"] for a in fix["applied"] if a["rewrite"] == "shrink-mask"] == ["-60"]
    assert (fix["verification"]["status"], fix["skipped"]) == ("passed", [])
