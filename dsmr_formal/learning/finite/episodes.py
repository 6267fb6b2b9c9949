"""Samples episodes in a built world. A learner gets to know no more of its dynamics."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsmr_formal.arrays import Array, Floats, Ints
from dsmr_formal.compiled import kernel
from dsmr_formal.learning.finite.lanes import Scores
from dsmr_formal.learning.finite.settings import LOOP_GUARDS
from dsmr_formal.markov.model import ENDS, Mdp

STEP = np.dtype(
    [
        ("state", np.int32),
        ("action", np.int32),
        ("next", np.int32),
        ("reward", np.float32),
        ("start", np.int32),
    ]
)
"""One sampled step. `start` numbers the start of its episode."""
NO_GUARD, CLOSE, REENTER, POSITION = range(len(LOOP_GUARDS))


@dataclass(frozen=True)
class BehaviorPolicy:
    """Takes the action with the best of the (states, actions) float32 `scores`, or explores.

    In place of that table it may have a function of the features.

    A `scouting` behavior heads for the nearest action that it has not tried. Its scores are minus
    the steps to there, and it corrects them in place as it goes.
    """

    scores: Floats | Scores
    exploration: float
    scouting: bool = False


class EpisodeSampler:
    """`rewards` has a value for each entry of `mdp.transitions`.

    The loop guards need a map: `places` numbers each state's cell, and `intended` is the state
    that each choice leads to without noise.
    """

    def __init__(
        self, mdp: Mdp, rewards: Floats, length: int, guard: str, places: Ints, intended: Ints
    ) -> None:
        self._length, self._guard = length, LOOP_GUARDS.index(guard)
        matrix = mdp.transitions
        self._world: tuple[Any, ...] = (
            mdp.choice_table,
            matrix.indptr.astype(np.int32),
            matrix.indices.astype(np.int32),
            matrix.data.astype(np.float32),
            rewards.astype(np.float32),
            places.astype(np.int32),
            intended.astype(np.int32),
        )

    def sample(
        self, behavior: BehaviorPolicy, starts: Ints, states: Ints, rng: np.random.Generator
    ) -> Array:
        """The STEPs of an episode from each of `states`, whose numbers as starts are `starts`."""
        steps = np.empty(len(starts) * self._length, STEP)
        origins = np.stack([starts, states], axis=1).astype(np.int32)
        steering: tuple[Any, ...] = (
            behavior.scores,
            float(behavior.exploration),
            behavior.scouting,
            self._guard,
        )
        trip: tuple[Any, ...] = origins, self._length, rng, steps
        return steps[: _sample(*self._world, *steering, *trip)]


@kernel
def _sample(
    choices: Array,
    first_entry: Array,
    targets: Array,
    chances: Array,
    rewards: Array,
    places: Array,
    intended: Array,
    scores: Array,
    exploration: float,
    scouting: bool,
    guard: int,
    origins: Array,
    length: int,
    rng: np.random.Generator,
    steps: Array,
) -> int:
    count, actions = 0, choices.shape[1]
    # The last episode in which each state, choice or place came up.
    seen = np.full(len(first_entry) if guard != NO_GUARD else 0, -1, np.int32)
    for episode in range(len(origins)):
        state = origins[episode, 1]
        for _ in range(length):
            if state < ENDS:
                break
            if guard in (CLOSE, POSITION):
                seen[state if guard == CLOSE else places[state]] = episode
            action, highest = -1, -np.inf
            for candidate in range(actions if rng.random() >= exploration else 0):
                choice = choices[state, candidate]
                if choice < 0 or scores[state, candidate] <= highest:
                    continue
                if guard != NO_GUARD:
                    aim = intended[choice]
                    mark = choice if guard == REENTER else aim if guard == CLOSE else places[aim]
                    # Coming to rest stays in place, and must be allowed.
                    brakes = guard == POSITION and aim != state and mark == places[state]
                    if (guard == REENTER or aim >= ENDS) and seen[mark] == episode and not brakes:
                        continue
                action, highest = candidate, scores[state, candidate]
            while action < 0 or choices[state, action] < 0:
                action = int(rng.random() * actions)
            choice = choices[state, action]
            if guard == REENTER:
                seen[choice] = episode
            entry, coin = first_entry[choice], rng.random()
            while entry + 1 < first_entry[choice + 1] and coin >= chances[entry]:
                coin -= chances[entry]
                entry += 1
            step = steps[count]
            step.state, step.action, step.next = state, action, targets[entry]
            step.reward, step.start = rewards[entry], origins[episode, 0]
            if scouting:
                nearest = -np.inf
                for candidate in range(actions):
                    nearest = max(nearest, scores[targets[entry], candidate])
                scores[state, action] += 0.5 * (nearest - 1 - scores[state, action])
            state = targets[entry]
            count += 1
    return count
