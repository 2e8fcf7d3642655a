"""Cancel and merge the Reshapes and Transposes that meet between rewrites."""

from onnxlint.fixing.builder import Builder, Inapplicable
from onnxlint.graph.ir import Node, Value
from onnxlint.graph.operands import permutation
from onnxlint.registry import Stage, rewrite

from .broadcasting import UNARY
from .layout import only_reader, with_attributes
from .shuffles import RESHAPES


@rewrite("merge-reshapes", *RESHAPES, stage=Stage.TIDY)
def merge_reshapes(node: Node, b: Builder) -> Value:
    """Make one Reshape of two, or none if they cancel, also around an activation."""
    x, dims = node.inputs[0], node.output.dims
    if first := x.made_by(*RESHAPES):
        b.involve(first)
        return b.reshape(first.inputs[0], dims)
    if (between := x.made_by(*UNARY)) and only_reader(x, node.op):
        first = between.inputs[0].made_by(*RESHAPES)
        if first and first.inputs[0].shape == dims and not node.output.is_output:
            b.involve(first, between)
            return with_attributes(between, b, first.inputs[0])[0]
    raise Inapplicable("no Reshape comes before it")


@rewrite("merge-transposes", "Transpose", stage=Stage.TIDY)
def merge_transposes(node: Node, b: Builder) -> Value:
    """Make one Transpose of two, or none if they cancel, also around an activation."""
    x = node.inputs[0]
    between = x.made_by(*UNARY) if only_reader(x, node.op) else None
    if not (first := (between.inputs[0] if between else x).made_by("Transpose")):
        raise Inapplicable("no Transpose comes before it")
    b.involve(first)
    x = first.inputs[0]
    if between:
        b.involve(between)
        x = with_attributes(between, b, x)[0]
    return b.transpose(x, [permutation(first)[axis] for axis in permutation(node)])
