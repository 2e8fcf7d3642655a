"""Build the sample models beside this file, from seeded weights.

python models/samples.py
"""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

SAMPLES: dict[str, Callable[[], onnx.ModelProto]] = {}


def sample(build: Callable[[], onnx.ModelProto]) -> Callable[[], onnx.ModelProto]:
    SAMPLES[build.__name__] = build
    return build


def assemble(text: str, weights: dict[str, tuple[int, ...]]) -> onnx.ModelProto:
    """Parse a model, give it random weights of the given shapes, and store its shapes."""
    model = onnx.parser.parse_model(text)
    rng = np.random.default_rng(0)
    for name, shape in weights.items():
        values = rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    return onnx.shape_inference.infer_shapes(model, strict_mode=True)


def record_line(model: onnx.ModelProto, node_name: str, file: str, line: int, code: str) -> None:
    """Give a node a stack trace, as torch's exporter does."""
    [node] = [node for node in model.graph.node if node.name == node_name]
    trace = f'File "{file}", line {line}, in forward\n    {code}'
    node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)


@sample
def two_cameras() -> onnx.ModelProto:
    """Two cameras share a backbone in the batch dimension, and a sum joins them."""
    model = assemble(
        """
        <ir_version: 8, opset_import: ["" : 17]>
        two_cameras (float[2, 3, 64, 64] cameras) => (float[1, 4, 16, 16] heatmap)
        <int64[1] camera_axis = {0}> {
            ["/backbone/0"] a = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (cameras, w0, b0)
            ["/backbone/1"] b = Relu (a)
            ["/backbone/2"] c = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (b, w1, b1)
            ["/backbone/3"] features = Relu (c)
            ["/sum"] fused = ReduceSum <keepdims = 1> (features, camera_axis)
            ["/head/0"] d = Conv <pads = [1, 1, 1, 1]> (fused, w2, b2)
            ["/head/1"] e = Relu (d)
            ["/head/2"] heatmap = Conv (e, w3, b3)
        }
        """,
        {
            "w0": (8, 3, 3, 3),
            "w1": (16, 8, 3, 3),
            "w2": (16, 16, 3, 3),
            "w3": (4, 16, 1, 1),
            "b0": (8,),
            "b1": (16,),
            "b2": (16,),
            "b3": (4,),
        },
    )
    record_line(model, "/sum", "net.py", 42, "fused = torch.sum(features, dim=0, keepdim=True)")
    return model


if __name__ == "__main__":
    import samples  # The other builders register with this copy of the module.

    for path in Path(__file__).parent.glob("*_samples.py"):
        import_module(path.stem)
    for name, build in samples.SAMPLES.items():
        onnx.save(build(), Path(__file__).with_name(f"{name}.onnx"))
