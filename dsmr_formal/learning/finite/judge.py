"""Keeps the best of a run's policies: by exact values, or by runs where a chain is too large."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from dsmr_formal.arrays import Floats
from dsmr_formal.learning.finite.ground import Ground
from dsmr_formal.learning.finite.lanes import MISSED, played
from dsmr_formal.learning.finite.perceptron import Perceptron
from dsmr_formal.learning.finite.training_world import TrainingWorld
from dsmr_formal.learning.runs import Row
from dsmr_formal.markov.model import Chain, TooManyStatesError
from dsmr_formal.policies.network import Network

RUNS = 16_000
STANDARD_ERRORS = 3
"""By so many an estimate must beat that of a given policy, so that luck hardly ever wins."""


class Measured(NamedTuple):
    """Each start's value. Without a `chain` they are estimates, whose mean has this `error`.

    `cut` is the share of their runs that were cut short.
    """

    values: Floats
    chain: Chain | None
    error: float
    cut: float = 0.0


class Judge:
    """The `best` policy has these `values`, which may be `exact`. `first` is the measure of the
    first policy. Without a horizon, simulated runs are cut at `length`.
    """

    def __init__(
        self, ground: Ground, network: Network, given: bool, length: int, rng: np.random.Generator
    ) -> None:
        self._ground, self._given, self._rng = ground, given, rng
        horizon = ground.world.objective.horizon
        self._length = length if horizon is None else horizon
        self.first = self._latest = self._measure(network)
        self.best, self.values, self.exact = network, self.first.values, bool(self.first.chain)

    def offer(self, network: Network) -> Measured:
        measured = self._latest = self._measure(network)
        merit = self._ground.merit
        doubt = STANDARD_ERRORS * math.hypot(measured.error, self.first.error) * self._given
        if merit(measured.values) > max(merit(self.values), merit(self.first.values) + doubt):
            self.best, self.values, self.exact = network, measured.values, bool(measured.chain)
        return measured

    def shown(self, values: Floats) -> Floats:
        """Unknown where a simulated run missed the goal, and has only a stand-in for its reward."""
        missed = np.isfinite(values) & (values > MISSED / RUNS / 2)
        return (
            values if isinstance(self._ground, TrainingWorld) else np.where(missed, np.nan, values)
        )

    def row(self, values: Floats) -> Row:
        """For the latest policy, which has these `values`."""
        row = {"value": self.shown(values).mean(), "best": self.shown(self.values).mean()}
        return row if isinstance(self._ground, TrainingWorld) else row | {"cut": self._latest.cut}

    def _measure(self, network: Network) -> Measured:
        ground, world = self._ground, self._ground.world
        with suppress(*[TooManyStatesError] * (not isinstance(ground, TrainingWorld))):
            return Measured(ground.values(chain := ground.chain(network)), chain, 0)
        each = -(-RUNS // len(world.start_states))
        states = world.start_states.repeat(each, axis=0)
        values, unfinished = played(
            world, Perceptron(network).scores, states, self._length, self._rng
        )
        cut = float(unfinished.mean()) * (world.objective.horizon is None)
        error = float(values.std()) / math.sqrt(len(values))
        return Measured(values.reshape(-1, each).mean(axis=1), None, error, cut)
