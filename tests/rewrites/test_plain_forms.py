"""Rewrites for uncommon attributes, loops and recurrences, beyond one case for each table row."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

from helpers import (
    assert_declined,
    build,
    findings,
    fix,
    fix_and_verify,
    needs_new_runtime,
    random_inputs,
    run_model,
)

X = "float[2,3,6,7] x"


def fixed(model, **more):
    return fix_and_verify(model, "ascend", **more)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_floor_mod_with_every_sign(dtype):
    top = np.iinfo(dtype).max
    x, d = np.meshgrid([-top, -7, -6, -1, 0, 1, 6, 7, top], [-top, -3, -1, 1, 3, top])
    model = build(f"{dtype}[6,9] x, {dtype}[6,9] d", "y = Mod(x, d)")
    assert "floor-mod" in fixed(model, feeds={"x": x.astype(dtype), "d": d.astype(dtype)}).rewrites


@pytest.mark.parametrize("bounds", ["start=1", "start=-2, end=-1", "end=2", "start=-9, end=3"])
def test_part_of_a_dynamic_shape(bounds):
    model = build("float[A,B,C,D] x", f"y = Shape<{bounds}>(x)")
    result = fixed(model, clean=False, feeds={"x": np.zeros((2, 3, 4, 5), np.float32)})
    assert result.ops == ["Shape", "Slice"]


@pytest.mark.parametrize(("negative", "positive"), [(0, 1), (1, 0), (0, 0)])
def test_is_inf_of_one_sign(negative, positive):
    model = build(
        "float[5] x", f"y = IsInf<detect_negative={negative}, detect_positive={positive}>(x)"
    )
    fixed(model, feeds={"x": np.array([-np.inf, -1, np.nan, 1, np.inf], np.float32)})


@needs_new_runtime
def test_even_lrn_reaches_further_ahead():
    model = build(X, "y = LRN<size=2, alpha=1.0, beta=0.5>(x)")
    x = random_inputs(model)["x"]
    sums = x**2 + np.pad(x[:, 1:] ** 2, [(0, 0), (0, 1), (0, 0), (0, 0)])
    [y] = run_model(fix(model, "ascend").model, {"x": x})
    np.testing.assert_allclose(y, x / np.sqrt(1 + sums / 2), atol=1e-5)


def test_used_pool_indices_stay():
    model = build(X + " => y, i", "y, i = MaxPool<kernel_shape=[2,2]>(x)")
    assert_declined(model, "is in use", "ascend")


def test_two_batch_axes_of_gather_nd():
    indices = np.random.default_rng(0).integers(-6, 6, (2, 3, 5, 2))
    assert (
        "index-the-batch" in fixed(build(X, "y = GatherND<batch_dims=2>(x, i)", i=indices)).rewrites
    )


def test_gather_nd_with_a_dynamic_batch():
    model = build("float[B,3,6,7] x, int64[B,3,5,2] i", "y = GatherND<batch_dims=2>(x, i)")
    feeds = random_inputs(model, shapes={"x": (4, 3, 6, 7), "i": (4, 3, 5, 2)}, integers=(-6, 6))
    assert {finding.rule for finding in fixed(model, clean=False, feeds=feeds).left} == {
        "dynamic-shape"
    }


@pytest.mark.parametrize("op", ["ScatterElements", "ScatterND"])
@pytest.mark.parametrize("reduction", ["add", "max"])
def test_updates_that_may_meet_are_applied_in_turn(op, reduction):
    def scatter(updates):
        indices = f"int64[{updates}{',1' * (op == 'ScatterND')}] i"
        body = f'y = {op}<reduction="{reduction}">(x, i, u)'
        return build(f"float[3] x, float[{updates}] u, {indices}", body, 18)

    model = scatter(6)
    assert fixed(model, feeds=random_inputs(model, integers=(-3, 3))).ops.count(op) == 6
    assert_declined(scatter(17), "could reach one cell", "ascend")


def test_a_crop_is_stated_for_every_axis():
    mode = 'mode="linear", coordinate_transformation_mode="tf_crop_and_resize"'
    body = f'y = Resize<axes=[3,2], {mode}>(x, r, "", s)'
    fixed(build(X, body, 18, r=[0.1, 0.3, 0.8, 0.9], s=[4, 5]))


def test_kernel_shape_is_written_on_a_dynamic_input():
    model = build("float[1,5,H,W] x", 'y = Conv<auto_pad="SAME_UPPER">(x, w)', w=(2, 5, 2, 3))
    result = fixed(model, clean=False, feeds=random_inputs(model, shapes={"x": (1, 5, 4, 4)}))
    assert [finding.rule for finding in result.left] == ["dynamic-shape"]


@pytest.mark.parametrize("mode", ['"linear"', '"cubic"', '"cubic", exclude_outside=1'])
@pytest.mark.parametrize("sizes", [[2, 3, 2, 3], [2, 3, 4, 11]])
def test_antialiasing(mode, sizes):
    fixed(build(X, f'y = Resize<antialias=1, mode={mode}>(x, "", "", s)', 18, s=sizes))


def test_a_wide_plane_is_turned():
    body = "y = Conv<pads=[1,2,0,3], strides=[1,2], dilations=[1,2]>(x, w, b)"
    model = build("float[1,5,3,4100] x", body, w=(2, 5, 2, 3), b=(2,))
    assert fixed(model).ops == ["Transpose", "Conv", "Transpose"]


def test_one_open_size_becomes_minus_one():
    body = "s = Shape(x) n = Gather(s, i) t = Concat<axis=0>(n, c) y = Reshape(x, t)"
    model = build("float[N,2,3] x", body, i=[0], c=[6])
    feeds = {"x": np.arange(24, dtype=np.float32).reshape(4, 2, 3)}
    assert fixed(model, clean=False, feeds=feeds).ops == ["Reshape"]


def sparse(indices):
    values = numpy_helper.from_array(np.array([5, 7], np.float32), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
@pytest.mark.parametrize("as_node", [False, True])
def test_sparse_tensors_become_dense(indices, as_node):
    model = build("float[2,3] x => float[2,3] y", "y = Add(x, w)", w=(2, 3))
    del model.graph.initializer[:]
    if as_node:
        model.graph.node.insert(
            0, helper.make_node("Constant", [], ["w"], sparse_value=sparse(indices))
        )
    else:
        model.graph.sparse_initializer.append(sparse(indices))
    assert findings(model, "ascend") == [(None, "sparse-initializer")]
    result = fix(model, "ascend")
    assert (result.left, result.result.fix.skipped) == ([], [])
    assert not result.model.graph.sparse_initializer
    [dense] = result.model.graph.initializer
    assert numpy_helper.to_array(dense).tolist() == [[0, 5, 0], [0, 0, 7]]


def test_a_sparse_index_out_of_range_is_declined():
    model = build("float[2,3] x => float[2,3] y", "y = Add(x, w)", w=(2, 3))
    del model.graph.initializer[:]
    model.graph.sparse_initializer.append(sparse([1, 6]))
    assert_declined(model, "do not fit", "ascend")


@pytest.mark.parametrize(
    "literal",
    [
        "value_int=3",
        "value_ints=[1,2]",
        "value_float=0.5",
        'value_string="é"',
        'value_strings=["a","bc"]',
    ],
)
def test_literal_constants_become_tensors(literal):
    model = build("float[1] x => y, z", f"y = Constant<{literal}>() z = Relu(x)")
    [constant] = [node for node in fixed(model).model.graph.node if node.op_type == "Constant"]
    assert [attribute.name for attribute in constant.attribute] == ["value"]


def loop(arguments, condition="Identity(more)", extra="", opset=17, **constants):
    return build(
        "float[2,3] x, int64 n, bool flag => float[2,3] y, float[T,2,3] all",
        f"""y, all = Loop({arguments}, x) <
            body = turn (int64 i, bool more, float[2,3] h)
                => (bool on, float[2,3] next, float[2,3] row) {{
                on = {condition}
                f = Cast<to=1>(i)
                product = MatMul(h, w)
                next = Add(product, f)
                {extra or "row = Identity(h)"}
            }}>""",
        opset,
        w=(3, 3),
        yes=np.bool_(True),
        **{"three": 3} | constants,
    )


@pytest.mark.parametrize(
    ("model", "turns"),
    [
        (loop("three, yes"), 3),
        (loop('three, ""'), 3),
        (loop("three, yes", opset=21), 3),
        (loop('"", yes', "Less(i, three)"), 4),
        (loop("many, yes", "Less(i, three)", many=2**62), 4),
        (
            loop(
                "three, yes",
                extra="""last = Less(i, one) row = If(last) <
                    then_branch = t () => (float[2,3] a) { a = Neg(next) },
                    else_branch = e () => (float[2,3] b) { b = Abs(h) }>""",
                one=1,
            ),
            3,
        ),
        (
            loop(
                "three, yes",
                extra="""row = Loop(i, yes, next) <
                    body = inner (int64 j, bool go, float[2,3] a) => (bool again, float[2,3] b) {
                        again = Identity(go) b = Add(a, h) }>""",
            ),
            3,
        ),
    ],
)
def test_loops_are_unrolled(model, turns):
    ops = fixed(model).ops
    assert ops.count("MatMul") == turns
    assert not {"Loop", "If"} & set(ops)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (loop("n, yes"), "trip count is not a constant"),
        (loop("three, flag"), "depends on the data"),
        (loop("three, yes", "Identity(flag)"), "depends on the data"),
        (loop("three, yes", three=65), "more than 64 turns"),
        (loop("three, yes", three=0), "never runs"),
        (loop('three, ""', "Less(i, i)"), "runtimes disagree"),
        (loop("three, yes", extra="row = RandomNormalLike<seed=1.0>(h)"), "seeded random"),
    ],
)
def test_loops_that_stay(model, reason):
    assert_declined(model, reason, "ascend")


@pytest.mark.parametrize(
    "ways",
    [
        "",
        ", scan_input_directions=[1,0], scan_output_directions=[1]",
        ", scan_input_axes=[1,-2], scan_output_axes=[-1]",
    ],
)
def test_scans_are_unrolled(ways):
    body = f"""y, all = Scan(h0, x, z) <num_scan_inputs=2{ways},
        body = turn (float[4] h, float[4] a, float[4] b) => (float[4] next, float[4] row) {{
            product = Mul(h, a) next = Add(product, b) row = Neg(next) }}>"""
    assert "Scan" not in fixed(build("float[4] h0, float[4,4] x, float[4,4] z => y, all", body)).ops


def recurrence(op, attributes, sides=1, steps=4, lengths='""', layout=0):
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * 5
    state = f"float[{f'2,{sides}' if layout else f'{sides},2'},5]"
    inputs, outputs = (", c, p", "y, yh, yc") if op == "LSTM" else ("", "y, yh")
    return build(
        f"float[{f'2,{steps}' if layout else f'{steps},2'},3] x, {state} h, {state} c => {outputs}",
        f"{outputs} = {op}<hidden_size=5{attributes}>(x, w, r, b, {lengths}, h{inputs})",
        w=(sides, gates, 3),
        r=(sides, gates, 5),
        b=(sides, 2 * gates),
        p=(sides, 15),
        short=np.array([4, 2], np.int32),
    )


@pytest.mark.parametrize(
    "model",
    [
        recurrence("RNN", ""),
        recurrence("RNN", ', direction="bidirectional", activations=["Relu","Tanh"]', 2),
        recurrence("GRU", ', clip=0.7, direction="reverse"'),
        recurrence("GRU", ", clip=0.7, linear_before_reset=1"),
        recurrence("LSTM", ', clip=0.7, direction="bidirectional"', 2),
        recurrence("LSTM", ", clip=0.7, input_forget=1"),
        recurrence("LSTM", ', input_forget=1, direction="bidirectional"', 2),
        recurrence(
            "LSTM",
            ', activations=["HardSigmoid","LeakyRelu","ScaledTanh"],'
            " activation_alpha=[0.3,0.1,1.5], activation_beta=[0.4,0.6]",
        ),
    ],
)
def test_recurrences(model):
    fixed(model)


@pytest.mark.parametrize("op", ["RNN", "GRU", "LSTM"])
def test_batch_first_recurrences(op):
    model, plain = recurrence(op, ", layout=1", layout=1), recurrence(op, "")
    feeds = random_inputs(model)
    expected = run_model(plain, {name: array.swapaxes(0, 1) for name, array in feeds.items()})
    result = fix(model, "ascend")
    assert result.result.fix.verification.status != "passed"  # onnxruntime lacks the original.
    y, *states = run_model(result.model, feeds)
    np.testing.assert_allclose(y, expected[0].transpose(2, 0, 1, 3), atol=1e-5)
    for state, wanted in zip(states, expected[1:], strict=True):
        np.testing.assert_allclose(state, wanted.swapaxes(0, 1), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (recurrence("RNN", "", steps=65), "at most 64"),
        (recurrence("RNN", "", lengths="short"), "differ in length"),
        (recurrence("RNN", ', activations=["Elu"]'), "default parameters"),
    ],
)
def test_recurrences_that_stay(model, reason):
    assert_declined(model, reason, "ascend")
