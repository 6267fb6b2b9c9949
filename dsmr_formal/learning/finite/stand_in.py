"""A small world whose best policy is good in one that is too large to build."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from dsmr_formal.arrays import Array, Ints
from dsmr_formal.errors import InputError
from dsmr_formal.learning.finite.ground import Ground
from dsmr_formal.learning.finite.lanes import allowed
from dsmr_formal.markov.exploration import Expansion, expanded
from dsmr_formal.markov.index import StateNumbers
from dsmr_formal.markov.model import CRASH, ENDS, GOAL, TooManyStatesError
from dsmr_formal.markov.partial import settling_states
from dsmr_formal.world import WORTH_BUILDING
from dsmr_formal.wrappers.wrapper import Wrapper

SMALL_PART = 50_000
FEWEST_COUNTS, TRIED_STEPS, ALIKE = 8, 2000, 0.9


@dataclass(eq=False, repr=False)
class Fenced(Wrapper):
    """A run that leaves the `states` ends badly. So no policy is worse in `inner` than here."""

    states: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        self._index, objective = StateNumbers(self.states), self.objective
        self._index.add(self.states)
        self._bad = CRASH if objective.maximize == (objective.kind == "probability") else GOAL

    def ends(self, states: Array) -> Ints:
        ends, outside = super().ends(states), self._index.add(states) >= len(self.states)
        return np.where(outside & (ends == ENDS), self._bad, ends)


@dataclass(eq=False, repr=False)
class Timeless(Wrapper):
    """Its `counters` keep their first values, and a horizon ends the runs in their place."""

    counters: Ints

    def __post_init__(self) -> None:
        super().__post_init__()
        self.max_states = min(self.max_states, WORTH_BUILDING)
        if self.objective.horizon is None:
            self.objective = replace(self.objective, horizon=self.least_episode_length)

    def expand(self, states: Array, actions: Ints) -> Expansion:
        successors, chances, rewards = expanded(self.inner, states, actions)
        successors = successors.copy()
        successors[..., self.counters] = self.start_states[0, self.counters]
        return Expansion(successors, chances, rewards)


def stand_in(ground: Ground) -> Fenced | Timeless | None:
    """A small part that settles the optimum, or else the world without its counters."""
    world = ground.world
    limit = min(SMALL_PART, world.max_states)
    if (states := settling_states(world, world.choices, world.objective, limit)) is not None:
        fenced = Fenced(world, states)
        fenced.max_states = len(states)
        return fenced
    columns = range(len(world.variable_names) * (world.objective.kind == "probability"))
    if counters := [column for column in columns if _only_counts(ground, column)]:
        with suppress(TooManyStatesError):
            if (timeless := Timeless(world, np.array(counters))).mdp.size > ENDS:
                return timeless
    return None


def _only_counts(ground: Ground, column: int) -> bool:
    """Whether the variable moves one way, and most steps would go alike with its first value."""
    world, probe = ground.world, ground.probe
    first, counts = world.start_states[:, column], probe.states[:, column]
    changes = (probe.successors[:, column].astype(int) - counts)[probe.ends == ENDS]
    if np.ptp(first) or len(np.unique(counts)) < FEWEST_COUNTS or changes.min() < 0 < changes.max():
        return False
    tried = np.flatnonzero((counts != first[0]) & ~probe.stuck)
    tried = tried[:: len(tried) // TRIED_STEPS + 1]
    states, actions = probe.states[tried], probe.actions[tried]
    early = states.copy()
    early[:, column] = first[0]
    with suppress(InputError):  # The world need not make sense of states that it never reaches.
        alike = world.ends(early) == ENDS
        alike[alike] = (allowed(world, states[alike]) == allowed(world, early[alike])).all(axis=1)
        if alike.mean() >= ALIKE:
            ours, theirs = (
                np.delete(
                    world.sample(x[alike], actions[alike], np.random.default_rng(0))[0], column, 1
                )
                for x in (states, early)
            )
            return bool((ours == theirs).all(axis=1).sum() >= ALIKE * len(tried))
    return False
