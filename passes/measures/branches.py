"""The bodies of an If."""

from onnxlint.extend import Node, measure


@measure("branches-can-run", "whether both branches can run")
def branches_can_run(node: Node) -> bool:
    """Whether neither branch is ruled out, by the condition or by the shapes that reach it."""
    return not any(body.never_runs for body in node.subgraphs())
