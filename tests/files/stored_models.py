"""Models whose weights lie in every place and form that a file allows."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from helpers import build, random_inputs, run_model, save

N = 130  # A float32 matrix of this side is 66 KiB: large enough to be mapped, and never aligned.


def chain(layers=3, doc="a comment"):
    """Its doc string gives `fix` something to do."""
    names = ["x", *(f"h{i}" for i in range(layers - 1)), "y"]
    body = "\n".join(f"{names[i + 1]} = MatMul({names[i]}, w{i})" for i in range(layers))
    model = build(f"float[1, {N}] x", body, **{f"w{i}": (N, N) for i in range(layers)})
    if doc:
        model.graph.node[0].doc_string = doc
    return model


def save_external(model, path, location="m.data", **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return save(model, path, save_as_external_data=True, location=location, **options)


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = location
    Path(path).write_bytes(model.SerializeToString())


def everywhere():
    """Weights as initializers, typed fields, Constant nodes, and in branches and a function."""
    rng = np.random.default_rng(0)

    def weight(name, dtype=np.float32, raw=True):
        array = (rng.standard_normal((N, N)) * 3).astype(dtype)
        if raw:
            return numpy_helper.from_array(array, name)
        return helper.make_tensor(name, helper.np_dtype_to_tensor_dtype(array.dtype), (N, N), array)

    def info(name, dtype=TensorProto.FLOAT, shape=(N, N)):
        return helper.make_tensor_value_info(name, dtype, shape)

    node = helper.make_node
    kinds = (np.float32, np.float64, np.float16, np.int8, np.int32, np.int64)
    typed = [weight(f"t{i}", kind, raw=False) for i, kind in enumerate(kinds)]
    then = helper.make_graph([node("Add", ["x", "b"], ["p"])], "t", [], [info("p")], [weight("b")])
    nodes = [node("Constant", [], ["k"], value=weight("")), node("Mul", ["x", "k"], ["q"])]
    other = helper.make_graph(nodes, "e", [], [info("q")])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    nodes = [node("Constant", [], ["fc"], value=weight("")), node("Add", ["a", "fc"], ["r"])]
    function = helper.make_function("local", "F", ["a"], ["r"], nodes, opsets[:1])
    nodes = [
        node("Constant", [], ["c"], value=weight("", raw=False)),
        *(node("Cast", [t.name], [f"f{t.name}"], to=TensorProto.FLOAT) for t in typed),
        node("If", ["flag"], ["branch"], then_branch=then, else_branch=other),
        node("F", ["x"], ["called"], domain="local"),
        node("Sum", ["w", "c", "branch", "called", *(f"f{t.name}" for t in typed)], ["sum"]),
        node("Reshape", ["sum", "shape"], ["y"]),
    ]
    shape = numpy_helper.from_array(np.array([N * N]), "shape")
    inputs = [info("x"), info("flag", TensorProto.BOOL, ())]
    outputs = [info("y", shape=[N * N])]
    graph = helper.make_graph(nodes, "g", inputs, outputs, [weight("w"), shape, *typed])
    return helper.make_model(graph, opset_imports=opsets, functions=[function], ir_version=8)


def assert_computes(path, model):
    """The file loads in onnx and in onnxruntime, and gives just what `model` does."""
    onnx.checker.check_model(path, full_check=True)
    feeds = random_inputs(model)
    for each in (
        [feeds | {"flag": np.array(b)} for b in (True, False)] if "flag" in feeds else [feeds]
    ):
        for form in (path, onnx.load(path)):
            np.testing.assert_array_equal(run_model(form, each)[0], run_model(model, each)[0])


def contents(folder="."):
    return {str(p): p.read_bytes() for p in sorted(Path(folder).rglob("*")) if p.is_file()}
