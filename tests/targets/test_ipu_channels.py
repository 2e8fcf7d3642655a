"""`channel-alignment` and `pad-channels`."""

# ruff: noqa: E501

import numpy as np
import onnx
import pytest

from onnxlint.files.weights import Weights

from helpers import SAMPLES, build, check, fix, fix_and_verify, random_inputs, run_model

X = "float[1, 16, 6, 6] x"
CONCAT = "c = Concat <axis = 1> (b, b) y = Conv (c, w1)"
# So that cost plays no part in a test of something else.
ANY_COST = {"max_added_macs": 10**6}


def between(middle, opset=13, signature=X, **constants):
    """`middle` makes `b` from the 24 channels of `a`. A Concat and a Conv follow."""
    weights = {"w0": (24, 16, 1, 1), "b0": (24,), "w1": (16, 48, 1, 1)}
    return build(
        signature, f"a = Conv (x, w0, b0) {middle} {CONCAT}", opset, 7, **weights | constants
    )


def alignment(model, options=None):
    return [f for f in check(model, "ipu", options).findings if f.rule == "channel-alignment"]


def assert_padded(model, options=None, fewer=0):
    assert all(finding.fixable for finding in alignment(model, options))
    fixed = fix_and_verify(model, "ipu", options)
    assert fixed.rewrites == {"pad-channels"}
    assert alignment(fixed.model, options) == []
    assert len(fixed.ops) == len(model.graph.node) - fewer
    assert fixed.model.graph.input == model.graph.input
    assert fixed.model.graph.output == model.graph.output
    probed = onnx.ModelProto.FromString(fixed.model.SerializeToString())
    probed.graph.output.extend(v for v in fixed.model.graph.value_info if "_padded" in v.name)
    assert all(np.isfinite(each).all() for each in run_model(probed, random_inputs(model)))
    return fixed


def assert_left(model, reason):
    [finding] = alignment(model)
    assert not finding.fixable
    assert reason in finding.obstacle
    assert "pad-channels" not in fix(model, "ipu").rewrites


def shapes(model):
    return {
        v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in model.graph.value_info
    }


def test_the_sample_has_one_finding_with_its_cost():
    [finding] = alignment(SAMPLES / "odd_channels.onnx")
    # Stem 48 to 64, depthwise 24 to 32, pointwise 24x24 to 32x32, head 72 to 96; 256 cells each.
    added = 256 * (16 * 27 + 8 * 9 + (32 * 32 - 24 * 24) + 24 * 5)
    assert (finding.node, finding.severity, finding.rewrite) == ("/split", "advice", "pad-channels")
    assert f"{added:,} MACs" in finding.message


def test_nodes_keep_their_names_and_padded_tensors_do_not():
    model = onnx.load(SAMPLES / "odd_channels.onnx")
    fixed = assert_padded(model)
    assert [n.name for n in fixed.model.graph.node] == [n.name for n in model.graph.node]
    before, after = shapes(model), shapes(fixed.model)
    assert all(before[name] == after[name] for name in before.keys() & after.keys())
    assert (after["b_padded"][1], after["g_padded"][1]) == (64, 96)
    assert "MACs" in fixed.result.fix.applied[0].detail
    assert fixed.result.fix.verification.status == "passed"


POSITIVE = np.linspace(0.5, 2, 24, dtype=np.float32)
RESIZE = 'Resize <mode = "linear">'
CARRIED = {
    "activations": between("s = Sigmoid (a) t = Softplus (s) u = Tanh (t) b = Mul (a, u)"),
    "hard-swish": between(
        "s = Add (a, three) t = Clip (s, zero, six) u = Mul (a, t) b = Div (u, six)",
        three=3.0, zero=0.0, six=6.0,
    ),
    "batch-norm": between(
        "b = BatchNormalization <epsilon = 0.0> (a, s, o, m, v)", s=(24,), o=(24,), m=(24,), v=POSITIVE
    ),
    "prelu": between("b = PRelu (a, s)", s=(24, 1, 1)),
    "shared-prelu": between("b = PRelu (a, s)", s=(1,)),
    "depthwise": between("b = Conv <group = 24, kernel_shape = [3, 3]> (a, d, e)", d=(24, 1, 3, 3), e=(24,)),
    "deconvolution": between("b = ConvTranspose <strides = [2, 2]> (a, d, e)", d=(24, 24, 2, 2), e=(24,)),
    "residual": between("s = Conv (a, d) b = Add (a, s)", d=(24, 24, 1, 1)),
    "squeeze-excite": between(
        "p = GlobalAveragePool (a) q = Conv (p, d) r = Conv (q, e) b = Mul (a, r)",
        d=(6, 24, 1, 1), e=(24, 6, 1, 1),
    ),
    "spatial-gate": between("g = Conv (a, d) b = Mul (a, g)", d=(1, 24, 1, 1)),
    "pools": between("p = MaxPool <kernel_shape = [2, 2]> (a) b = AveragePool <kernel_shape = [2, 2]> (p)"),
    "mean": between("b = ReduceMean <axes = [2, 3]> (a)"),
    "resize-by-scales": between(f'b = {RESIZE} (a, "", s)', s=[1.0, 1.0, 2.0, 2.0]),
    "resize-by-sizes": between(f'b = {RESIZE} (a, "", "", s)', s=[1, 24, 9, 9]),
    "divide-by-vector": between("b = Div (a, v)", v=POSITIVE.reshape(24, 1, 1)),
    "softsign": between("s = Abs (a) t = Add (s, one) b = Div (a, t)", one=1.0),
    "log-of-sigmoid": between("s = Sigmoid (a) b = Log (s)"),
    "equal-split": between("p, q, r = Split <axis = 1> (a) b = Concat <axis = 1> (r, p, q)", 11),
    "slices": between(
        "p = Slice (a, s, e, one) q = Slice (a, z, s, one) b = Concat <axis = -3> (p, q)",
        s=[-4], e=[2**62], z=[0], one=[1],
    ),
    "constant-channels": between(
        "p = Conv (a, d) b = Concat <axis = 1> (p, k)", d=(22, 24, 1, 1), k=(1, 2, 6, 6)
    ),
    "spatial-moves": between(
        "p = Pad (a, pads) q = Transpose <perm = [0, 1, 3, 2]> (p) r = Tile (q, times) "
        "s = Gather <axis = 2> (r, rows) t = Concat <axis = 2> (s, s) b = Reshape (t, shape)",
        pads=[0, 0, 1, 0, 0, 0, 1, 0], times=[1, 1, 1, 2], rows=[0, 3], shape=[1, -1, 8, 8],
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CARRIED)
def test_padding_passes_through(name):
    assert_padded(CARRIED[name], ANY_COST)


@pytest.mark.parametrize(
    ("head", "constants"),
    [
        ("f = Flatten (p) y = Gemm <transB = 1> (f, g, h)", {"g": (10, 24), "h": (10,)}),
        ("f = Reshape (p, s) y = MatMul (f, g)", {"g": (24, 10), "s": [1, 24]}),
        ("f = Squeeze (p, s) y = Gemm (f, g)", {"g": (24, 10), "s": [2, 3]}),
    ],
)
def test_a_classifier_takes_the_padding_in(head, constants):
    body = f"a = Conv (x, w) p = GlobalAveragePool (a) {head}"
    assert_padded(build(X, body, 13, 7, w=(24, 16, 1, 1), **constants))


def test_old_and_new_opsets():
    indices = {
        name: np.array([n], np.int32) for name, n in {"s": 4, "e": 24, "z": 0, "k": 1}.items()
    }
    body = "p = Slice (a, s, e, k, k) q = Slice (a, z, s, k, k) b = Concat <axis = 1> (p, q)"
    assert_padded(between(body, 10, **indices), ANY_COST)
    body = 'b = Resize <mode = "linear"> (a, none, none, s)'
    assert_padded(between(body, 11, none=np.zeros(0, np.float32), s=[1, 24, 9, 9]))
    model = between("p, q = Split <axis = 1, num_outputs = 2> (a) b = Concat <axis = 1> (q, p)", 18)
    assert fix_and_verify(model, "ipu").rewrites == {"convert-opset", "pad-channels"}


def test_weights_that_are_also_inputs():
    model = between("b = Relu (a)", 8)
    model.ir_version = 3
    for tensor in model.graph.initializer:
        model.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, 1, tensor.dims))
    assert fix_and_verify(model, "ipu").rewrites == {"pad-channels"}


def test_check_reads_no_weights(tmp_path, monkeypatch):
    model = between("b = Relu (a)", w0=(200, 16, 1, 1), b0=(200,), w1=(16, 400, 1, 1))
    onnx.save(model, tmp_path / "m.onnx")
    read, original = [], Weights.array
    monkeypatch.setattr(Weights, "array", lambda self, t: read.append(t.name) or original(self, t))
    assert alignment(tmp_path / "m.onnx")[0].fixable
    assert not {"w0", "w1"} & set(read)


def test_the_last_axis_of_a_matrix_is_only_a_guess():
    body = "a = Gemm (x, w, b) p, q = Split <axis = 1> (a) r = Mul (p, q) y = Gemm (r, v)"
    model = build("float[1, 8] x", body, 13, 7, w=(8, 40), b=(1, 40), v=(20, 3))
    assert [finding.evidence for finding in alignment(model)] == ["inferred"]
    assert_padded(model)


def test_a_shape_that_is_read_keeps_its_old_value():
    model = between(
        "s = Shape (a) n = Gather (s, one) f = Cast <to = 1> (n) b = Mul (a, f)", one=[1]
    )
    assert "Shape" not in assert_padded(model, fewer=1).ops


def test_a_region_with_several_exits_and_a_way_back_in():
    body = """
        a = Conv (x, w0) y = Conv (a, w1) r = Relu (y) b = Conv (r, w0)
        c = Concat <axis = 1> (a, b) z = Conv (c, w2)
    """
    weights = {"w0": (24, 16, 1, 1), "w1": (16, 24, 1, 1), "w2": (3, 48, 1, 1)}
    assert_padded(build(f"{X} => y, z", body, 13, 7, **weights))


def test_regions_that_share_a_conv_are_two_findings():
    body = "a = Conv (x, w0) c = Concat <axis = 1> (a, a) b = Conv (c, w2) d = Concat <axis = 1> (b, x) y = Conv (d, w1)"
    model = build(X, body, 13, 7, w0=(24, 16, 1, 1), w2=(20, 48, 1, 1), w1=(16, 36, 1, 1))
    assert [finding.node for finding in alignment(model)] == ["c", "d"]
    assert_padded(model)


ONES = np.ones(24, np.float32)
LEFT = {
    "softmax": (between("b = Softmax <axis = 1> (a)"), "Softmax 'b' would mix"),
    "norm": (between("b = InstanceNormalization (a, s, s)", s=ONES), "InstanceNormalization"),
    "shuffle": (
        between(
            "p = Reshape (a, s) q = Transpose <perm = [0, 2, 1, 3]> (p) b = Reshape (q, t)",
            s=[1, 2, 12, 36], t=[1, 24, 6, 6],
        ),
        "Reshape 'p' would mix",
    ),
    "channel-mean": (between("m = ReduceMean <axes = [1]> (a) b = Sub (a, m)"), "ReduceMean"),
    "groups": (between("b = Conv <group = 2> (a, d)", d=(24, 12, 1, 1)), "cannot be extended"),
    "log-of-zero": (between("s = Abs (a) b = Log (s)"), "Log 'b' could turn"),
    "zero-over-zero": (between("s = Tanh (a) b = Div (a, s)"), "Div 'b' could turn"),
    "root-of-negative": (between("s = Sub (a, one) b = Sqrt (s)", one=1.0), "Sqrt 'b' could turn"),
    "zero-times-infinity": (between("s = Mul (a, m) b = Tanh (s)", m=np.full((6, 6), np.inf, np.float32)), "Mul 's' could turn"),
    "body": (
        between(
            "b = Relu (a) z = If (k) <then_branch = t () => (p) { p = Conv (a, w2) }, else_branch = e () => (q) { q = Neg (x) }>",
            signature=f"{X}, bool k => y, z", w2=(16, 24, 1, 1),
        ),
        "within a body",
    ),
    "overflow": (between("s = Add (a, big) b = Exp (s)", big=100.0), "Exp 'b' could turn"),
}  # fmt: skip


@pytest.mark.parametrize("name", LEFT)
def test_padding_never_reaches(name):
    assert_left(*LEFT[name])


def test_a_region_is_left_past_the_stated_share():
    model = between("b = Relu (a)", w0=(3, 16, 1, 1), b0=(3,), w1=(16, 6, 1, 1))
    assert_left(model, "(433% of the region's), and the limit is 100%")
    assert not alignment(model, {"max_added_macs": 433})[0].fixable
    assert_padded(model, {"max_added_macs": 434})


@pytest.mark.parametrize(
    ("signature", "body", "constants"),
    [
        ("float[1, 3, 6, 6] x", "c = Concat <axis = 1> (x, x) y = Conv (c, w)", {"w": (16, 6, 1, 1)}),
        (X, "a = Conv (x, w) y = Concat <axis = 1> (a, a)", {"w": (24, 16, 1, 1)}),
        (X, "a = Conv (x, w) r = Reshape (a, s) y = Softmax (r)", {"w": (5, 16, 1, 1), "s": [1, 180]}),
        ("float[1, 6, 6, 3] x", "t = Transpose <perm = [0, 3, 1, 2]> (x) y = Conv (t, w)", {"w": (16, 3, 1, 1)}),
        (X, "a = Conv (x, w) r = Relu (a) y = Conv (r, v)", {"w": (24, 16, 1, 1), "v": (16, 24, 1, 1)}),
        (X, "a = Conv (x, w) c = Concat <axis = 1> (a, x) y = Conv (c, v)", {"w": (32, 16, 1, 1), "v": (3, 48, 1, 1)}),
        ("float[1, 5, 16] x", "a = MatMul (x, w) r = Reshape (a, s) y = MatMul (r, v)", {"w": (16, 32), "s": [1, 5, 2, 16], "v": (16, 16)}),
    ],
    ids=["input", "output", "head", "layout-change", "no-named-operator", "aligned", "attention"],
)  # fmt: skip
def test_no_finding(signature, body, constants):
    assert alignment(build(signature, body, 13, 7, **constants)) == []


@pytest.mark.parametrize("seed", range(12))
def test_random_networks(seed):
    rng, lines, constants = np.random.default_rng(seed), [], {}
    tensors = {"x": 16}

    def conv(source, name, width):
        weight = rng.standard_normal((width, tensors[source], 1, 1)) / tensors[source] ** 0.5
        constants[f"w{name}"] = weight.astype(np.float32)
        lines.append(f"{name} = Conv ({source}, w{name})")
        tensors[name] = width

    conv("x", "t", 40)
    for step in range(12):
        name, kind = f"t{step}", rng.integers(4)
        first, second = (str(each) for each in rng.choice(list(tensors)[1:], 2))
        if kind == 0:
            lines.append(f"{name} = Concat <axis = 1> ({first}, {second})")
            tensors[name] = tensors[first] + tensors[second]
        elif kind == 1 and tensors[first] > 1:
            cut = int(rng.integers(1, tensors[first]))
            constants[f"s{name}"] = [cut, tensors[first] - cut]
            lines.append(f"{name}, {name}b = Split <axis = 1> ({first}, s{name})")
            tensors |= {name: cut, f"{name}b": tensors[first] - cut}
        else:
            conv(first, f"{name}c", tensors[second])
            lines.append(f"{name}s = Sigmoid ({second}) {name} = Add ({name}c, {name}s)")
            tensors[name] = tensors[second]
    lines.append(f"all = Concat <axis = 1> ({', '.join(tensors)})")
    tensors["all"] = sum(tensors.values())
    conv("all", "y", 5)
    assert_padded(build(X, " ".join(lines), 13, 7, **constants), ANY_COST)
