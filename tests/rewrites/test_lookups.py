import numpy as np
import pytest

from helpers import (
    assert_declined,
    assert_same_results,
    build,
    check,
    fix,
    fix_and_verify,
    random_inputs,
    run_model,
)


def fix_with_indices(model, size):
    return fix_and_verify(model, feeds=random_inputs(model, integers=(-size, size)), share=0)


@pytest.mark.parametrize(
    ("data", "indices", "repeat", "by", "axis", "gathers"),
    [
        ("1, 9, 4", "1, 5, 1", "Tile", [1, 1, 4], 1, 1),
        ("3, 9, 4", "3, 5, 1", "Expand", [3, 5, 4], 1, 3),
        ("2, 4, 9", "5", "Expand", [2, 4, 5], -1, 1),
        ("9, 2, 6", "5, 2, 1", "Expand", [1, 1, 4], 0, 2),
        ("2, 3, 9, 2", "2, 1, 1, 1", "Tile", [1, 3, 1, 2], 2, 2),
    ],
)
def test_repeated_indices_gather_rows(data, indices, repeat, by, axis, gathers):
    body = f"r = {repeat} (i, by)  y = GatherElements <axis = {axis}> (x, r)"
    fixed = fix_with_indices(build(f"float[{data}] x, int64[{indices}] i", body, by=by), 9)
    assert fixed.ops.count("Gather") == gathers


def test_indices_that_differ_in_many_rows_stay():
    model = build("float[40, 9] x, int64[40, 2] i", "y = GatherElements <axis = 1> (x, i)")
    assert_declined(model, "40 Gathers")


def test_a_tile_along_the_gathered_axis_is_kept():
    body = "r = Tile (i, by)  y = GatherElements (x, r)"
    model = build("float[9, 2] x, int64[3, 1] i", body, by=[2, 2])
    fixed = fix(model)
    assert "Tile" in fixed.ops
    assert_same_results(model, fixed.model, random_inputs(model, integers=(-9, 9)))


@pytest.mark.parametrize(
    ("data", "indices", "batch"), [("9, 3", "2, 4", 0), ("1, 9, 3", "1, 4", 1)]
)
def test_gather_nd_on_one_axis(data, indices, batch):
    body = f"y = GatherND <batch_dims = {batch}> (x, i)"
    assert (
        "Gather" in fix_with_indices(build(f"float[{data}] x, int64[{indices}, 1] i", body), 9).ops
    )


def sampling(mode, padding, aligned, image=(1, 3, 4, 5), opset=17):
    shape = (image[0], *[6] * (len(image) - 2), len(image) - 2)
    grid = np.random.default_rng(2).uniform(-2.6, 2.6, shape).astype(np.float32)
    attributes = f'mode = "{mode}", padding_mode = "{padding}", align_corners = {aligned}'
    body = f"y = GridSample <{attributes}> (x, g)"
    return build(f"float{list(image)} x", body, opset, 9, g=grid)


@pytest.mark.parametrize("aligned", [0, 1])
@pytest.mark.parametrize(
    ("mode", "padding"),
    [
        *((m, p) for m in ("bilinear", "nearest") for p in ("zeros", "border", "reflection")),
        ("bicubic", "zeros"),
    ],
)
def test_a_constant_grid_becomes_gathers(mode, padding, aligned):
    fixed = fix_and_verify(sampling(mode, padding, aligned), "ipu")
    assert fixed.ops.count("Gather") == {"nearest": 1, "bilinear": 4, "bicubic": 16}[mode]


@pytest.mark.parametrize("image", [(2, 3, 4, 5), (2, 2, 3, 4, 5)])
def test_grids_of_a_batch_and_of_volumes(image):
    fixed = fix_and_verify(sampling("linear", "border", 0, image, opset=20))
    assert "grid-sample-to-gathers" in fixed.rewrites


def test_grids_that_stay():
    assert_declined(sampling("bicubic", "border", 0), "runtimes disagree")
    body = 'y = GridSample <mode = "bicubic"> (x, g)'
    assert_declined(build("float[1, 1, 4, 4] x, float[1, 2, 2, 2] g", body), "grid is computed")
    grid = np.full((1, 2, 2, 2), np.nan, np.float32)
    assert_declined(build("float[1, 1, 4, 4] x", body, g=grid), "not finite")


def crop(region, sizes, mode="linear"):
    attributes = f'mode = "{mode}", coordinate_transformation_mode = "tf_crop_and_resize"'
    top, left, bottom, right = region
    roi = [0.0, 0.0, top, left, 1.0, 1.0, bottom, right]
    body = f"y = Resize <{attributes}> (x, roi, , sizes)"
    return build("float[1, 2, 8, 8] x", body, roi=roi, sizes=[1, 2, *sizes])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("sizes", [(5, 11), (1, 3)])
def test_a_crop_is_interpolated(mode, sizes):
    assert "Resize" not in fix_and_verify(crop((0.2, 0.9, 0.7, 0.1), sizes, mode)).ops


def test_crops_that_stay():
    assert_declined(crop((0.2, 0.2, 0.7, 0.7), (8, 8)), "onnxruntime copies")
    assert_declined(crop((0.2, 0.2, 1.3, 0.7), (5, 5)), "beyond the edge")


def test_half_pixel_stands_in_for_align_corners_only_when_asked_and_unverified():
    body = 'y = Resize <mode = "linear", coordinate_transformation_mode = "align_corners"> (x, , s)'
    model = build("float[1, 1, 8, 8] x", body, s=[1.0, 1.0, 2.0, 2.0])
    asked = {"unsafe_fixes": True, "prefer": ["half-pixel-for-corners"]}
    assert "Resize" not in fix(model, unsafe_fixes=True).ops
    assert "Resize" not in fix(model, **asked).ops
    fixed = fix(model, verify=False, **asked)
    assert (fixed.ops, fixed.left) == (["Resize"], [])
    ramp = {"x": np.arange(8, dtype=np.float32) * np.ones((1, 1, 8, 1), np.float32)}
    assert 0 < abs(run_model(model, ramp)[0] - run_model(fixed.model, ramp)[0]).max() < 0.5


POOL = (
    "c = Conv (x, w)  h = Sigmoid (c)  p = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (h)"
)


@pytest.mark.parametrize(
    "test",
    [
        *(
            f"m = {op} (h, p)  k = Cast <to = 1> (m)  y = Mul (h, k)"
            for op in ("Equal", "GreaterOrEqual", "Less")
        ),
        "m = Greater (h, half)  y = Cast <to = 1> (m)",
        "a = Equal (p, h)  b = LessOrEqual (half, h)  m = And (a, b)  y = Where (m, h, half)",
    ],
)
def test_a_comparison_of_floats_becomes_a_ramp_only_as_unsafe(test):
    model = build("float[1, 2, 8, 8] x", f"{POOL} {test}", half=0.5, w=(2, 2, 1, 1))
    assert any("--unsafe-fixes" in (f.obstacle or "") for f in check(model).findings)
    assert "Clip" not in fix(model).ops
    x = np.round(random_inputs(model)["x"] * 2)  # With ties.
    assert "Clip" in fix_and_verify(model, feeds={"x": x}, share=0, unsafe_fixes=True).ops


def test_a_mask_of_integers_needs_no_flag_unless_a_product_may_wrap():
    signature, tail = (
        "float[4, 4] x, int64[4, 1] i, int64[1, 4] j",
        "k = Cast <to = 1> (m)  y = Mul (x, k)",
    )
    model = build(signature, f"m = Greater (i, one)  {tail}", one=1)
    assert "mask-to-arithmetic" in fix_and_verify(model, share=0).rewrites
    model = build(signature, f"p = Mul (i, j)  m = Greater (p, one)  {tail}", one=1)
    assert_declined(model, "wrap around")
    fix_and_verify(model, share=0, unsafe_fixes=True)
