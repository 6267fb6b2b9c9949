"""Learning from a replay buffer: a batch alternates between driving and learning."""

from typing import Any, Protocol

import numpy as np

from dsmr_formal.arrays import Array, Ints
from dsmr_formal.errors import InputError
from dsmr_formal.learning.finite.episodes import STEP, BehaviorPolicy, EpisodeSampler
from dsmr_formal.learning.finite.ground import Ground
from dsmr_formal.learning.finite.lanes import walk
from dsmr_formal.learning.finite.payoffs import Payoffs
from dsmr_formal.learning.finite.replay import Buffer
from dsmr_formal.learning.finite.settings import DsmrSettings
from dsmr_formal.learning.finite.training import Experience, Orders
from dsmr_formal.learning.finite.training_world import TrainingWorld
from dsmr_formal.markov.model import ENDS, GOAL
from dsmr_formal.policies.network import Network
from dsmr_formal.policies.policy import PolicyInfo

MOST_STEPS_PER_ROUND = 10**7


class Learner(Protocol):
    def behaviors(self, episodes: int) -> list[BehaviorPolicy]:
        """The behaviour policies among which the next episodes are divided."""
        ...

    def learn(self, buffer: Buffer, new_steps: int, progress: float) -> Ints:
        """Learn from the buffer, and count how often each state was replayed."""
        ...

    def network(self, info: PolicyInfo) -> Network: ...

    def snapshot(self) -> dict[str, Any]: ...

    def restore(self, snapshot: dict[str, Any]) -> None: ...


class Replaying:
    def __init__(
        self, ground: Ground, learner: Learner, settings: DsmrSettings, rng: np.random.Generator
    ) -> None:
        self._ground, self._learner, self._settings, self._rng = ground, learner, settings, rng
        self._buffer, self._payoffs = (
            Buffer(settings.buffer, ground.places),
            Payoffs(ground, settings),
        )
        self._sampler = None
        if isinstance(ground, TrainingWorld):
            mdp, entries = ground.mdp, ground.mdp.transitions.tocoo()
            rewards = self._payoffs(mdp.owners[entries.row], entries.col, mdp.rewards[entries.row])
            guard, places, intended = settings.loop_guard, *np.empty((2, 0), int)
            if guard != "none":
                if (aims := ground.world.intended_successors()) is None:
                    raise InputError("`loop_guard` needs a map without a clock or an interface.")
                places, intended = ground.places(np.arange(mdp.size)), aims
            length = settings.episode_length
            self._sampler = EpisodeSampler(mdp, rewards, length, guard, places, intended)

    def batch(self, orders: Orders) -> Experience:
        settings, ground = self._settings, self._ground
        self._buffer.prioritize(orders.priorities)
        origins = ground.numbering.add(orders.origins)
        most_steps = settings.episodes * settings.episode_length
        rounds = min(settings.episodes, max(settings.rounds, most_steps // MOST_STEPS_PER_ROUND))
        total = Experience(np.zeros(len(ground.world.start_states)), settings.episodes)
        for index in range(rounds):
            episodes = (settings.episodes + index) // rounds
            starts = orders.draw(episodes, self._rng)
            behaviors, before = self._learner.behaviors(episodes), total.steps
            for turn, behavior in enumerate(behaviors):
                sampled = self._sample(behavior, starts[turn :: len(behaviors)], origins, orders)
                self._buffer.add(sampled)
                total.steps += len(sampled)
                total.goals += int(np.count_nonzero(sampled["next"] == GOAL))
                total.earned += float(sampled["reward"].sum(dtype=float))
            if total.steps > before:
                progress = orders.progress(index / rounds, settings.batches)
                counts = self._learner.learn(self._buffer, total.steps - before, progress)
                if ground.has_places:
                    states = np.flatnonzero(counts)
                    cells = len(total.replayed)
                    total.replayed += np.bincount(ground.places(states), counts[states], cells)
        return total

    def _sample(
        self, behavior: BehaviorPolicy, starts: Ints, origins: Ints, orders: Orders
    ) -> Array:
        """A table of scores drives in the built world, and a function in the world itself."""
        if not callable(behavior.scores):
            assert self._sampler
            return self._sampler.sample(behavior, starts, origins[starts], self._rng)
        world, numbering = self._ground.world, self._ground.numbering
        driver = behavior.scores, behavior.exploration
        current, parts = origins[starts], [np.empty(0, STEP)]
        length, states = self._settings.episode_length, orders.origins[starts]
        for lanes, move in walk(world, *driver, states, length, self._rng):
            parts.append(steps := np.empty(len(lanes), STEP))
            steps["state"], steps["action"] = current[lanes], move.actions
            steps["next"] = current[lanes] = numbering.add(move.successors)
            steps["reward"] = self._payoffs(steps["state"], steps["next"], move.gains)
            steps["start"] = starts[lanes]
        return np.concatenate(parts)

    def network(self, info: PolicyInfo) -> Network:
        return self._learner.network(info)

    def snapshot(self) -> dict[str, Any]:
        parts = {"learner": self._learner.snapshot(), "buffer": self._buffer.snapshot()}
        if self._sampler:
            return parts
        return {**parts, "met": self._ground.numbering.states(slice(ENDS, None))}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._learner.restore(snapshot["learner"])
        self._buffer.restore(snapshot["buffer"])
        if "met" in snapshot:
            self._ground.numbering.add(snapshot["met"])
