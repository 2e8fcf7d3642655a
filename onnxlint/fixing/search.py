"""Find the best legal draft for a node. `check` and `fix` both ask, so they agree."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from onnxlint.checking.survey import Survey
from onnxlint.errors import first_line
from onnxlint.fixing.builder import Builder, Declined, Inapplicable
from onnxlint.fixing.draft import Draft
from onnxlint.fixing.quantization import requantize
from onnxlint.graph.inference import Inference
from onnxlint.graph.ir import Node, Unknown, Value
from onnxlint.registry import ANY_OP, Fidelity, Rewrite, Stage, registry

MAX_VARIANTS = 64
MAX_CHAIN = 6


@dataclass
class Attempt:
    """One search, and what it learned about the rewrites that did not work out."""

    opset: int
    stage: Stage = Stage.LOWER
    alone: bool = False
    """Whether a draft must replace the one node and no other."""
    banned: set[str] = field(default_factory=set)
    refusals: dict[str, str] = field(default_factory=dict)
    crashes: dict[str, str] = field(default_factory=dict)


class Search:
    def __init__(
        self, survey: Survey, inference: Inference, prefer: Sequence[str], unsafe: bool
    ) -> None:
        self._judge, self._inference, self._unsafe = survey.judge, inference, unsafe
        self._prefer = [*prefer, *survey.target.table.prefer]
        self._tiers: dict[tuple[str, Stage], list[list[Rewrite]]] = {}

    def best(self, node: Node, attempt: Attempt) -> Draft | None:
        # For advice alone, a draft must leave nothing to advise, or rewrites could go in circles.
        strict = attempt.stage == Stage.LOWER and attempt.opset == node.opset
        strict = strict and not any(p.is_serious and not p.muted for p in self._judge(node))
        return self._best(node, attempt, None, (), strict)

    def _best(
        self,
        node: Node,
        attempt: Attempt,
        parent: Draft | None,
        chain: tuple[Rewrite, ...],
        strict: bool,
    ) -> Draft | None:
        for tier in self.tiers(node.op, Stage.LOWER if parent else attempt.stage):
            legal: list[Draft] = []
            for rewrite in tier:
                if rewrite in chain or rewrite.name in attempt.banned:
                    continue
                try:
                    drafts = self._legal_drafts(node, rewrite, attempt, parent, chain, strict)
                    if rewrite.fidelity == Fidelity.UNSAFE and not self._unsafe:
                        raise Declined("it changes the results slightly: pass --unsafe-fixes")
                    legal += drafts
                except Inapplicable:
                    pass
                except Declined as refusal:
                    if parent is None:
                        attempt.refusals[rewrite.name] = str(refusal)
                except Exception as error:  # One faulty rewrite must not stop the others.
                    attempt.crashes[rewrite.name] = f"{type(error).__name__}: {first_line(error)}"
            if legal:
                return legal[0] if len(legal) == 1 else min(legal, key=lambda draft: draft.cost)
        return None

    def tiers(self, op: str, stage: Stage) -> list[list[Rewrite]]:
        """The rewrites for an operator. The first tier with a legal draft wins."""

        def rank(rewrite: Rewrite) -> tuple[object, ...]:
            place = [*self._prefer, rewrite.name].index(rewrite.name)
            return rewrite.stage, rewrite.fidelity == Fidelity.UNSAFE, place, rewrite.last_resort

        if (op, stage) not in self._tiers:
            stages = (Stage.FOLD, stage) if stage == Stage.LOWER else (stage,)
            offered = [
                rewrite
                for rewrite in registry().rewrites.values()
                if rewrite.stage in stages and (op in rewrite.ops or ANY_OP in rewrite.ops)
            ]
            self._tiers[op, stage] = [list(t) for _, t in groupby(sorted(offered, key=rank), rank)]
        return self._tiers[op, stage]

    def build(self, node: Node, rewrite: Rewrite, b: Builder) -> Draft:
        try:
            results = rewrite.build(node, b)
            results = [results] if isinstance(results, Value) else results
            needs_shapes = b.opset == node.opset and node.op not in ("Identity", "Dropout")
            if needs_shapes and any(v.assumed for n in b.involved for v in n.inputs):
                raise Declined("its shapes are only declared, and could differ at run time")
            requantize(b, results)
            return Draft(node, rewrite, b, results)
        except Unknown as gap:
            raise Declined(str(gap)) from gap

    def _legal_drafts(
        self,
        node: Node,
        rewrite: Rewrite,
        attempt: Attempt,
        parent: Draft | None,
        chain: tuple[Rewrite, ...],
        strict: bool,
    ) -> list[Draft]:
        legal, refusals = [], []
        for b in self._builders(node, attempt.opset):
            try:
                draft = self.build(node, rewrite, b)
                if parent is not None and any(old not in parent.nodes for old in draft.replaced):
                    raise Inapplicable("it reaches outside the draft")
                if attempt.alone and parent is None and draft.involved != [node]:
                    raise Inapplicable("it takes in other nodes")
                self._legalize(draft, attempt, (*chain, rewrite), strict, b.is_a_guess)
                legal.append(draft)
                if b.stops_at_first_legal:
                    break
            except Declined as refusal:
                refusals.append(Inapplicable() if b.is_a_guess else refusal)
        if not legal:
            raise min(refusals, key=lambda refusal: isinstance(refusal, Inapplicable))
        return legal

    def _builders(self, node: Node, opset: int) -> Iterator[Builder]:
        """A builder for each way of answering the rewrite's calls to `choose`."""
        script: list[int] = []
        for _ in range(MAX_VARIANTS):
            yield (b := Builder(node, opset, self._inference, script))
            script = script + [0] * (len(b.option_counts) - len(script))
            while script and script[-1] + 1 >= b.option_counts[len(script) - 1]:
                script.pop()
            if not script:
                return
            script[-1] += 1

    def _legalize(
        self,
        draft: Draft,
        attempt: Attempt,
        chain: tuple[Rewrite, ...],
        strict: bool,
        as_it_is: bool,
    ) -> None:
        """Lower the draft's own nodes until the target takes them all, or decline."""
        neighbours = _neighbours(draft) if len(chain) == 1 else ()
        with draft.tried():
            for member in list(draft.nodes):
                if member not in draft.graph or draft.vanishes(member):
                    continue
                if problems := [p for p in self._judge(member) if strict or p.is_serious]:
                    can_go_on = (
                        not as_it_is and len(chain) < MAX_CHAIN and attempt.stage != Stage.TIDY
                    )
                    inner = can_go_on and self._best(member, attempt, draft, chain, strict)
                    if not inner:
                        why = problems[0].message
                        raise Declined(f"the {member.op_type} that it needs is refused too: {why}")
                    draft.absorb(inner)
            refused = list(filter(self._is_refused, neighbours))
        for neighbour in refused:
            if not self._is_refused(neighbour) and not self._can_follow(draft, neighbour):
                raise Declined(f"its neighbour '{neighbour.label}' would then be refused")

    def _is_refused(self, node: Node) -> bool:
        return any(problem.is_serious for problem in self._judge(node))

    def _can_follow(self, draft: Draft, neighbour: Node) -> bool:
        """Whether a neighbour that a folded constant upsets has a fix of its own."""
        if draft.nodes:
            return False
        with draft.tried():
            return self.best(neighbour, Attempt(neighbour.opset)) is not None


def _neighbours(draft: Draft) -> Collection[Node]:
    readers = [reader for value in draft.outputs for reader in value.consumers]
    writers = [v.producer for old in draft.replaced for v in old.inputs if v.producer]
    writers = [writer for writer in writers if writer.output.data is None]
    return dict.fromkeys(node for node in (*readers, *writers) if node not in draft.replaced)
