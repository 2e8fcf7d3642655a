"""Keeping a few cheap nodes on the CPU would leave fewer subgraphs.

Every subgraph costs a hand-over between the CPU and the accelerator, which a small one does not
earn back. The list was checked by placing the model with it. It gives up at most a tenth of the
offloaded multiply-accumulates (MACs), and has at most 100 new names.
"""

from collections.abc import Iterator

from onnxlint.extend import Analysis, Fact, Problem, Rule
from onnxlint.words import count

from ..placement.denial import cheapest_denial, offloaded_macs

RULE = Rule("deny-list", __doc__, Fact, only_suggests=True)


@RULE.on_model
def _check(fact: Fact, analysis: Analysis) -> Iterator[Problem]:
    target, before = analysis.target, analysis.placement
    option = next(iter(target.options_for("deny-nodes")), None)
    if option is None or before is None or before.without is None or target.listed("allow-nodes"):
        return
    if not (nodes := cheapest_denial(before, analysis.overrides.replaces)):
        return
    after = before.without(nodes)
    total = offloaded_macs(before)
    loss = total - offloaded_macs(after)
    share = f"{loss / total:.1%}" if loss * 1000 >= total else "under 0.1%"
    message = (
        f"with {count(len(nodes), 'more node')} on the CPU the model forms "
        f"{count(len(after.subgraphs), 'subgraph')} and not {len(before.subgraphs)}, "
        f"at a cost of {share if loss > 0 else 'none'} of the offloaded MACs"
    )
    names = [*target.listed("deny-nodes"), *(node.label for node in nodes)]
    problem = analysis.problem(RULE.name, fact, message, f"compile with {option}={','.join(names)}")
    problem.concerns = nodes
    problem.only_if_left = True  # Where `fix` joins the subgraphs, that is the better advice.
    yield problem
