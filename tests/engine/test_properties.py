"""Random nodes and random graphs. `ONNXLINT_LONG_TESTS=1` tries twenty times as many."""

from collections import Counter

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from onnxlint.tables.files import target_folders

from helpers import (
    LONG,
    assert_same_results,
    build,
    check,
    fix,
    random_inputs,
    releases_of,
    run_model,
)

pytestmark = pytest.mark.slow

EXAMPLES = 300 if LONG else 15
TARGETS = [spec for name in target_folders() if name != "onnx" for spec in releases_of(name)]
seeded = settings(
    max_examples=EXAMPLES,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


class Writer:
    """Writes one random node that reads `x` and gives `y`."""

    def __init__(self, draw, x, y, shape, opset):
        self.draw, self.x, self.y, self.shape, self.opset = draw, x, y, shape, opset
        self.rank, self.constants = len(shape), {}

    def number(self, low, high):
        return self.draw(st.integers(low, high))

    def numbers(self, count, low, high):
        return [self.number(low, high) for _ in range(count)]

    def pick(self, *options):
        return self.draw(st.sampled_from(options))

    def axis(self):
        return self.number(-self.rank, self.rank - 1)

    def axes(self):
        some = st.lists(st.integers(0, self.rank - 1), min_size=1, unique=True)
        return [axis - self.pick(0, self.rank) for axis in self.draw(some)]

    def node(self, op, *operands, **attributes):
        names = [self.x]
        for operand in operands:
            names.append(operand if isinstance(operand, str) else f"{self.y}_{len(names)}")
            if not isinstance(operand, str):
                self.constants[names[-1]] = operand
        text = ", ".join(f"{k} = {v!r}".replace("'", '"') for k, v in attributes.items())
        return f"{self.y} = {op} {f'<{text}>' if text else ''} ({', '.join(names)})"

    def window(self, largest):
        assume(self.rank in (3, 4))
        kernel = self.numbers(self.rank - 2, 1, largest)
        pads = [self.number(0, size - 1) for size in kernel * 2]
        return {"kernel_shape": kernel, "strides": self.numbers(len(kernel), 1, 4), "pads": pads}

    def convolution(self):
        op, window = self.pick("Conv", "Conv", "ConvTranspose"), self.window(9)
        channels = self.shape[1]
        group = self.pick(*[g for g in range(1, channels + 1) if channels % g == 0])
        filters = group * self.number(1, 2)
        sides = (filters, channels // group) if op == "Conv" else (channels, filters // group)
        window["dilations"] = [self.pick(1, 1, 2) for _ in window["strides"]]
        return self.node(op, (*sides, *window["kernel_shape"]), (filters,), group=group, **window)

    def pool(self):
        window = self.window(7) | {"ceil_mode": self.number(0, 1)}
        spans = zip(self.shape[2:], window["pads"], window["pads"][self.rank - 2 :], strict=False)
        assume(all(sum(span) >= k for span, k in zip(spans, window["kernel_shape"], strict=True)))
        if self.pick(True, False):
            return self.node("MaxPool", **window)
        return self.node("AveragePool", count_include_pad=self.number(0, 1), **window)

    def reduction(self):
        op = "Reduce" + self.pick("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp")
        keep = {"keepdims": self.number(0, 1)}
        if self.opset >= (13 if op == "ReduceSum" else 18):
            return self.node(op, self.axes(), **keep)
        return self.node(op, axes=self.axes(), **keep)

    def softmax(self):
        return self.node(self.pick("Softmax", "LogSoftmax"), axis=self.axis())

    def norm(self):
        assume(self.opset >= 17)
        axis = self.axis()
        return self.node("LayerNormalization", self.shape[axis:], axis=axis, epsilon=0.5)

    def slice(self):
        axes = self.axes()
        steps = [self.pick(1, 1, 2, 3, 5, -1, -2) for _ in axes]
        starts = [self.number(0, self.shape[axis] - 1) for axis in axes]
        ends = [
            self.pick(99, start + 2) if step > 0 else -99
            for start, step in zip(starts, steps, strict=True)
        ]
        return self.node("Slice", starts, ends, axes, steps)

    def gather(self):
        size = self.shape[axis := self.axis()]
        indices = self.numbers(self.number(1, 4), -size, size - 1)
        return self.node("Gather", self.pick(indices, indices[0], [indices]), axis=axis)

    def pad(self):
        pads = [self.number(0, min(size - 1, 2)) for size in self.shape * 2]
        mode = self.pick("constant", "edge", "reflect")
        return self.node("Pad", pads, *self.pick([], [1.5]) * (mode == "constant"), mode=mode)

    def movement(self):
        match self.pick("Transpose", "Concat", "Tile", "Expand"):
            case "Transpose":
                return self.node("Transpose", perm=self.draw(st.permutations(range(self.rank))))
            case "Concat":
                return self.node(
                    "Concat", *self.pick([self.x], [self.shape, self.x]), axis=self.axis()
                )
            case "Tile":
                return self.node("Tile", self.numbers(self.rank, 1, 2))
        return self.node("Expand", [self.pick(3, 1) if size == 1 else 1 for size in self.shape])

    def resize(self):
        assume(self.rank == 4 and self.opset >= 13)
        scales = [1.0, 1.0, *(self.pick(1.0, 2.0, 3.0, 8.0, 0.5, 1.5) for _ in range(2))]
        coordinates = self.pick("asymmetric", "half_pixel", "align_corners", "pytorch_half_pixel")
        rounding = self.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
        modes = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
        return self.node("Resize", '""', scales, mode=self.pick("nearest", "linear"), **modes)

    def elementwise(self):
        shape = tuple(self.pick(size, 1) for size in self.shape[self.number(0, self.rank) :])
        op = self.pick("Add", "Sub", "Mul", "Max", "Min", "Mean", "Sum")
        return self.node(op, self.pick(shape, self.x))

    def activation(self):
        if (
            op := self.pick("Clip", "Softplus", "Softsign", "Selu", "Abs", "Identity", "Relu")
        ) != "Clip":
            return self.node(op)
        low = self.pick(-2.0, -0.5, 0.0, 0.25)
        return self.node(op, low, low + self.pick(0.25, 1.0))

    def stubborn(self):
        """Few targets take these, and no rewrite replaces them, so they cut the graph."""
        return self.node(self.pick("Atan", "Asinh", "Erf"))

    def product(self):
        batch = [self.pick(size, 1) for size in self.shape[self.number(0, self.rank) : -2]]
        return self.node("MatMul", self.pick((*batch, self.shape[-1], 3), self.shape[-1:]))


KINDS = "convolution pool reduction softmax norm slice gather pad movement resize elementwise activation stubborn product".split()  # fmt: skip  # noqa: E501


@st.composite
def models(draw, kinds, most_nodes):
    needs_planes = {*kinds} <= {"convolution", "pool", "resize"}
    rank = draw(st.sampled_from([3, 4, 4] if needs_planes else [1, 2, 3, 4, 4, 4, 5, 6]))
    limits = [2, 4, 14, 14] if rank in (3, 4) else [4] * rank
    shapes = {"x": tuple(draw(st.integers(1, limit)) for limit in limits[:rank])}
    opset, lines, constants = draw(st.sampled_from([11, 13, 17, 18, 21])), [], {}
    for number in range(draw(st.integers(1, most_nodes))):
        source = draw(st.sampled_from([name for name in shapes if shapes[name]][-2:]))
        writer = Writer(draw, source, f"t{number}", shapes[source], opset)
        lines.append(getattr(writer, draw(st.sampled_from(kinds)))())
        constants |= writer.constants
        signature = f"float{list(shapes['x'])} x => {', '.join([*shapes, writer.y][1:][-2:])}"
        try:
            model = build(signature, " ".join(lines), opset, 10 if opset > 20 else 8, **constants)
            onnx.checker.check_model(model, full_check=True)
            result = run_model(model, random_inputs(model))[-1]
        except Exception:
            assume(False)
        declared = [dim.dim_value for dim in model.graph.output[-1].type.tensor_type.shape.dim]
        assume(
            0 < result.size < 50_000 and np.isfinite(result).all() and declared == [*result.shape]
        )
        shapes[writer.y] = result.shape
    return model


def kinds_of(findings):
    """By the file's own node, whose name is the stem of those that replace it."""
    serious = (f for f in findings if f.node and f.severity != "advice")
    return Counter((f.rule, f.node.partition("/")[0]) for f in serious)


def assert_no_worse(before, after):
    def kinds(result, severity):
        return {(f.rule, f.check) for f in result.findings if f.severity == severity}

    assert kinds(after, "error") <= kinds(before, "error")
    for rule, _ in kinds(after, "warning") - kinds(before, "warning"):
        assert any(note.startswith(f"New warning[{rule}]") for note in after.notes)
    if before.partition and before.partition.subgraphs:
        assert after.partition.subgraphs <= before.partition.subgraphs


def assert_fix_keeps_its_promises(model, target):
    checked, fixed = check(model, target), fix(model, target, verify=False)
    before = checked.findings
    assert [s for s in fixed.result.fix.skipped if not s.reason.startswith("the model would")] == []
    assert_no_worse(checked, fixed.result)
    onnx.checker.check_model(fixed.model, full_check=True)
    assert_same_results(model, fixed.model, random_inputs(model, seed=1), share=1e-4)
    # No new finding, and exactly those that were not called fixable are left.
    assert kinds_of(fixed.result.findings) == kinds_of(f for f in before if not f.fixable)
    written = fixed.model.SerializeToString()
    assert fix(model, target, verify=False).model.SerializeToString() == written
    assert fix(fixed.model, target, verify=False).model.SerializeToString() == written


@pytest.mark.parametrize("kind", KINDS)
@seeded
@given(data=st.data(), target=st.sampled_from(TARGETS))
def test_one_node(kind, data, target):
    assert_fix_keeps_its_promises(data.draw(models([kind], 1)), target)


def test_a_finding_that_stays_on_a_node_that_another_one_has_replaced():
    model = build("float[3] x", "y = ReduceSum <keepdims = 0> (x, axes)", 13, axes=[0])
    assert_fix_keeps_its_promises(model, "ipu")


@settings(seeded, max_examples=4 * EXAMPLES)
@given(model=models(KINDS, 6), target=st.sampled_from(TARGETS))
def test_a_graph(model, target):
    assert_fix_keeps_its_promises(model, target)
