"""How the operands of elementwise operators and matrix products line up."""

from onnxlint.extend import Node, Value, measure

from .tensors import constants, variables


def _wide_axes(value: Value) -> list[int]:
    return [axis - value.rank for axis in range(value.rank) if value.dim(axis) != 1]


def _dim(value: Value, axis: int) -> int:
    return value.dim(axis) if axis >= -value.rank else 1


def _vector(node: Node) -> tuple[Value, Value] | None:
    """A constant with one axis above 1, and the variable that it meets."""
    fixed, free = constants(node), variables(node)
    is_vector = len(fixed) == len(free) == 1 and len(_wide_axes(fixed[0])) == 1
    return (fixed[0], free[0]) if is_vector else None


@measure("constant-wide-axes", "the number of the constant's axes above 1", shallow=True)
def constant_wide_axes(node: Node) -> int | None:
    """How many axes of a constant operand are larger than 1."""
    return max((len(_wide_axes(value)) for value in constants(node)), default=None)


@measure("vector-axis", "the axis of the constant vector", shallow=True)
def vector_axis(node: Node) -> int | None:
    """The only axis above 1 of a constant operand."""
    return _wide_axes(pair[0])[0] if (pair := _vector(node)) else None


@measure("vector-matches", "whether the constant vector is as long as axis {}", shallow=True)
def vector_matches(node: Node, axis: int) -> bool | None:
    """Whether a constant with one axis above 1 is as long as that axis of the variable."""
    return pair[0].size == _dim(pair[1], axis) if (pair := _vector(node)) else None


@measure("broadcast-axes", "the broadcast axis", shallow=True)
def broadcast_axes(node: Node) -> tuple[int, ...]:
    """The axes on which a variable input is smaller than the output."""
    y, operands = node.output, variables(node)
    return tuple(a for a in range(-y.rank, 0) if any(_dim(v, a) != y.dim(a) for v in operands))


@measure(
    "slope-per-channel", "whether the slope is one value, or one for each channel", shallow=True
)
def slope_per_channel(node: Node) -> bool:
    """Whether a PRelu's slope has one value or as many as axis 1."""
    x, slope = node.inputs
    return slope.size == 1 or (x.rank > 1 and slope.size == x.dim(1))


@measure("other-operand-rank", "the rank of the second operand", shallow=True)
def other_operand_rank(node: Node) -> int:
    """The rank of a product's constant operand, or else of its second."""
    return next(iter(constants(node)), node.inputs[1]).rank


@measure("product-width", "the input's width times the output's", shallow=True)
def product_width(node: Node) -> int | None:
    """The first variable input's last axis times the output's."""
    return next((_dim(value, -1) * _dim(node.output, -1) for value in variables(node)), None)


@measure("bias-is-a-row", "whether the bias is one row", shallow=True)
def bias_is_a_row(node: Node) -> bool | None:
    """Whether a Gemm's bias is [N] or [1, N], with N the output's width."""
    bias, width = node.input("C"), node.output.dim(-1)
    return bias.dims in ((width,), (1, width)) if bias else None
