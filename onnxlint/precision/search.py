"""Find the sites that cost most, and few to keep wide, in runs that grow with log(sites).

The noise of sites adds up, nearly. So a group of them is measured at once, and only the noisiest
groups are halved. Every set that is handed out has been run.
"""

import math
from bisect import bisect_left
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from onnxlint.files.payload import Array
from onnxlint.precision.signals import Meter
from onnxlint.precision.simulation import Rounding
from onnxlint.precision.sites import Site
from onnxlint.progress import Progress
from onnxlint.tables.precision import Arithmetic

LISTED = 10
_RUNS_PER_DOUBLING = 10
_MOST_PRUNED = 12
_MOST_CORRECTIONS = 3


class Group(NamedTuple):
    sites: Sequence[Site]
    noise: Array
    """With these sites rounded, and no others."""
    is_measured: bool = True


class Search:
    def __init__(
        self, meter: Meter, start: Rounding, chosen: Sequence[int], progress: Progress
    ) -> None:
        """`start` is how the target rounds now. The search runs on the `chosen` samples."""
        self._meter, self._start, self._chosen, self._progress = meter, start, chosen, progress
        self._budget = _RUNS_PER_DOUBLING * len(start).bit_length()

    def _measured(self, sites: Sequence[Site]) -> Group:
        self._budget -= 1
        self._progress.advance()
        return Group(sites, self._meter.noise({s: self._start[s] for s in sites}, self._chosen))

    def groups(self, goal: Array) -> list[Group]:
        """All sites, in groups, with the most noise for each site first."""

        def weight(group: Group) -> float:
            return float(np.max(group.noise / goal))

        self._progress.start("Finding the tensors that cost most", self._budget)
        groups = [self._measured(list(self._start))]
        while self._budget > 0:
            rest = [g for g in groups if g.sites[1:] or not g.is_measured]
            singles = sorted(map(weight, (g for g in groups if not g.sites[1:] and g.is_measured)))
            group = max(rest, key=weight, default=None)
            # The rest can neither enter the list, nor matter to the goal.
            floor = min(singles[-LISTED], 1 / len(groups)) if len(singles) >= LISTED else 0
            if group is None or weight(group) <= floor:
                break
            groups = [other for other in groups if other is not group]
            while group.sites[1:]:
                lighter, group = sorted(self._halves(group, goal), key=weight)
                groups.append(lighter)
            groups.append(group if group.is_measured else self._measured(group.sites))
        return sorted(groups, key=lambda group: -weight(group) / len(group.sites))

    def _halves(self, group: Group, goal: Array) -> tuple[Group, Group]:
        """Where one half has the lesser share of the noise, the other is known to have the rest."""
        middle = len(group.sites) // 2
        first, others = self._measured(group.sites[:middle]), group.sites[middle:]
        matters = group.noise / goal >= np.max(group.noise / goal) / 100
        if group.is_measured and np.all((first.noise < group.noise / 2)[matters]):
            return first, Group(others, np.maximum(group.noise - first.noise, 0), False)
        return first, self._measured(others)

    def widened(self, sites: Collection[Site], wide: Arithmetic | None) -> Rounding:
        """Without `wide`, the sites are not rounded at all."""
        kept = set(sites)
        narrow = {site: now for site, now in self._start.items() if site not in kept}
        return narrow | (dict.fromkeys(sites, wide) if wide else {})

    def keep_wide(self, order: Sequence[Site], goal: Array, wide: Arithmetic | None) -> list[Site]:
        """Few of `order` whose widening meets the goal on all samples, as that of them all does."""
        self._progress.start("Choosing the tensors to keep wide")
        best, aim = list(order), goal
        for _ in range(_MOST_CORRECTIONS):
            kept = self._fewest(order, aim, wide)
            rounding = self.widened(kept, wide)
            overall, seen = self._meter.noise(rounding), self._meter.noise(rounding, self._chosen)
            if np.all(overall <= goal):
                return kept
            # The other samples fare worse, so those of the search must do better.
            with np.errstate(all="ignore"):
                aim = np.where(overall > goal, 0.9 * seen * goal / overall, aim)
        size = len(kept)
        while (size := math.ceil(1.5 * size) + 1) < len(order):
            if np.all(self._meter.noise(self.widened(order[:size], wide)) <= goal):
                return best[:size]
        return best

    def _fewest(self, order: Sequence[Site], aim: Array, wide: Arithmetic | None) -> list[Site]:
        def suffices(sites: Sequence[Site]) -> bool:
            return bool(np.all(self._meter.noise(self.widened(sites, wide), self._chosen) <= aim))

        most = 1
        while most < len(order) and not suffices(order[:most]):
            most *= 2
        sizes = range(min(most, len(order)))
        kept = list(order[: bisect_left(sizes, True, most // 2, key=lambda n: suffices(order[:n]))])
        for site in kept[-_MOST_PRUNED:-1][::-1]:
            if suffices(fewer := [other for other in kept if other is not site]):
                kept = fewer
        return kept
