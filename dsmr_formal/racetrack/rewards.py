"""Rewards by the outcome of a step. The defaults are those of the thesis, section 3.2."""

from dataclasses import dataclass

import numpy as np

from dsmr_formal.arrays import Floats, Ints
from dsmr_formal.markov.model import CRASH, ENDS, GOAL, Chain

DISCOUNT = 0.99
EPISODE_LENGTH = 100


@dataclass(frozen=True)
class Rewards:
    """`standstill` is for a step that leaves the state as it was."""

    goal: float = 100.0
    crash: float = -50.0
    standstill: float = -5.0

    def of(self, sources: Ints, targets: Ints) -> Floats:
        outcomes = [sources < ENDS, targets == GOAL, targets == CRASH, targets == sources]
        return np.select(outcomes, [0.0, self.goal, self.crash, self.standstill], 0.0)


def mean_returns(chain: Chain) -> Floats:
    """The expected discounted return of an episode from each start."""
    steps = chain.transitions.tocoo()
    gains = np.bincount(steps.row, steps.data * Rewards().of(steps.row, steps.col), chain.size)
    returns = np.zeros(chain.size)
    discounted = DISCOUNT * chain.transitions
    for _ in range(EPISODE_LENGTH):
        returns = discounted @ returns
        returns += gains
    return returns[chain.starts]
