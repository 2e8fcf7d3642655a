"""Models that Huawei's atc refuses, or converts into something else."""

import onnx

from samples import assemble, sample


@sample
def rank_nine_sum() -> onnx.ModelProto:
    """Windows within windows: nine axes, of which every other one is summed (E80012)."""
    return assemble(
        """
        <ir_version: 8, opset_import: ["" : 17]>
        rank_nine_sum (float[2, 36, 36] x) => (float[2, 3, 3, 3, 3] y)
        <int64[9] windows = {2, 2, 3, 2, 3, 2, 3, 2, 3}, int64[4] axes = {1, 3, 5, 7}> {
            ["/view"] cells = Reshape (x, windows)
            ["/relu"] active = Relu (cells)
            ["/sum"] y = ReduceSum <keepdims = 0> (active, axes)
        }
        """,
        {},
    )


@sample
def fresh_export() -> onnx.ModelProto:
    """Opset 20, an unused import, a name used twice, and a Conv that states no attribute."""
    return assemble(
        """
        <ir_version: 9, opset_import: ["" : 20, "com.microsoft" : 1]>
        fresh_export (float[1, 16, 8, 8] x) => (float[8, 8, 16, 1] y) {
            ["/conv"] a = Conv (x, w)
            ["/layer"] b = Gelu (a)
            ["/layer"] y = Transpose (b)
        }
        """,
        {"w": (16, 16, 1, 1)},
    )


@sample
def dropped_attributes() -> onnx.ModelProto:
    """Three attributes that atc passes over without a word."""
    return assemble(
        """
        <ir_version: 8, opset_import: ["" : 17]>
        dropped_attributes (float[1, 2, 8, 8] x, int32[4] shift) => (float[1, 4] y, int32[4] slot)
        <int32 slots = {5}> {
            ["/pool"] a = MaxPool <kernel_shape = [2, 2], dilations = [2, 2]> (x)
            ["/flatten"] b = Flatten (a)
            ["/head"] y = Gemm <alpha = 0.5> (b, w)
            ["/wrap"] slot = Mod (shift, slots)
        }
        """,
        {"w": (72, 4)},
    )


@sample
def uneven_branches() -> onnx.ModelProto:
    """An If whose branches give different shapes."""
    return assemble(
        """
        <ir_version: 8, opset_import: ["" : 17]>
        uneven_branches (float[2, 8] x, bool pooled) => (float[2, N] y) {
            ["/choose"] y = If (pooled) <
                then_branch = pool () => (float[2, 1] a) { a = ReduceMean <axes = [1]> (x) },
                else_branch = keep () => (float[2, 8] b) { b = Relu (x) }
            >
        }
        """,
        {},
    )


@sample
def three_refinements() -> onnx.ModelProto:
    """A Loop of three turns."""
    return assemble(
        """
        <ir_version: 8, opset_import: ["" : 17]>
        three_refinements (float[1, 16] x) => (float[1, 16] y) <int64 turns = {3}, bool go = {1}> {
            ["/refine"] y = Loop (turns, go, x) <
                body = turn (int64 i, bool more, float[1, 16] h) => (bool on, float[1, 16] next) {
                    on = Identity (more)
                    step = MatMul (h, w)
                    next = Tanh (step)
                }
            >
        }
        """,
        {"w": (16, 16)},
    )


@sample
def masked_scores() -> onnx.ModelProto:
    """An attention mask of -1e9 and an epsilon of 1e-12, with a dynamic batch."""
    return assemble(
        """
        <ir_version: 8, opset_import: ["" : 17]>
        masked_scores (float[batch, 16] scores, bool[batch, 16] keep) => (float[batch, 16] y)
        <float never = {-1e9}> {
            ["/mask"] masked = Where (keep, scores, never)
            ["/softmax"] shares = Softmax (masked)
            ["/norm"] y = LayerNormalization <epsilon = 1e-12> (shares, gain)
        }
        """,
        {"gain": (16,)},
    )
