import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from files.stored_models import (
    N,
    assert_computes,
    chain,
    contents,
    everywhere,
    save_external,
)
from onnx import TensorProto, helper, numpy_helper

from onnxlint.files import payload
from onnxlint.files.weights import due_size, external_entries, is_external, tensors_of

from helpers import build, check, cli, save


def stored(path):
    return [tensor for _, tensor in tensors_of(onnx.load(path, load_external_data=False))]


def fix(*arguments):
    outcome = cli("fix", *arguments, "--format", "json")
    assert outcome.status in (0, 1), outcome.err
    return outcome.json["results"][0]


def test_a_file_over_the_limit_says_what_fills_it(low_limit):
    path = save(everywhere(), "m.onnx")
    [finding] = check(path, "onnx").findings
    assert (finding.rule, finding.severity, finding.fixable) == ("model-too-large", "error", True)
    assert f"{path.stat().st_size:,} bytes" in finding.message
    assert "of weights, 198.0" in finding.message  # three Constant nodes of 66 KiB


def test_the_limit_is_exact(monkeypatch):
    path = save(chain(doc=""), "m.onnx")
    for limit, rules in ((0, []), (-1, ["model-too-large"])):
        monkeypatch.setattr("onnxlint.files.reader.PROTOBUF_LIMIT", path.stat().st_size + limit)
        assert [finding.rule for finding in check(path, "onnx").findings] == rules


def test_every_kind_of_weight_moves_and_the_output_stands_alone(low_limit):
    model = everywhere()
    Path("source").mkdir()
    result = fix(save(model, "source/m.onnx"), "-o", "out.onnx")
    shutil.rmtree("source")
    assert result["findings"] == []
    assert result["fix"]["verification"]["status"] == "passed"
    for tensor in stored("out.onnx"):
        assert is_external(tensor) == (tensor.name != "shape")
        assert int(external_entries(tensor).get("offset", 0)) % 4096 == 0
    assert_computes("out.onnx", model)


@pytest.mark.parametrize(
    "name", "FLOAT16 BFLOAT16 INT8 UINT16 INT32 INT64 UINT32 UINT64 BOOL INT4 FLOAT8E4M3FN".split()
)
def test_varints_are_converted_in_pieces(name, monkeypatch):
    monkeypatch.setattr(payload, "_DECODE_STEP", 1001)
    dtype = getattr(TensorProto, name)
    values = np.random.default_rng(0).integers(-70000, 70000, 9001) // (1 if "INT" in name else 999)
    array = values.astype(helper.tensor_dtype_to_np_dtype(dtype))
    model = build("float[1] x", "y = Relu(x)", opset=21, ir=10)
    model.graph.initializer.append(typed := helper.make_tensor("w", dtype, [9001], array))
    fix(save(model, "m.onnx"), "-o", "out.onnx", "--external-data", "always", "--no-verify")
    expected = numpy_helper.from_array(numpy_helper.to_array(typed)).raw_data
    assert Path("out.onnx.data").read_bytes() == expected


def test_varints_that_do_not_fit_the_dims_write_nothing():
    model = build("float[1] x", "y = Relu(x)")
    model.graph.initializer.add(name="w", data_type=6, dims=[5000], int32_data=[300] * 6000)
    outcome = cli("fix", save(model, "m.onnx"), "-o", "out.onnx", "--external-data", "always")
    assert outcome.status == 2
    assert list(contents()) == ["m.onnx"]


def test_a_model_that_stripping_brings_under_the_limit_stays_one_file(low_limit):
    path = save(chain(1, doc="x" * 50_000), "m.onnx")
    assert all(finding.fixable for finding in check(path, "onnx").findings)
    result = fix(path, "-o", "out.onnx")
    assert [change["rewrite"] for change in result["fix"]["applied"]] == ["strip-doc-strings"]
    assert list(contents()) == ["m.onnx", "out.onnx"]


@pytest.mark.parametrize("ignored", [(), ("--ignore", "doc-strings")])
def test_debug_text_that_is_over_the_limit_by_itself(low_limit, ignored):
    model = chain(1, doc="x" * 150_000)
    model.graph.node[0].metadata_props.add(key="namespace", value="y" * 150_000)
    model.graph.node[0].metadata_props.add(key="mine", value="kept")
    path = save(model, "m.onnx")
    assert "KiB of debug text, 66" in check(path, "onnx").findings[0].message
    result = fix(path, "-o", "out.onnx", *ignored)
    assert [change["rewrite"] for change in result["fix"]["applied"]] == ["strip-doc-strings"]
    assert [entry.key for entry in onnx.load("out.onnx").graph.node[0].metadata_props] == ["mine"]


def test_strings_over_the_limit_are_refused_as_too_large(low_limit):
    model = chain(1)
    model.graph.initializer.append(helper.make_tensor("s", 8, [1], [b"x" * 200_000]))
    outcome = cli("check", save(model, "m.onnx"))
    assert outcome.status == 2
    assert "over protobuf's limit" in outcome.err


@pytest.mark.parametrize("external", [False, True])
def test_a_toolchain_that_loads_the_weights_is_not_helped(low_limit, external):
    row = 'loads_weights = true\nhelp = "pass the flag"'
    Path("t.toml").write_text(f"format = 1\n[rules.model-too-large]\n{row}\n")
    path = (save_external if external else save)(chain(doc=""), "m.onnx")
    [before] = check(path, "t.toml").findings
    [after] = fix(path, "-t", "t.toml", "-o", "out.onnx")["findings"]
    assert not before.fixable
    assert (after["rule"], after["help"]) == ("model-too-large", "pass the flag")
    assert "one protobuf" in after["obstacle"]
    assert check("out.onnx", "onnx").findings == []


@pytest.mark.parametrize(
    ("source", "flag", "external"),
    [
        (save, "auto", False),
        (save, "always", True),
        (save_external, "auto", True),
        (save_external, "never", False),
    ],
)
def test_the_flag_decides_and_auto_follows_the_input(source, flag, external):
    fix(source(chain(), "m.onnx"), "--external-data", flag)
    Path("m.data").unlink(missing_ok=True)
    assert set(map(is_external, stored("m.onnx.onnx"))) == {external}
    assert_computes("m.onnx.onnx", chain())
    assert fix("m.onnx.onnx", "--external-data", flag)["fix"]["applied"] == []


def test_never_cannot_pass_the_limit(low_limit):
    save_external(chain(), "m.onnx")
    before, outcome = contents(), cli("fix", "m.onnx", "--external-data", "never")
    assert (outcome.status, contents()) == (2, before)
    assert "needs external data" in outcome.err


def test_small_external_tensors_come_back_inline():
    model = build(f"float[{N}] x", "a = Add(x, w) y = Reshape(a, s)", w=(N, N), s=[-1])
    fix(save_external(model, "m.onnx", size_threshold=0), "-o", "out.onnx")
    assert [is_external(tensor) for tensor in stored("out.onnx")] == [True, False]
    assert_computes("out.onnx", model)


@pytest.mark.parametrize(("cap", "files"), [(150_000, 3), (1000, 5)])
def test_a_cap_divides_the_data(cap, files):
    save_external(chain(5, doc=""), "m.onnx")
    data_files = fix("m.onnx", "--in-place", "--max-data-file-size", cap)["fix"]["data_files"]
    assert len(data_files) == files
    assert all(Path(name).stat().st_size <= max(cap, 4 * N * N) for name in data_files)
    assert_computes("m.onnx", chain(5))
    assert fix("m.onnx", "--in-place", "--max-data-file-size", cap)["fix"]["applied"] == []


def test_tensors_that_onnx_would_not_load_stay_inline():
    model = chain()
    values = numpy_helper.from_array(np.ones(3000, np.float32), "sparse")
    indices = numpy_helper.from_array(np.arange(3000))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [9000]))
    model.training_info.add().initialization.initializer.append(values)
    fix(save(model, "m.onnx"), "-o", "out.onnx", "--external-data", "always", "--no-verify")
    written = onnx.load("out.onnx", load_external_data=False)
    assert written.graph.sparse_initializer == model.graph.sparse_initializer
    assert written.training_info == model.training_info
    assert sum(due_size(t) for t in stored("out.onnx") if is_external(t)) == 3 * 4 * N * N


def test_a_copy_is_byte_for_byte_and_says_that_it_is_one():
    path = save(everywhere(), "m.onnx")
    outcome = cli("fix", path, "-o", "out.onnx")
    assert Path("out.onnx").read_bytes() == path.read_bytes()
    assert "the output is a copy" in outcome.out


def test_copying_works_where_the_kernel_will_not_help(monkeypatch):
    monkeypatch.setattr(os, "copy_file_range", lambda *_: 0, raising=False)
    fix(save(chain(), "m.onnx"), "-o", "out.onnx")
    assert_computes("out.onnx", chain())
