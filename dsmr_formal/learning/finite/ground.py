"""A finite world as learning sees it before it is built, if it ever is."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dsmr_formal.arrays import Array, Floats, Ints
from dsmr_formal.checking.finite.deciding import decider
from dsmr_formal.errors import InputError
from dsmr_formal.learning.finite.lanes import MISSED, Move, walk
from dsmr_formal.markov import values as exactly
from dsmr_formal.markov.exploration import Numbering, policy_chain
from dsmr_formal.markov.model import ENDS, Chain
from dsmr_formal.policies.policy import Policy
from dsmr_formal.world import World

PROBES, PROBED_STEPS = 512, 500
SMALL_CHAIN = 100_000
"""A larger one takes longer to explore after each batch than its policy takes to simulate."""
NOTHING_TO_LEARN = "Every run has ended before its first step: there is nothing to learn."


@dataclass(frozen=True)
class Ground:
    world: World

    @cached_property
    def probe(self) -> Move:
        """The steps of some random episodes."""
        rng, starts = np.random.default_rng(0), self.world.start_states
        origins = np.resize(rng.permutation(starts), (PROBES, starts.shape[1]))
        moves = [move for _, move in walk(self.world, None, 1, origins, PROBED_STEPS, rng)]
        if not moves:
            raise InputError(NOTHING_TO_LEARN)
        return Move(*map(np.concatenate, zip(*moves, strict=True)))

    @cached_property
    def features(self) -> Array:
        """Those of typical states."""
        return np.asarray(self.world.features(self.probe.states), np.float32)

    @property
    def gains(self) -> Floats:
        """The world's typical rewards, and 0."""
        return np.append(self.probe.gains, 0)

    @cached_property
    def numbering(self) -> Numbering:
        """Of the states that have been met."""
        return Numbering(self.world)

    @cached_property
    def has_places(self) -> bool:
        return self.world.places(self.world.start_states[:1]) is not None

    @property
    def first_strategy(self) -> str:
        """Where none is chosen. A grid has a start in every cell, and needs no archive."""
        return "default" if self.has_places else "archive"

    def places(self, numbers: Ints) -> Ints:
        """The start in the cell of each of these states."""
        return np.asarray(self.world.places(self.numbering.states(numbers.clip(ENDS))))

    def chain(self, policy: Policy) -> Chain:
        world = self.world
        limit = min(SMALL_CHAIN, world.max_states)
        return policy_chain(world, decider(world, policy), limit, world.start_states, 10 * limit)

    def values(self, chain: Chain) -> Floats:
        """At each start."""
        return exactly.values(chain, self.world.objective)[chain.starts]

    def merit(self, values: Floats) -> float:
        """The mean, signed so that more is better. A hopeless start does not hide the rest."""
        return float(self.world.objective.sign * np.nan_to_num(values, posinf=MISSED).mean())
