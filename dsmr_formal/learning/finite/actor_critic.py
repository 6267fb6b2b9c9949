"""The default learner: Q-learning in a table is the critic, and the network is the actor.

A network that must hold the Q-values themselves cannot resolve the fractions of a point by which
good actions differ. A table can, and the network then only has to rank the actions. Both learn
from replayed steps alone.
"""

from typing import Any

import numpy as np
import torch

from dsmr_formal.arrays import Array, Ints
from dsmr_formal.compiled import kernel
from dsmr_formal.learning.finite.averages import Averages
from dsmr_formal.learning.finite.conditioning import conditioned
from dsmr_formal.learning.finite.episodes import BehaviorPolicy
from dsmr_formal.learning.finite.replay import Buffer
from dsmr_formal.learning.finite.settings import DsmrSettings
from dsmr_formal.learning.finite.student import Student
from dsmr_formal.learning.finite.training_world import TrainingWorld
from dsmr_formal.markov.model import ENDS, GOAL
from dsmr_formal.policies.network import Network
from dsmr_formal.policies.policy import PolicyInfo

CRITIC_EXPLORATION, ACTOR_EXPLORATION = 0.2, 0.03
LONG_RUN_EPISODES = 12_000_000
"""A shorter run gets smaller Q-learning steps and a slower rise of the discount, because it has
fewer episodes over which their noise averages out."""
ACTOR_STEPS = 50
FORGETTING = 0.2
RARE = 0.01
"""With fewer goals than this in an episode's length of steps, a scout looks for new states."""


class ActorCritic:
    def __init__(
        self,
        training: TrainingWorld,
        network: Network,
        settings: DsmrSettings,
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        features, enabled = training.features, training.enabled
        self._module = conditioned(network, features, rng).to(device)
        self._student = Student(self._module)
        self._features, self._enabled, self._settings, self._rng = features, enabled, settings, rng
        self._q = np.where(enabled, 0, -np.inf).astype(np.float32)
        self._q[:ENDS] = 0
        self._updates = np.zeros(enabled.shape, np.float32)
        self._replayed = np.zeros(len(enabled))
        self._nearness, self._scouting = self._q.copy(), False
        self._nearness[:ENDS] = -settings.episode_length
        self._averages = None if training.world.episodes_end_early else Averages(*enabled.shape)

    def behaviors(self, episodes: int) -> list[BehaviorPolicy]:
        """The critic finds better ways, and the actor shows where its own mistakes lead."""
        untied = self._q + 1e-30 * self._rng.random(self._q.shape, np.float32)
        actor = BehaviorPolicy(self._module.scores(self._features), ACTOR_EXPLORATION)
        scouts = [BehaviorPolicy(self._nearness, 0, scouting=True)] * self._scouting
        return [BehaviorPolicy(untied, CRITIC_EXPLORATION), actor, *scouts]

    def learn(self, buffer: Buffer, new_steps: int, progress: float) -> Ints:
        places, weights = buffer.draw(new_steps, self._rng)
        errors, replayed = np.empty(len(places), np.float32), np.zeros(len(self._q), np.int64)
        settings = self._settings
        budget_share = min(1.0, max(0.3, settings.batches * settings.episodes / LONG_RUN_EPISODES))
        discount = settings.early_discount((1 + budget_share) * progress)
        # Values must travel an episode's length before the steps grow small.
        memory = budget_share * max(100, settings.episode_length)
        arrays = (self._q, self._updates, errors, replayed)
        _q_learning(buffer.steps, places, weights, discount, memory, *arrays)
        buffer.report(places, errors)
        if self._averages:
            self._averages.add(buffer.steps.take(places), weights)
            self._averages.settle(self._q, discount)
        goals = (buffer.steps["next"] == GOAL).mean() * settings.episode_length
        self._scouting = bool(goals < RARE)

        self._replayed += FORGETTING * (replayed / len(places) - self._replayed)
        states = np.flatnonzero(self._replayed > 1e-8)
        q, enabled = self._q[states], self._enabled[states]
        regrets = np.where(enabled, q.max(axis=1, keepdims=True) - q, 0)
        rate = settings.learning_rate * min(1, 0.1 + 20 * progress, 1.5 * (1 - progress))
        lesson = (self._features[states], enabled, self._replayed[states], regrets)
        self._student.fit(*lesson, ACTOR_STEPS, rate, self._rng)
        return replayed

    def network(self, info: PolicyInfo) -> Network:
        return self._module.network(info)

    def snapshot(self) -> dict[str, Any]:
        arrays = [self._q, self._updates, self._replayed, self._nearness]
        averages = self._averages and self._averages.snapshot()
        return {
            "student": self._student.snapshot(),
            "arrays": arrays,
            "scouting": self._scouting,
            "averages": averages,
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._student.restore(snapshot["student"])
        self._q, self._updates, self._replayed, self._nearness = snapshot["arrays"]
        self._scouting = snapshot["scouting"]
        if self._averages and "averages" in snapshot:
            self._averages.restore(snapshot["averages"])


@kernel
def _q_learning(
    steps: Array,
    places: Array,
    weights: Array,
    discount: float,
    memory: float,
    q: Array,
    updates: Array,
    errors: Array,
    replayed: Array,
) -> None:
    """An entry's n-th update moves it by memory / (memory + n) of its error."""
    # Backwards, so that one pass carries an episode's outcome to its start.
    for i in range(len(places) - 1, -1, -1):
        step = steps[places[i]]
        future = q[step.next, 0]
        for action in range(1, q.shape[1]):
            future = max(future, q[step.next, action])
        errors[i] = step.reward + discount * future - q[step.state, step.action]
        rate = memory / (memory + updates[step.state, step.action])
        q[step.state, step.action] += min(1, weights[i] * rate) * errors[i]
        updates[step.state, step.action] += weights[i]
        replayed[step.state] += 1
