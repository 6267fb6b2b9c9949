"""The thesis's learner: deep Q-learning with a target network (sections 2.1.5 and 3.2)."""

from typing import Any

import numpy as np

from dsmr_formal.arrays import Array, Floats, Ints
from dsmr_formal.compiled import kernel
from dsmr_formal.learning.finite.conditioning import input_scaling
from dsmr_formal.learning.finite.episodes import BehaviorPolicy
from dsmr_formal.learning.finite.ground import Ground
from dsmr_formal.learning.finite.lanes import allowed
from dsmr_formal.learning.finite.perceptron import Perceptron, flattened
from dsmr_formal.learning.finite.replay import Buffer
from dsmr_formal.learning.finite.settings import DsmrSettings
from dsmr_formal.learning.finite.training_world import TrainingWorld
from dsmr_formal.markov.index import StateNumbers
from dsmr_formal.markov.model import ENDS
from dsmr_formal.policies.network import Network
from dsmr_formal.policies.policy import PolicyInfo

FIRST_EXPLORATION, LAST_EXPLORATION, EXPLORATION_DECAY = 0.95, 0.05, 0.999
MINIBATCH, STEPS_PER_UPDATE, SOFTNESS = 128, 4, 0.001
UPDATES_PER_BLOCK = 128
"""The target network moves little in so many updates, and is asked once for all of them."""
SCORED_AT_ONCE = 100_000
"""In a larger world, the network is asked only about the states that episodes meet."""
WIDEST_INPUT = 16
"""Inputs keep their units up to this deviation. A maze is learnt far later from narrower ones."""


class Dqn:
    """The policy is the target network: as an average of recent weights it is far steadier."""

    def __init__(
        self,
        ground: Ground,
        network: Network,
        settings: DsmrSettings,
        fresh: bool,
        rng: np.random.Generator,
    ) -> None:
        self._ground, self._settings, self._rng = ground, settings, rng
        mean, scale = input_scaling(ground.features)
        scale = (scale / WIDEST_INPUT).clip(1)
        self._online, self._target = (Perceptron(network, mean, scale, fresh) for _ in range(2))
        self._exploration = FIRST_EXPLORATION if fresh else LAST_EXPLORATION

    def behaviors(self, episodes: int) -> list[BehaviorPolicy]:
        exploration, ground = self._exploration, self._ground
        self._exploration = max(LAST_EXPLORATION, exploration * EXPLORATION_DECAY**episodes)
        is_small = isinstance(ground, TrainingWorld) and ground.mdp.size <= SCORED_AT_ONCE
        if is_small or self._settings.loop_guard != "none":
            return [BehaviorPolicy(self._online.scores(ground.features), exploration)]
        return [BehaviorPolicy(self._online.scores, exploration)]

    def learn(self, buffer: Buffer, new_steps: int, progress: float) -> Ints:
        places, weights = buffer.draw(-(-new_steps // STEPS_PER_UPDATE) * MINIBATCH, self._rng)
        order = self._rng.permutation(len(places))
        steps, errors = buffer.steps.take(places), np.empty(len(places), np.float32)
        for first in range(0, len(order), UPDATES_PER_BLOCK * MINIBATCH):
            block = order[first : first + UPDATES_PER_BLOCK * MINIBATCH]
            errors[block] = self._update(steps.take(block), weights[block])
        buffer.report(places, errors)
        return np.bincount(steps["state"])

    def _update(self, steps: Array, weights: Floats) -> Floats:
        """An update for each minibatch of the steps. It returns their TD errors."""
        online, target, settings = self._online, self._target, self._settings
        world, numbering = self._ground.world, self._ground.numbering
        numbers, same = _distinct(steps["next"])
        states = numbering.states(numbers.clip(ENDS))
        future = target.scores(world.features(states))
        future = future.max(axis=1, where=allowed(world, states), initial=-np.inf)
        wanted = steps["reward"] + settings.discount * np.where(numbers < ENDS, 0, future)[same]
        numbers, same = _distinct(steps["state"])
        inputs = online.inputs(world.features(numbering.states(numbers))).take(same, axis=0)
        columns = inputs, steps["action"].copy(), wanted, weights
        minibatches = (x.reshape(-1, MINIBATCH, *x.shape[1:]) for x in columns)
        for seen, *lesson in zip(*minibatches, strict=True):
            online.descend(_slopes(online.forward(seen), *lesson), settings.learning_rate)
            _follow(target.parameters, online.parameters)
        return np.asarray(wanted)

    def network(self, info: PolicyInfo) -> Network:
        return self._target.network(info)

    def snapshot(self) -> dict[str, Any]:
        networks = [self._online.snapshot(), self._target.snapshot()]
        return {"networks": networks, "exploration": self._exploration}

    def restore(self, snapshot: dict[str, Any]) -> None:
        snapshot = _migrated(snapshot) if "optimizer" in snapshot else snapshot
        self._online.restore(snapshot["networks"][0])
        self._target.restore(snapshot["networks"][1])
        self._exploration = snapshot["exploration"]


def _migrated(snapshot: dict[str, Any]) -> dict[str, Any]:
    """From the state dicts that release 0.1.0 stored. Adam's moments begin anew."""
    tensors = {name: tensor.numpy() for name, tensor in snapshot["module"].items()}
    layers = range(sum(name.startswith("weights") for name in tensors))
    flat = flattened([(tensors[f"weights.{i}"], tensors[f"biases.{i}"]) for i in layers])
    network = [flat, 0, tensors["mean"], tensors["scale"], 0]
    return {"networks": [network] * 2, "exploration": snapshot["counters"][0]}


def _distinct(numbers: Ints) -> tuple[Ints, Ints]:
    """As `np.unique` with its inverse, without sorting."""
    places = (index := StateNumbers(numbers[:, None])).add(numbers[:, None])
    return index.states()[:, 0], places


@kernel
def _slopes(values: Array, actions: Array, wanted: Array, weights: Array) -> Array:
    """Of the mean squared error. The errors take the place of what was `wanted`."""
    slopes = np.zeros_like(values)
    for i, action in enumerate(actions):
        wanted[i] = values[i, action] - wanted[i]
        slopes[i, action] = 2 * weights[i] * wanted[i] / len(actions)
    return slopes


@kernel
def _follow(target: Array, online: Array) -> None:
    for i in range(len(target)):
        target[i] += np.float32(SOFTNESS) * (online[i] - target[i])
