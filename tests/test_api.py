import importlib
import inspect
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxlint

from helpers import SAMPLES, assert_same_results, build, random_inputs, save


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(SAMPLES / "two_cameras.onnx", tmp_path / "m.onnx"))


@pytest.fixture(autouse=True)
def prints_nothing(capfd):
    yield
    assert capfd.readouterr() == ("", "")


def test_importing_is_free_and_check_needs_no_runtime(path):
    script = f"""
import sys, onnxlint
assert "onnx" not in sys.modules
onnxlint.check({str(path)!r}, target="tidl")
assert "onnxruntime" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_public_names_and_signatures_are_frozen():
    names = "Finding FixResult OnnxlintError Result check extend fix measure_precision render run"
    assert onnxlint.__all__ == names.split()
    assert all(getattr(onnxlint, name) for name in onnxlint.__all__)
    assert not hasattr(onnxlint, "chekc")
    shared = {"options", "input_shapes", "select", "ignore", "prefer", "unsafe_fixes"}
    only_fix = {"output", "simplify", "verify", "external_data"}
    for function, keywords in ((onnxlint.check, shared), (onnxlint.fix, shared | only_fix)):
        parameters = list(inspect.signature(function).parameters)
        assert parameters[:2] == ["model", "target"] and keywords <= set(parameters)


@pytest.mark.parametrize("form", [str, Path, onnx.load])
def test_check_takes_a_path_or_a_model(path, form):
    result = onnxlint.check(form(path), target="tidl", options={"soc": "am69a"})
    assert (result.findings[0].node, result.findings[0].fixable) == ("/sum", True)
    assert (result.partition.subgraphs, result.options["soc"]) == (2, "am69a")
    assert result.fails() and not result.fails("error")
    assert "warning[unsupported-op]" in str(result) and "\x1b" not in str(result)
    assert not onnxlint.check(form(path), "tidl", ignore="unsupported-op").fails()


def test_fix_gives_a_model_back_and_leaves_its_argument(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    model = onnx.load(path)
    result = onnxlint.fix(model, target="tidl")
    assert model.SerializeToString() == path.read_bytes()
    assert list(path.parent.iterdir()) == [path]
    assert (result.changed, result.output, result.fix.outputs) == (True, None, [])
    assert result.fix.verification.status == "passed" and not result.fails()
    assert "ReduceSum" not in [node.op_type for node in result.model.graph.node]
    assert_same_results(model, result.model, random_inputs(model))
    assert "Wrote" not in str(result)
    again = onnxlint.fix(result.model, target="tidl")
    assert not again.changed and again.model == result.model and again.model is not result.model


def test_fix_writes_beside_a_file_or_where_it_is_told(path):
    before = path.read_bytes()
    result = onnxlint.fix(path, target="tidl")
    assert result.output == path.with_name("m.tidl.onnx")
    assert result.model == onnx.load(result.output)
    assert onnxlint.fix(result.output, target="tidl").output == result.output
    for source in (path, onnx.load(path)):
        elsewhere = onnxlint.fix(source, "tidl", output=str(path.with_name("out.onnx")))
        assert elsewhere.output == path.with_name("out.onnx") and elsewhere.model == result.model
        elsewhere.output.unlink()
    with pytest.raises(onnxlint.OnnxlintError, match="is the input"):
        onnxlint.fix(path, "tidl", output=path)
    assert path.read_bytes() == before


def test_a_model_fixed_in_memory_holds_its_weights(path):
    model = onnx.load(path)
    fixed = onnxlint.fix(model, "tidl", external_data="always").model
    assert_same_results(model, fixed, random_inputs(model))


def test_shapes_may_come_from_an_array():
    model = build("float[N, 3, H, W] x", "y = Relu(x)")
    result = onnxlint.fix(model, "tidl", input_shapes={"x": np.array([1, 3, 8, 8])})
    assert result.input_shapes == {"x": [1, 3, 8, 8]} and not result.fails()


@pytest.mark.parametrize("function", [onnxlint.check, onnxlint.fix])
def test_mistakes_raise(path, function):
    for keywords, message in (
        ({"target": "tild"}, "did you mean 'tidl'"),
        ({"select": ["dead-nodes"]}, "did you mean 'dead-node'"),
        ({"target": "tidl", "options": {"sco": "am69a"}}, "did you mean 'soc'"),
        ({"input_shapes": {"camera": (1,)}}, "did you mean 'cameras'"),
        ({"input_shapes": {"cameras": (None, 3)}}, "is no shape"),
    ):
        with pytest.raises(onnxlint.OnnxlintError, match=message):
            function(path, **keywords)
    with pytest.raises(onnxlint.OnnxlintError, match=r"absent\.onnx: no such file"):
        function(path.with_name("absent.onnx"))
    with pytest.raises(onnxlint.OnnxlintError, match="no graph"):
        function(onnx.ModelProto())
    with pytest.raises(TypeError, match="not bytes"):
        function(path.read_bytes())
    with pytest.raises(TypeError, match="one name or path"):
        function(path, ["tidl"])
    with pytest.raises(ValueError, match="'warnings'"):
        function(path).fails("warnings")


def test_a_model_without_its_weights_is_reported_but_not_fixed(path):
    save(onnx.load(path), path, save_as_external_data=True, location="weights")
    path.with_name("weights").unlink()
    assert "external-data" in [finding.rule for finding in onnxlint.check(path).findings]
    with pytest.raises(onnxlint.OnnxlintError, match="cannot be fixed: external-data"):
        onnxlint.fix(path, "tidl")
    assert list(path.parent.iterdir()) == [path]


def summed():
    return build("float[2, 4, 6, 6] x", "a = Relu(x) s = ReduceSum(a, axes) y = Neg(s)", axes=[0])


@pytest.mark.parametrize("library", ["onnx_graphsurgeon", "onnx_ir", "torch"])
def test_other_libraries_objects_are_taken(library):
    class ONNXProgram:  # A stand-in for what torch.onnx.export returns.
        model_proto = summed()

    if library == "torch":
        model = ONNXProgram()
    else:
        module = importlib.import_module(library)
        model = (module.from_proto if library == "onnx_ir" else module.import_onnx)(summed())
    assert [f.node for f in onnxlint.check(model, "tidl").findings if f.node] == ["s"]
    assert_same_results(summed(), onnxlint.fix(model, "tidl").model, random_inputs(summed()))


def test_the_flags_of_fix_are_keywords(tmp_path):
    assert [o.name for o in onnxlint.fix(summed(), cut_at="s").model.graph.output] == ["s"]
    assert len(onnxlint.fix(summed(), "tidl", partial_batch="split").models) == 2
    fixed = onnxlint.fix(summed(), "tidl", skip_rewrites=["reduce-to-conv"], trace=True)
    assert "reduce-to-conv" not in {tried.rewrite for tried in fixed.fix.trace} != set()
    before = (path := save(summed(), tmp_path / "m.onnx")).read_bytes()
    assert onnxlint.fix(path, "tidl", dry_run=True).changed
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)
    onnxlint.fix(path, "tidl", in_place=True, compile_options=tmp_path / "o.json")
    assert onnxlint.check(path, "tidl").findings == []
    assert '"tensor_bits": 8' in (tmp_path / "o.json").read_text()


def test_a_compiler_can_confirm_and_any_format_can_be_had():
    result = onnxlint.check(summed(), confirm=True, run="echo no >&2; false {}", diagram=True)
    assert (result.confirmation.status, result.fails("error")) == ("failed", True)
    assert '"error": "no"' in onnxlint.render(result, "json")
    assert onnxlint.render([result], "github").startswith("::error")
    assert "<html" in onnxlint.render(result, "html")
