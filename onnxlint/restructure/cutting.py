"""Keep only the part of a model that lies between some of its tensors."""

from collections.abc import Collection, Iterable, Sequence

from onnxlint.config.values import parse_names
from onnxlint.errors import OnnxlintError, did_you_mean
from onnxlint.graph.ir import Value
from onnxlint.graph.model import Model
from onnxlint.graph.ordering import ancestors
from onnxlint.graph.types import is_typed
from onnxlint.words import listing


def tensors_by_name(model: Model) -> dict[str, Value]:
    computed = (value for node in model.graph for value in node.outputs if value)
    return {value.name: value for value in (*model.inputs, *computed)}


def names_to_cut_at(model: Model, words: Iterable[str]) -> list[str]:
    """The names in `--outputs`, which may hold commas. Empty if the model ends there already."""
    tensors = tensors_by_name(model)
    given = (name for w in words for name in ([w] if w in tensors else parse_names(w)))
    names = list(dict.fromkeys(given))
    return [] if names == [value.name for value in model.graph.outputs] else names


def find_outputs(model: Model, names: Iterable[str]) -> list[Value]:
    """The tensors that a user named."""
    tensors = tensors_by_name(model)
    for name in names:
        if name not in tensors:
            raise OnnxlintError(_why_not_found(model, name, tensors))
        if tensors[name].is_input:
            raise OnnxlintError(f"--outputs: '{name}' is an input, so no node would be left")
        if not is_typed(tensors[name]):
            raise OnnxlintError(f"--outputs: the type of '{name}' is not known")
    return [tensors[name] for name in names]


def _why_not_found(model: Model, name: str, tensors: Iterable[str]) -> str:
    if node := next((node for node in model.graph if node.name == name), None):
        outputs = listing(f"'{value.name}'" for value in node.outputs if value)
        return f"--outputs takes tensors, and '{name}' is a node; it writes {outputs}"
    if any(value.name == name for value in model.graph.initializers):
        return f"--outputs: '{name}' is a weight, which no node computes"
    if any(value.name == name for node in model.graph.walk() for value in node.outputs):
        return f"--outputs: '{name}' lies inside a body, where the model cannot end"
    return f"--outputs: the model has no tensor '{name}'{did_you_mean(name, tensors)}"


def keep_between(model: Model, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
    """Make `inputs` and `outputs` the model's own, and drop all that they leave unused.

    The model's present inputs follow the new ones, as far as they are still read.
    """
    graph, kept = model.graph, ancestors(outputs, inputs)
    graph.unlink([node for node in graph if node not in kept])
    graph.set_outputs(outputs)
    for value in inputs:
        value.is_input, value.declared = True, None
    # The bodies of dropped nodes still count as consumers, so go by what the kept ones read.
    used = {*outputs, *(value for node in kept for value in node.reads())}
    graph.inputs = [value for value in dict.fromkeys((*inputs, *graph.inputs)) if value in used]
    graph.initializers = {value: None for value in graph.initializers if value in used}
    names, ports = {value.name for value in used}, {v.name for v in (*graph.inputs, *outputs)}
    for index in reversed(range(len(graph.proto.sparse_initializer))):
        if graph.proto.sparse_initializer[index].values.name not in names:
            del graph.proto.sparse_initializer[index]
    forget_shapes(model, ports)
    domains = {"", *(node.domain for node in graph.walk())}
    model.opsets = {domain: opset for domain, opset in model.opsets.items() if domain in domains}
    model.stores_shapes = True


def forget_shapes(model: Model, names: Collection[str]) -> None:
    stored = model.graph.proto.value_info
    for index in reversed(range(len(stored))):
        if stored[index].name in names:
            del stored[index]


def freeze_sizes(model: Model) -> None:
    """Store the sizes that nodes read from tensors, so those can change. Dead nodes go."""
    for node in model.graph:
        if node.op in ("Shape", "Size") and node.output.data is not None:
            model.graph.unlink([node])
            node.output.stored = True
            model.graph.initializers[node.output] = None
    needed = ancestors(model.graph.outputs)
    model.graph.unlink([node for node in model.graph if node not in needed])
