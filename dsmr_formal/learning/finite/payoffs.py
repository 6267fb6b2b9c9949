"""The rewards from which a learner learns a world's objective."""

import numpy as np

from dsmr_formal.arrays import Floats, Ints
from dsmr_formal.learning.finite.ground import Ground
from dsmr_formal.learning.finite.settings import DsmrSettings
from dsmr_formal.markov.model import CRASH, ENDS, GOAL


class Payoffs:
    """A probability gets the rewards of the settings, and a reward its own. More is better."""

    def __init__(self, ground: Ground, settings: DsmrSettings) -> None:
        self._objective, self._settings = ground.world.objective, settings
        self._size = np.abs(ground.gains).max() or 1
        self._shift = -min(0, (self._objective.sign * ground.gains / self._size).min())

    def __call__(self, sources: Ints, targets: Ints, gains: Floats) -> Floats:
        """For steps between states with these numbers, in which the world gave those `gains`."""
        sign, shift = self._objective.sign, self._shift
        if self._objective.kind == "reward":
            # Shifted so that an untried action, worth 0, looks worst. An ended run goes on earning
            # the shift, and a little more, so that ending beats a loop that costs nothing.
            lasting = 1 / max(1 - self._settings.discount, 1e-4)
            earned = (sign * gains / self._size + shift) / lasting
            return np.asarray(earned + 1.01 * shift * (targets == GOAL))
        if self._objective.lasting:  # Never to crash is the opposite of reaching the crash.
            sign, targets = -sign, np.where(targets < ENDS, GOAL + CRASH - targets, targets)
        return sign * self._settings.rewards.of(sources, targets)
