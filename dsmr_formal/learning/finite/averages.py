"""Remembers how often each action led where, so that Q-values can be settled at once.

Q-learning carries a value back one episode at a time. Over hundreds of steps, the actions that it
rarely takes then keep old values, and a better way never looks better.
"""

import numpy as np
from scipy.sparse import csr_array

from dsmr_formal.arrays import Array, Floats
from dsmr_formal.compiled import kernel

MOST_WORK, SETTLED = 5 * 10**7, 1e-6


class Averages:
    """Row `state * actions + action` of `_counts` has the next states of the steps seen so far."""

    def __init__(self, states: int, actions: int) -> None:
        self._counts, self._actions = csr_array((states * actions, states)), actions
        self._rewards = np.zeros(states * actions)

    def add(self, steps: Array, weights: Floats) -> None:
        rows = steps["state"].astype(np.int64) * self._actions + steps["action"]
        self._counts += csr_array(
            (weights.astype(float), (rows, steps["next"])), self._counts.shape
        )
        self._rewards += np.bincount(rows, weights * steps["reward"], len(self._rewards))

    def settle(self, q: Floats, discount: float) -> None:
        """Makes the entry of each tried action its mean reward and discounted next value."""
        counts = self._counts
        sweeps = max(2, MOST_WORK // (counts.nnz + q.size))
        _sweep(counts.indptr, counts.indices, counts.data, self._rewards, discount, sweeps, q)

    def snapshot(self) -> list[Array]:
        return [self._counts.data, self._counts.indices, self._counts.indptr, self._rewards]

    def restore(self, snapshot: list[Array]) -> None:
        *counts, self._rewards = snapshot
        self._counts = csr_array(tuple(counts), self._counts.shape)


@kernel
def _sweep(
    pointers: Array,
    targets: Array,
    counts: Array,
    rewards: Array,
    discount: float,
    sweeps: int,
    q: Array,
) -> None:
    """Backwards, since states are numbered from the starts on."""
    values, actions = np.array([row.max() for row in q], np.float64), q.shape[1]
    for _ in range(sweeps):
        moving = False
        for state in range(len(q) - 1, -1, -1):
            for action in range(actions):
                row, later, tries = state * actions + action, 0.0, 0.0
                for entry in range(pointers[row], pointers[row + 1]):
                    later += counts[entry] * values[targets[entry]]
                    tries += counts[entry]
                if tries:
                    q[state, action] = (rewards[row] + discount * later) / tries
            before, values[state] = values[state], q[state].max()
            moving |= abs(values[state] - before) > SETTLED * abs(before)
        if not moving:
            return
