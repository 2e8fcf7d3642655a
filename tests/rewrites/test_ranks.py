"""Regions of more axes than a target takes, and the repeated nodes that rewrites leave."""

from itertools import pairwise

import pytest

from helpers import assert_same_results, build, fix, fix_and_verify, random_inputs

TWOS = ",".join("2" * 9)
SWAP = "Transpose<perm=[0,1,2,3,4,5,6,7,9,8]>"


def test_no_reshape_follows_another():
    body = f"""a = Relu(x) b = {SWAP}(a) c = Concat<axis=3>(b, b) d = Slice(c, start, end, axis)
        e = Mul(d, d) y = ReduceMean<axes=[4]>(e)"""
    model = build(f"float[2,{TWOS}] x", body, start=[1], end=[3], axis=[3])
    assert ("Reshape", "Reshape") not in pairwise(fix_and_verify(model, "ascend").ops)


@pytest.mark.parametrize("batches", [(1, 1), (3, 3), (3, 1)])
def test_axes_merge_behind_an_open_batch(batches):
    model = build(f"float[n,{TWOS}] x, float[m,{TWOS}] z", f"a = Add(x, z) y = {SWAP}(a)")
    shapes = {name: [size, *[2] * 9] for name, size in zip("xz", batches, strict=True)}
    fixed = fix(model, "ascend")
    assert [f.message for f in fixed.left if "rank" in f.message] == []
    assert_same_results(model, fixed.model, random_inputs(model, shapes=shapes))


@pytest.mark.parametrize(
    ("exits", "indices"),
    [
        ("q = Gather(t, i) k = Gather(t, j) v = Gather(t, l)", {"i": 0, "j": 1, "l": 2}),
        ("a, b, c = Split(t) q = Squeeze(a, i) k = Squeeze(b, i) v = Squeeze(c, i)", {"i": [0]}),
    ],
)
def test_a_region_with_several_exits_is_computed_once(exits, indices):
    body = f"r = Reshape(x, shape) n = Relu(r) t = Transpose<perm=[3,0,1,4,2,5,6]>(n) {exits}"
    model = build("float[2,3,4,48] x => q, k, v", body, shape=[2, 3, 4, 3, 2, 4, 2], **indices)
    ops = fix_and_verify(model).ops
    assert (ops.count("Relu"), ops.count("Transpose")) == (1, 1)


def test_a_pyramid_of_pools_is_one_chain():
    pools = (f"p{k} = MaxPool<kernel_shape=[{k},{k}], pads={[k // 2] * 4}>(x)" for k in (5, 9, 13))
    model = build("float[1,2,16,16] x", " ".join(pools) + " y = Concat<axis=1>(x, p5, p9, p13)")
    assert fix_and_verify(model).ops == ["MaxPool"] * 6 + ["Concat"]


def test_twins_that_are_outputs_or_the_users_own_stay():
    body = "a = Reciprocal(x) b = Reciprocal(x) c = Relu(a) d = Relu(a) y = Add(c, d)"
    ops = fix_and_verify(build("float[1,2,4,4] x => y, b", body)).ops
    assert ops == ["Div", "Div", "Relu", "Relu", "Add"]
