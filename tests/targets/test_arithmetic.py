"""Each table says in which arithmetic its target runs."""

import numpy as np
import pytest

from onnxlint.errors import OnnxlintError
from onnxlint.tables.precision import arithmetic_of
from onnxlint.tables.target import load_target

from helpers import build, open_session


@pytest.mark.parametrize(
    ("target", "options", "expected"),
    [
        ("tidl", {}, "8 bits"),
        ("tidl@9.2", {"tensor_bits": 16}, "16 bits"),
        ("tidl@11.2", {"tensor_bits": 32}, "float32"),
        ("rknn", {}, "8 bits"),
        ("rknn", {"do_quantization": 0}, "float16"),
        ("qnn", {}, "float16"),
        ("ascend", {}, "float16"),
        ("ascend", {"precision_mode_v2": "origin"}, "float32"),
        ("ipu", {}, "16 bits"),
        ("ipu", {"activation_bits": 8}, "8 bits"),
        ("onnx", {}, "None"),
    ],
)
def test_options_choose_the_arithmetic(target, options, expected):
    assert str(arithmetic_of(load_target(target, options))) == expected


@pytest.mark.parametrize(("soc", "step"), [("am68a", 1), ("TDA4VM", 254 / 127)])
def test_a_zero_point_needs_a_chip_that_has_one(soc, step):
    target = load_target("tidl", {"quantization_scale_type": 4, "soc": soc})
    assert arithmetic_of(target).step(-1, 254) == step


@pytest.mark.parametrize(("dtype", "bits"), [(np.uint8, 8), (np.uint16, 16)])
def test_a_quantized_model_brings_its_own_types(dtype, bits):
    body = "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)"
    model = build("float[4] x", body, opset=21, s=np.float32(0.1), z=dtype(0))
    graph = open_session(model).model.graph
    found = arithmetic_of(load_target("qnn"), graph)
    assert (found.is_integer, found.bits, found.is_in_model) == (True, bits, True)
    assert not arithmetic_of(load_target("tidl"), graph).is_in_model


def test_a_row_without_a_width_is_refused(tmp_path):
    text = 'format = 1\nextends = "tidl"\nprecision.mine = { source = "docs", kind = "float" }'
    (path := tmp_path / "board.toml").write_text(text)
    with pytest.raises(OnnxlintError, match="needs `bits`"):
        load_target(str(path))
