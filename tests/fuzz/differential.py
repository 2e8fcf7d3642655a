"""Hold the wire reader and the writer against protobuf's own parser, on any bytes."""

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from onnxlint.errors import OnnxlintError
from onnxlint.files.payload import RAW_LAYOUT_FIELDS
from onnxlint.files.reader import read_skeleton
from onnxlint.files.weights import tensors_of
from onnxlint.files.writer import to_bytes

SMALL = 8  # so that inputs of a few hundred bytes have payloads to leave behind


def compare(data):
    """Returns "read" or "refused". Any other outcome raises."""
    try:
        expected = onnx.ModelProto.FromString(data)
    except DecodeError:
        expected = None
    try:
        skeleton = read_skeleton(data, small=SMALL)
    except OnnxlintError as refusal:
        assert expected is None or not expected.HasField("graph"), refusal
        assert "\n" not in str(refusal)
        return "refused"
    written = to_bytes(skeleton.proto, skeleton.weights)
    if expected is None:
        assert _has_unread_varints(skeleton, written), "protobuf refuses this"
        return "refused"
    assert onnx.ModelProto.FromString(written).SerializeToString() == expected.SerializeToString()
    return "read"


def _has_unread_varints(skeleton, written):
    """The one fault that only reading the weights shows. A copy keeps it, and hides nothing."""
    try:
        onnx.ModelProto.FromString(written)
    except DecodeError:
        tickets = (e for _, t in tensors_of(skeleton.proto) for e in t.external_data)
        payloads = (
            skeleton.weights.redeem(e) for e in tickets if e.key == skeleton.weights.ticket_key
        )
        return any(payload.field not in RAW_LAYOUT_FIELDS for payload in payloads)
    return False


def seeds():
    """Small models with a tensor in each place and each form."""
    raw = numpy_helper.from_array(np.arange(6, dtype=np.float32), "raw")
    typed = [
        helper.make_tensor("t", kind, [5], [1, 200, 3, 40000, 5]) for kind in (1, 6, 7, 11, 13)
    ]
    sparse = helper.make_sparse_tensor(raw, numpy_helper.from_array(np.arange(6)), [9])
    constant = helper.make_node("Constant", [], ["c"], value=raw)
    body = helper.make_graph([constant], "body", [], [], [typed[0]])
    lists = helper.make_node("X", [], [], ts=[raw, typed[1]], gs=[body], sparse=sparse)
    graphs = [
        helper.make_graph([], "g", [], [], [raw, *typed]),
        helper.make_graph(
            [constant, helper.make_node("If", ["c"], [], then_branch=body)], "g", [], []
        ),
        helper.make_graph([lists], "g", [], [], sparse_initializer=[sparse]),
    ]
    models = [helper.make_model(graph) for graph in graphs]
    default = helper.make_attribute("a", raw)
    function = helper.make_function("d", "F", [], [], [constant], [], attribute_protos=[default])
    models.append(helper.make_model(body, functions=[function]))
    models[-1].training_info.add().algorithm.CopyFrom(body)
    return [model.SerializeToString() for model in models]
