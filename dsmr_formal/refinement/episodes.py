"""Samples episodes. This is all that a learner gets to know of the world's dynamics."""

import numpy as np

from dsmr_formal.arrays import Array, Floats, Ints
from dsmr_formal.compiled import kernel
from dsmr_formal.markov.model import ENDS, Mdp
from dsmr_formal.refinement.settings import LOOP_GUARDS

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


class Driver:
    """`rewards` has a value for each entry of `mdp.transitions`.

    The loop guards need a map: `places` numbers each state's cell, and `intended` is the state
    that each choice leads to without noise.
    """

    def __init__(
        self, mdp: Mdp, rewards: Floats, length: int, guard: str, places: Ints, intended: Ints
    ) -> None:
        self._mdp, self._length, self._guard = mdp, length, LOOP_GUARDS.index(guard)
        matrix = mdp.transitions
        self._model = (
            mdp.choice_table,
            matrix.indptr.astype(np.int32),
            matrix.indices.astype(np.int32),
            matrix.data.astype(np.float32),
            rewards.astype(np.float32),
        )
        self._map = places.astype(np.int32), intended.astype(np.int32)

    def drive(
        self, scores: Floats, starts: Ints, exploration: float, rng: np.random.Generator
    ) -> Array:
        """The STEPs of an episode from each of `starts`, which index the world's starts.

        It takes the action with the best of the (states, actions) `scores` or, with probability
        `exploration`, any.
        """
        steps = np.empty(len(starts) * self._length, STEP)
        scores = np.ascontiguousarray(scores, np.float32)
        origins = np.stack([starts, self._mdp.starts[starts]], axis=1).astype(np.int32)
        arguments = (scores, origins, self._length, float(exploration), self._guard, rng, steps)
        return steps[: _drive(*self._model, *self._map, *arguments)]


@kernel
def _drive(
    choices: Array,
    first_entry: Array,
    targets: Array,
    chances: Array,
    rewards: Array,
    places: Array,
    intended: Array,
    scores: Array,
    origins: Array,
    length: int,
    exploration: float,
    guard: int,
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
            state = targets[entry]
            count += 1
    return count
