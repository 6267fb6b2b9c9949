"""A bounded, diverse set of visited states, from which a policy is analysed and restarted.

It stands in for the meaningful set of starts that section 6.1 of the thesis misses in other worlds.
"""

import numpy as np

from dsmr_formal.arrays import Array, Floats, Ints
from dsmr_formal.compiled import kernel
from dsmr_formal.learning.finite.conditioning import input_scaling
from dsmr_formal.learning.finite.lanes import Scores, played, walk
from dsmr_formal.learning.finite.perceptron import Perceptron
from dsmr_formal.learning.finite.replay import FLOOR
from dsmr_formal.markov.model import ENDS
from dsmr_formal.policies.network import Network
from dsmr_formal.world import World

SIZE, RENEWED, RUNS = 256, 64, 16
SCOUTS, STRAYING, CANDIDATES = 256, 0.1, 2048
SHARE = 0.3
"""Of the episodes, those that start in the archive."""
LINE_SHARE = 0.9
"""Of the others, those on a start line, where runs really begin."""


class Archive:
    """Each of `states` was reached after so many `_ages` of steps, which count against a horizon.

    `_best` is the most that a policy has achieved from there, and `_needs` is how far the last one
    falls short.
    """

    def __init__(self, world: World, length: int) -> None:
        self._world, self._length = world, length
        self.states, self._ages = world.start_states[:0], np.zeros(0, int)
        self._best, self._needs = np.zeros((2, 0))

    def steer(
        self, network: Network, chances: Floats, rng: np.random.Generator
    ) -> tuple[Array, Floats]:
        """The starts and the archive, and the chance of each. `chances` are the starts' own."""
        scores = Perceptron(network).scores
        if (line := self._world.regions().get("start_line")) is not None:
            chances = (1 - LINE_SHARE) * chances + LINE_SHARE * line / line.sum()
        self._renew(*self._visited(scores, *self._origins(chances), rng))
        world, horizon = self._world, self._world.objective.horizon
        states, ages = self.states.repeat(RUNS, axis=0), self._ages.repeat(RUNS)
        lengths = self._length if horizon is None else (horizon - ages).clip(0)
        values, _ = played(world, scores, states, lengths, rng)
        merits = world.objective.sign * values.reshape(-1, RUNS).mean(axis=1)
        self._best = np.maximum(self._best, merits)
        if world.objective.kind == "probability":
            # Where no policy has ever succeeded, perhaps none can.
            success, hope = (x + (not world.objective.maximize) for x in (merits, self._best))
            self._needs = (1 - success + FLOOR) * (hope + 5 * FLOOR)
        else:  # Rewards from different states do not compare, so each has its own best.
            self._needs = (self._best - merits) / (np.abs(self._best) + np.abs(merits) + 1e-300)
            self._needs += 5 * FLOOR
        return self._origins(chances)

    def _origins(self, chances: Floats) -> tuple[Array, Floats]:
        shares = np.append((1 - SHARE) * chances, SHARE * self._needs / (self._needs.sum() or 1))
        return np.concatenate([self._world.start_states, self.states]), shares / shares.sum()

    def _visited(
        self, scores: Scores, origins: Array, chances: Floats, rng: np.random.Generator
    ) -> tuple[Array, Ints]:
        """Some states of episodes that stray from the policy, and their ages."""
        straying, drawn = STRAYING, rng.choice(len(origins), SCOUTS, p=chances)
        if len(self._best) and not np.ptp(self._best):  # No lead yet: push on from the newest.
            straying, drawn = 1, -rng.geometric(0.2, SCOUTS).clip(max=len(self._best))
        ages = np.append(np.zeros(len(self._world.start_states), int), self._ages)[drawn]
        found: list[tuple[Array, Ints]] = [(origins[:0], ages[:0])]
        for lanes, move in walk(self._world, scores, straying, origins[drawn], self._length, rng):
            ages[lanes] += 1
            going = (move.ends == ENDS) & ~move.stays
            found.append((move.successors[going], ages[lanes[going]]))
        states, ages = map(np.concatenate, zip(*found, strict=True))
        # In the order of their ages, so that a state that was reached twice keeps the earlier one.
        kept = rng.permutation(len(ages))[:CANDIDATES]
        kept = kept[np.argsort(ages[kept], kind="stable")]
        return states[kept], ages[kept]

    def _renew(self, states: Array, ages: Ints) -> None:
        """The least needed make room for the visited states that lie furthest from all others."""
        kept = np.argsort(-self._needs, kind="stable")[: SIZE - RENEWED]
        order = np.append(kept, np.setdiff1d(np.arange(len(self._needs)), kept))
        states = np.concatenate([self.states[order], states])
        if not len(states):
            return
        features = self._world.features(states)
        mean, scale = input_scaling(features)
        picked = _spread((features - mean) / scale, len(kept), SIZE)
        unknown = np.full(len(ages), -np.inf)
        self._ages = np.append(self._ages[order], ages)[picked]
        self.states, self._best = states[picked], np.append(self._best[order], unknown)[picked]

    def snapshot(self) -> list[Array]:
        return [self.states, self._ages, self._best, self._needs]

    def restore(self, snapshot: list[Array]) -> None:
        self.states, self._ages, self._best, self._needs = snapshot


@kernel
def _spread(points: Array, kept: int, most: int) -> Array:
    """The places of the first so many points, and then always of the one furthest from those."""
    picked, distances = np.empty(most, np.int64), np.full(len(points), np.inf)
    for count in range(most):
        picked[count] = newest = count if count < kept else distances.argmax()
        if distances[newest] == 0:
            return picked[:count]
        for i in range(len(points)):
            distance = 0.0
            for j in range(points.shape[1]):
                distance += (points[i, j] - points[newest, j]) ** 2
            distances[i] = min(distances[i], distance)
    return picked
