"""How an analysis steers the next batch: where episodes start, and which steps are replayed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dsmr_formal.arrays import Floats
from dsmr_formal.learning.finite.replay import FLOOR, Priorities


@dataclass(frozen=True)
class Analysis:
    """`shortfall` is each start's 1 - goal probability, and `gap()` its optimum minus achieved.

    For a reward, both are scaled into 0..1.
    """

    shortfall: Floats
    gap: Callable[[], Floats]


def evenly(analysis: Analysis) -> Floats:
    return np.ones(len(analysis.shortfall))


def by_shortfall(analysis: Analysis) -> Floats:
    """Equation 3.2."""
    return analysis.shortfall


def by_gap(analysis: Analysis) -> Floats:
    return analysis.gap()


def uniformly(_analysis: Analysis) -> Priorities:
    return Priorities()


def by_error(_analysis: Analysis) -> Priorities:
    """Equation 3.3."""
    return Priorities("error")


def by_position(analysis: Analysis) -> Priorities:
    """Equation 3.4, with the thesis's α = 1."""
    return Priorities("place", analysis.shortfall + FLOOR)


def by_start(analysis: Analysis) -> Priorities:
    """Equation 3.5, with the thesis's α = 1."""
    return Priorities("start", analysis.shortfall + FLOOR)


@dataclass(frozen=True)
class Strategy:
    """With `restarts`, some episodes begin in an archive of visited states."""

    starts: Callable[[Analysis], Floats]
    replay: Callable[[Analysis], Priorities]
    restarts: bool = False

    def steer(self, analysis: Analysis) -> tuple[Floats, Priorities]:
        """The probability of each start, and the priorities. A perfect policy starts anywhere."""
        weights = self.starts(analysis).clip(min=0)
        if not weights.any():
            weights = evenly(analysis)
        return weights / weights.sum(), self.replay(analysis)


STRATEGIES = {
    "default": Strategy(evenly, uniformly),
    "spreaded": Strategy(by_shortfall, uniformly),
    "position": Strategy(evenly, by_position),
    "start": Strategy(evenly, by_start),
    "prioritized": Strategy(by_shortfall, by_start),
    "td": Strategy(evenly, by_error),
    "gap": Strategy(by_gap, uniformly),
    "archive": Strategy(by_shortfall, uniformly, restarts=True),
}
