"""Changes to a model that leave every computation as it is."""

from onnxlint.checking.problem import Problem
from onnxlint.fixing.fixer import Fixer
from onnxlint.graph import editing
from onnxlint.registry import Stage, model_rewrite
from onnxlint.words import count


@model_rewrite("remove-dead-nodes", fixes="dead-node", stage=Stage.CLEAN)
def remove_dead_nodes(fixer: Fixer, problems: list[Problem]) -> None:
    """Remove the nodes that no output depends on, and the weights that only they used."""
    dead = [problem.node for problem in problems if problem.node]
    # From the end, since a dead node that the user has waived stays, with all that it reads.
    for node in reversed(dead):
        if node in node.graph and not any(value.is_used for value in node.outputs):
            node.graph.unlink([node])
            editing.release(node)
    for node in dead:
        if node not in node.graph:
            fixer.record("remove-dead-nodes", node)


@model_rewrite("rename-duplicates", fixes="duplicate-name", stage=Stage.CLEAN)
def rename_duplicates(fixer: Fixer, problems: list[Problem]) -> None:
    """Add a number to each name after its first use."""
    for problem in problems:
        if (node := problem.node) and not node.graph.is_in_function:
            fixer.record("rename-duplicates", node)
            node.name = fixer.model.fresh_name(node.name)


@model_rewrite("mend-model", fixes="invalid-model", stage=Stage.CLEAN)
def mend_model(fixer: Fixer, problems: list[Problem]) -> None:
    """Sort the nodes, replace stale shapes by inferred ones, and list IR 3's initializers."""
    model = fixer.model
    for breach in [breach for breach in model.breaches if breach.repair]:
        if not (breach.node and breach.node.graph.is_in_function):
            model.breaches.remove(breach)
            model.stores_shapes = True
            fixer.record("mend-model", breach.node)
    if any(problem.key == "inputs" for problem in problems):
        for value in model.graph.initializers:
            if value.initializer is not None and not value.is_input:
                value.is_input = True
                model.graph.inputs.append(value)
        fixer.record("mend-model", detail="initializers listed as inputs")


@model_rewrite("store-shapes", fixes="missing-shapes", stage=Stage.FINISH)
def store_shapes(fixer: Fixer, problems: list[Problem]) -> None:
    """Record the type and shape of every tensor in `value_info`."""
    fixer.model.stores_shapes = True
    tensors = sum(len(node.outputs) for node in fixer.model.graph if node.op != "Constant")
    fixer.record("store-shapes", detail=count(tensors, "tensor"))
