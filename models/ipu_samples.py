"""Samples for the SigmaStar IPU and MN-Core. `python models/samples.py` builds them."""

import onnx

from samples import assemble, sample


@sample
def odd_channels() -> onnx.ModelProto:
    """A block in the style of YOLO's C2f, whose halves have 24 channels each."""
    return assemble(
        """
        <ir_version: 7, opset_import: ["" : 13]>
        odd_channels (float[1, 3, 32, 32] image) => (float[1, 5, 16, 16] scores)
        <int64[2] halves = {24, 24}> {
            ["/stem"] a = Conv <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>
                (image, w0, b0)
            ["/stem/act"] b = Relu (a)
            ["/split"] left, right = Split <axis = 1> (b, halves)
            ["/dw"] c = Conv <kernel_shape = [3, 3], pads = [1, 1, 1, 1], group = 24> (right, w1)
            ["/pw"] d = Conv (c, w2, b2)
            ["/pw/act"] e = PRelu (d, slope)
            ["/residual"] f = Add (e, right)
            ["/concat"] g = Concat <axis = 1> (left, right, f)
            ["/head"] scores = Conv (g, w3, b3)
        }
        """,
        {
            "w0": (48, 3, 3, 3),
            "b0": (48,),
            "w1": (24, 1, 3, 3),
            "w2": (24, 24, 1, 1),
            "b2": (24,),
            "slope": (24, 1, 1),
            "w3": (5, 72, 1, 1),
            "b3": (5,),
        },
    )


@sample
def modern_block() -> onnx.ModelProto:
    """Operators that came after opset 13, as torch exports them today."""
    return assemble(
        """
        <ir_version: 9, opset_import: ["" : 20]>
        modern_block (float[1, 8, 16] tokens) => (float[1, 8, 16] mixed) {
            ["/norm"] a = LayerNormalization (tokens, scale, bias)
            ["/up"] b = MatMul (a, w0)
            ["/gelu"] c = Gelu (b)
            ["/down"] d = MatMul (c, w1)
            ["/act"] mixed = HardSwish (d)
        }
        """,
        {"scale": (16,), "bias": (16,), "w0": (16, 32), "w1": (32, 16)},
    )


@sample
def quietly_wrong() -> onnx.ModelProto:
    """Nodes that the IPU's converter takes without complaint, and a Resize that it rejects."""
    return assemble(
        """
        <ir_version: 7, opset_import: ["" : 13]>
        quietly_wrong (float[1, 16, 7, 7] costs) => (int64[1, 1, 8, 8] cheapest)
        <float[4] twice = {1, 1, 2, 2}> {
            ["/pool"] a = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (costs)
            ["/up"] b = Resize <mode = "nearest"> (a, "", twice)
            ["/inverse"] c = Reciprocal (b)
            ["/argmin"] cheapest = ArgMin <axis = 1> (c)
        }
        """,
        {},
    )


@sample
def dynamic_tile() -> onnx.ModelProto:
    """A Tile on a dynamic shape, whose gradient MN-Core's SDK cannot build."""
    return assemble(
        """
        <ir_version: 8, opset_import: ["" : 17]>
        dynamic_tile (float[batch, 16] features) => (float[batch, 8] scores)
        <int64[2] repeats = {1, 2}> {
            ["/repeat"] a = Tile (features, repeats)
            ["/linear"] scores = MatMul (a, w)
        }
        """,
        {"w": (32, 8)},
    )
