"""The default learner where a world is not built: a second network is the critic.

It is PPO with one pass over each round of steps, since fresh steps cost no more than old ones.
Nothing is kept of the states that it meets.
"""

from typing import Any, NamedTuple

import numpy as np

from dsmr_formal.arrays import Bools, Floats, Ints
from dsmr_formal.learning.finite.conditioning import conditioned, input_scaling
from dsmr_formal.learning.finite.ground import Ground
from dsmr_formal.learning.finite.lanes import allowed, moved
from dsmr_formal.learning.finite.payoffs import Payoffs
from dsmr_formal.learning.finite.perceptron import Perceptron
from dsmr_formal.learning.finite.policy_gradient import advantages, clipped_slopes, draw, softmax
from dsmr_formal.learning.finite.settings import DsmrSettings
from dsmr_formal.learning.finite.training import Experience, Orders
from dsmr_formal.learning.torch_network import random_network
from dsmr_formal.markov.model import ENDS, GOAL
from dsmr_formal.policies.network import Network
from dsmr_formal.policies.policy import PolicyInfo

LANES, ROUND_STEPS, MINIBATCH = 1024, 32, 512
CRITIC_HIDDEN = (64, 64)
ENTROPY = 0.3
"""Its weight at first. It falls to 0, since the policy that counts takes its best action."""
RATE_SHARE = 0.5
"""Of the learning rate, which is meant for the optimiser of the table's actor."""
LONG_EPISODE = 200
"""A batch of longer episodes ends after as many steps as if they had this length."""
WARMING_ROUNDS, FORGETTING = 10, 0.05


class _Steps(NamedTuple):
    """`chances` are those that the actions had. An episode that is `over` may only be `cut`."""

    inputs: Floats
    enabled: Bools
    choosing: Bools
    actions: Ints
    chances: Floats
    rewards: Floats
    over: Bools
    cut: Bools
    priorities: Floats


class OnPolicy:
    """Each lane is in one of `_states`, so many `_ages` of steps after one of the origins.

    The critic's output is a value in units of `_units[1]` above `_units[0]`.
    """

    def __init__(
        self,
        ground: Ground,
        network: Network,
        settings: DsmrSettings,
        fresh: bool,
        rng: np.random.Generator,
    ) -> None:
        self._ground, self._settings, self._rng = ground, settings, rng
        self._payoffs, world = Payoffs(ground, settings), ground.world
        mean, scale = input_scaling(ground.features)
        scale = np.maximum(scale, np.abs(ground.features).max(axis=0).clip(max=1))
        if not fresh:
            network = conditioned(network, ground.features, rng).network(network.info)
        raw = np.zeros(len(mean)), np.ones(len(mean))
        if fresh:
            network = random_network(network.sizes, rng, *raw, network.info)
        critic = random_network((len(mean), *CRITIC_HIDDEN, 1), rng, *raw, network.info)
        self._actor = Perceptron(network, mean, scale, fresh)
        self._critic = Perceptron(critic, mean, scale, fresh=True)
        lanes = min(LANES, settings.episodes)
        self._states = np.resize(world.start_states, (lanes, world.start_states.shape[1]))
        self._ages, self._origins = np.full(lanes, -1), np.zeros(lanes, int)
        self._units, self._rounds = np.array([0.0, 0.0]), 0

    def batch(self, orders: Orders) -> Experience:
        settings, world = self._settings, self._ground.world
        total = Experience(np.zeros(len(world.start_states)))
        live = orders.chances * (world.ends(orders.origins) == ENDS)
        live = np.cumsum(live if live.any() else world.ends(orders.origins) == ENDS)
        while (done := max(total.episodes, total.steps / LONG_EPISODE)) < settings.episodes:
            progress = orders.progress(done / settings.episodes, settings.batches)
            discount = settings.early_discount(1.5 * progress)
            steps = [self._step(orders, live, discount, total) for _ in range(ROUND_STEPS)]
            self._learn(_Steps(*map(np.concatenate, zip(*steps, strict=True))), discount, progress)
        return total

    def _step(self, orders: Orders, edges: Floats, discount: float, total: Experience) -> _Steps:
        """`edges` are the origins' chances, summed."""
        world, rng, states = self._ground.world, self._rng, self._states
        free = np.flatnonzero(self._ages < 0)
        self._origins[free] = edges.searchsorted(rng.random(len(free)) * edges[-1], "right")
        states[free], self._ages[free] = orders.origins[self._origins[free]], 0
        inputs, enabled = self._actor.inputs(world.features(states)), allowed(world, states)
        choosing = np.count_nonzero(enabled, axis=1) > 1
        actions, chances = enabled.argmax(axis=1), np.ones(len(states), np.float32)
        if len(asked := np.flatnonzero(choosing)):
            shares, _ = softmax(self._actor.forward(inputs[asked]), enabled[asked])
            actions[asked], chances[asked] = draw(shares, rng.random(len(asked)))
        move = moved(world, states, choosing, actions, rng)
        targets = np.where(move.ends == ENDS, ENDS + ~move.stays, move.ends)
        rewards = self._payoffs(np.full(len(states), ENDS), targets, move.gains)
        total.earned += float(rewards.sum())
        rewards = np.where(move.stuck, rewards / max(1 - discount, 1e-4), rewards)
        ended = (move.ends != ENDS) | move.stuck
        over = ended | (self._ages + 1 >= self._settings.episode_length)
        places = world.places(states)
        if places is not None:
            np.add.at(total.replayed, places, 1.0)
        priorities = orders.priorities.at(self._origins, lambda: places)
        self._states, self._ages = move.successors.copy(), np.where(over, -1, self._ages + 1)
        self._states[ended] = states[ended]
        total.episodes += int(np.count_nonzero(over))
        total.steps += len(states)
        total.goals += int(np.count_nonzero(move.ends == GOAL))
        decided = inputs, enabled, choosing, actions, chances
        return _Steps(*decided, rewards, over, over & ~ended, priorities)

    def _learn(self, steps: _Steps, discount: float, progress: float) -> None:
        rng, lanes = self._rng, len(self._states)
        last = self._critic.inputs(self._ground.world.features(self._states))
        outputs = self._critic.outputs(np.concatenate([steps.inputs, last]))[:, 0]
        values = self._units[0] + self._units[1] * outputs
        trace = steps.rewards, steps.over, steps.cut, steps.choosing
        gains = advantages(values, *trace, lanes, discount)
        returns, self._rounds = values[:-lanes] + gains, self._rounds + 1
        now = np.array([returns.mean(), returns.std()])
        self._units += max(FORGETTING, 1 / self._rounds) * (now - self._units)
        wanted = ((returns - self._units[0]) / (self._units[1] or 1)).astype(np.float32)[:, None]
        rate = RATE_SHARE * self._settings.learning_rate * min(1, 1.5 * (1 - progress))
        for rows in _minibatches(np.arange(len(gains)), rng):
            errors = self._critic.forward(steps.inputs.take(rows, axis=0)) - wanted[rows]
            self._critic.descend(errors / len(rows), rate)
        if not len(decisions := np.flatnonzero(steps.choosing)):
            return
        gains *= steps.priorities
        gains /= np.sqrt(np.square(gains[decisions]).mean()) or 1
        rate *= min(1, self._rounds / WARMING_ROUNDS)
        entropy = ENTROPY * (1 - progress) ** 2
        for rows in _minibatches(decisions, rng):
            outputs = self._actor.forward(steps.inputs.take(rows, axis=0))
            shares, logarithms = softmax(outputs, steps.enabled.take(rows, axis=0))
            lesson = steps.actions[rows], steps.chances[rows], gains[rows]
            self._actor.descend(clipped_slopes(shares, logarithms, *lesson, entropy), rate)

    def network(self, info: PolicyInfo) -> Network:
        return self._actor.network(info)

    def snapshot(self) -> dict[str, Any]:
        lanes = [self._states, self._ages, self._origins, self._units, self._rounds]
        return {"actor": self._actor.snapshot(), "critic": self._critic.snapshot(), "lanes": lanes}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._actor.restore(snapshot["actor"])
        self._critic.restore(snapshot["critic"])
        self._states, self._ages, self._origins, self._units, self._rounds = snapshot["lanes"]


def _minibatches(rows: Ints, rng: np.random.Generator) -> list[Ints]:
    return np.array_split(rng.permutation(rows), -(-len(rows) // MINIBATCH))
