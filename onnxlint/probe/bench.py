"""Get many small models compiled in few runs, and remember every answer.

An experiment is a generator that yields the models it needs next, and finds their outcomes here
when it is resumed. Many experiments advance in step, so that their models can share files.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from onnxlint.cases.prediction import EFFECT_OF, Outcome
from onnxlint.cases.sketch import Sketch
from onnxlint.compilers import Compiler
from onnxlint.compilers.journal import Journal, Record
from onnxlint.probe.trial import Observation, is_large, try_together

_WAVE = 48  # Packs are planned this many at a time, whatever -j is, so that every run is the same.
_RISK_OF_A_PACK = 0.5
_SMALL = 2048  # A model of more elements takes several places in a pack.
_SAVE_EVERY = 2.0


class Observations(Record):
    seen: dict[str, Observation] = {}


@dataclass(frozen=True)
class Request:
    sketch: Sketch
    traits: tuple[str, ...] = ()
    """Models that share one tend to fail together. A model without any is compiled alone."""
    is_long: bool = False
    """Whether it has a long axis. Emulators are slow on those, and compilers may hang."""


Experiment = Iterator[Sequence[Request]]


def in_step(experiments: Iterable[Experiment]) -> Experiment:
    running = list(experiments)
    while steps := [(e, step) for e in running if (step := next(e, None)) is not None]:
        running = [experiment for experiment, _ in steps]
        yield [request for _, step in steps for request in step]


class Bench:
    def __init__(
        self,
        compiler: Compiler,
        journal: Journal[Observations],
        jobs: int,
        pack: int,
        on_progress: Callable[[], None],
    ) -> None:
        self.compiler, self.pack, self.compiles = compiler, pack, 0
        self._journal, self._seen = journal, journal.record.seen
        self._on_progress, self._saved = on_progress, time.monotonic()
        self._pool = ThreadPoolExecutor(jobs)
        self._tried, self._failed = Counter[str](), Counter[str]()
        self._lists_every_fallback = self._has_hung = False
        self._wrong: set[tuple[str, ...]] = set()
        self.asked: set[Sketch] = set()
        self.waiting = 0

    def __getitem__(self, sketch: Sketch) -> Observation:
        return self._seen[sketch.digest]

    def outcome(self, sketch: Sketch) -> Outcome:
        return self[sketch].outcome

    def close(self) -> None:
        """Compiles that are under way end when the compiler is closed."""
        self._pool.shutdown(wait=False, cancel_futures=True)

    def run(self, experiment: Experiment) -> None:
        for requests in experiment:
            self.settle(requests)

    def settle(self, requests: Iterable[Request]) -> None:
        new = {r.sketch: r for r in requests if r.sketch not in self.asked}
        self.asked.update(new)
        pending = [request for request in new.values() if request.sketch.digest not in self._seen]
        for request in new.values():
            if request.sketch.digest in self._seen:
                self._learn(request)
        self.waiting = len(pending)
        while pending:
            packs, pending = self._plan(pending)
            # Read in the order of asking, so that every run is the same.
            under_way = deque((pack, self._pool.submit(self._try, pack)) for pack in packs)
            while under_way:
                pack, result = under_way.popleft()
                smaller = self._read(pack, *result.result())
                under_way += ((part, self._pool.submit(self._try, part)) for part in smaller)

    def _risk(self, request: Request) -> float:
        rates = ((self._failed[t] + 0.05) / (self._tried[t] + 1) for t in request.traits)
        return max(rates, default=1)

    def _plan(self, pending: list[Request]) -> tuple[list[list[Request]], list[Request]]:
        """The next wave, and what must wait. A pack grows until it is likely enough to fail."""
        packs: list[list[Request]] = []
        filling: dict[object, tuple[list[Request], float]] = {}
        left = []
        for request in pending:
            sketch, risk = request.sketch, self._risk(request)
            may_hang = self._has_hung and request.is_long
            is_alone = risk >= _RISK_OF_A_PACK / 2 or self.pack == 1 or may_hang
            places = min(max(max(sketch.sizes()) / _SMALL, 1), 8)
            risk = max(risk, _RISK_OF_A_PACK / self.pack * places)
            key = (sketch.opset, sketch.ir, request.is_long or is_large(sketch))
            pack, total = filling.get(key, ([], 0.0))
            if is_alone or not pack or total + risk > _RISK_OF_A_PACK * 1.001:
                if len(packs) >= _WAVE:
                    left.append(request)
                    continue
                packs.append(pack := [])
                total = 0.0
            pack.append(request)
            if not is_alone:
                filling[key] = pack, total + risk
        return packs, left

    def _read(
        self, pack: list[Request], observations: list[Observation | None], named: list[int]
    ) -> list[list[Request]]:
        """Returns the smaller packs that must be tried next."""
        again: list[list[Request]] = []
        self.compiles += 1
        on_cpu = sum(seen is not None and seen.outcome == "cpu" for seen in observations)
        self._lists_every_fallback |= on_cpu > 1
        unsettled = []
        for position, (request, seen) in enumerate(zip(pack, observations, strict=True)):
            # One part's fault can spoil another's result, so the first of a kind goes alone.
            is_wrong = seen and seen.outcome == "wrong" and request.traits not in self._wrong
            if len(pack) > 1 and (position in named or is_wrong):
                again.append([request])
            elif seen and (seen.outcome == "cpu" or not on_cpu or self._lists_every_fallback):
                self._seen[request.sketch.digest] = seen
                self._learn(request)
                self.waiting -= 1
            else:
                unsettled.append(request)
        half = len(pack) // 2 if len(unsettled) == len(pack) else 0
        again += filter(None, (unsettled[:half], unsettled[half:]))
        self._on_progress()
        if time.monotonic() - self._saved > _SAVE_EVERY:
            self._journal.save()
            self._saved = time.monotonic()
        return again

    def _try(self, pack: list[Request]) -> tuple[list[Observation | None], list[int]]:
        return try_together(
            self.compiler, [request.sketch for request in pack], not pack[0].is_long
        )

    def _learn(self, request: Request) -> None:
        self._tried.update(request.traits)
        self._has_hung |= self.outcome(request.sketch) == "timeout"
        if EFFECT_OF[self.outcome(request.sketch)] == "reject":
            self._failed.update(request.traits)
        elif self.outcome(request.sketch) == "wrong":
            self._wrong.add(request.traits)
