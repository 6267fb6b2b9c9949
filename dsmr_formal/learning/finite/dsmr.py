"""Deep Statistical Model Refinement: analyse, steer, train a batch, and keep the best."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from dsmr_formal.arrays import Floats
from dsmr_formal.checking.finite.check import can_estimate, estimate, quantity
from dsmr_formal.errors import InputError, require_between, require_choice
from dsmr_formal.learning.finite.actor_critic import ActorCritic
from dsmr_formal.learning.finite.archive import Archive
from dsmr_formal.learning.finite.dqn import Dqn
from dsmr_formal.learning.finite.ground import Ground
from dsmr_formal.learning.finite.judge import Judge, Measured
from dsmr_formal.learning.finite.on_policy import OnPolicy
from dsmr_formal.learning.finite.replaying import Replaying
from dsmr_formal.learning.finite.settings import DsmrSettings
from dsmr_formal.learning.finite.strategies import STRATEGIES, Analysis
from dsmr_formal.learning.finite.training import Orders, Trainer
from dsmr_formal.learning.finite.training_world import TrainingWorld
from dsmr_formal.learning.runs import Row
from dsmr_formal.policies.network import Network
from dsmr_formal.policies.policy import PolicyInfo
from dsmr_formal.statistics.bounds import Precision

ANALYSIS = Precision(epsilon=0.05, delta=0.05)
MOST_FRAMES = 12


class Refinement:
    """`frames` has the analysis after some of the batches, and `replayed` counts for each start
    the replayed steps that were taken in its cell.
    """

    def __init__(
        self,
        ground: Ground,
        network: Network,
        info: PolicyInfo,
        settings: DsmrSettings,
        *,
        strategy: str,
        until: float | None,
        fresh: bool,
        seed: int,
        device: torch.device,
    ) -> None:
        require_choice("strategy", strategy, STRATEGIES)
        self._ground, self._info, self._settings, self._until = ground, info, settings, until
        self._objective, self._strategy = ground.world.objective, STRATEGIES[strategy]
        if until is not None:
            require_between("until", until, 0, 1)
            if self._objective.kind == "reward":
                raise InputError("`until` takes a probability, and this property is a reward.")
        if not ground.has_places and (strategy == "position" or settings.loop_guard != "none"):
            raise InputError("`strategy='position'` and `loop_guard` need a map's positions.")
        if not isinstance(ground, TrainingWorld):
            _require_no_whole(ground, settings, strategy)
        self._rng = np.random.default_rng(seed)
        self._trainer = _trainer(ground, network, settings, fresh, self._rng, device)
        self._archive = Archive(ground.world, settings.episode_length)
        self.last = replace(network, info=info)
        self._judge = Judge(ground, self.last, not fresh, settings.episode_length, self._rng)
        self._analysed = self._analyse(self._judge.first)
        self.frames = {0: self._judge.shown(self._analysed)}
        self.replayed = np.zeros(len(self._analysed))
        self._done = 0

    @property
    def best(self) -> Network:
        return self._judge.best

    def stop_reason(self) -> str | None:
        until = self._until if self._judge.exact else None
        if until is not None and (self._shortfall(self._judge.values) <= 1 - until).all():
            return f"every start has reached {until:g}"
        return "the batches are done" if self._done >= self._settings.batches else None

    def advance(self, time_used: float) -> Row:
        analysis = Analysis(self._shortfall(self._analysed), self._gap)
        chances, priorities = self._strategy.steer(analysis)
        origins = self._ground.world.start_states
        if self._strategy.restarts:
            origins, chances = self._archive.steer(self.last, chances, self._rng)
        batch = self._trainer.batch(Orders(origins, chances, priorities, self._done, time_used))
        self.replayed += batch.replayed
        self._done += 1
        self.last = self._trainer.network(self._info)
        self._analysed = self._analyse(self._judge.offer(self.last))
        stride = 2 ** max(0, math.ceil(math.log2(self._done / MOST_FRAMES)))
        self.frames = {done: v for done, v in self.frames.items() if done % stride == 0}
        self.frames[self._done] = self._judge.shown(self._analysed)
        return self._judge.row(self._analysed) | {
            "steps": batch.steps,
            "episode_goal_rate": batch.goals / (batch.episodes or math.nan),
            "episode_reward": batch.earned / (batch.episodes or math.nan),
        }

    def _analyse(self, measured: Measured) -> Floats:
        """Each start's value by the chosen analysis. Only steering rests on it."""
        objective, chain = self._objective, measured.chain
        if chain is None or self._settings.analysis == "exact" or not can_estimate(objective):
            return measured.values
        _, estimates = estimate(chain, objective, ANALYSIS, int(self._rng.integers(2**62)))
        return np.nan_to_num(estimates[quantity(objective)].each()["estimate"])

    def _shortfall(self, values: Floats) -> Floats:
        if self._objective.kind == "probability":
            return 1 - values if self._objective.maximize else values
        best = values.max() if self._objective.maximize else values.min()
        return _scaled(self._objective.gap(np.array(best), values))

    def _gap(self) -> Floats:
        if len(self._analysed) == 1:
            return np.ones(1)
        world = self._ground.world
        return _scaled(self._objective.gap(world.optimum.values[world.mdp.starts], self._analysed))

    def snapshot(self) -> dict[str, Any]:
        return self._trainer.snapshot() | {
            "archive": self._archive.snapshot(),
            "rng": self._rng.bit_generator.state,
            "best": self.best.tensors(),
            "arrays": [self._analysed, self._judge.values, self.replayed],
            "exact": self._judge.exact,
            "frames": self.frames,
            "done": self._done,
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._trainer.restore(snapshot)
        self._archive.restore(snapshot.get("archive") or self._archive.snapshot())
        self._rng.bit_generator.state = snapshot["rng"]
        self._judge.best = Network.from_tensors(snapshot["best"], self.best.activation, self._info)
        self.last = self._trainer.network(self._info)
        self._analysed, self._judge.values, self.replayed = snapshot["arrays"]
        self._judge.exact = snapshot.get("exact", True)
        self.frames, self._done = snapshot["frames"], snapshot["done"]


def _trainer(
    ground: Ground,
    network: Network,
    settings: DsmrSettings,
    fresh: bool,
    rng: np.random.Generator,
    device: torch.device,
) -> Trainer:
    if settings.preset == "thesis":
        return Replaying(ground, Dqn(ground, network, settings, fresh, rng), settings, rng)
    if isinstance(ground, TrainingWorld):
        return Replaying(ground, ActorCritic(ground, network, settings, rng, device), settings, rng)
    return OnPolicy(ground, network, settings, fresh, rng)


def _require_no_whole(ground: Ground, settings: DsmrSettings, strategy: str) -> None:
    needs = {
        "`strategy='gap'`": strategy == "gap" and len(ground.world.start_states) > 1,
        "`strategy='td'` without `preset='thesis'`": strategy == "td"
        and settings.preset != "thesis",
        "`loop_guard`": settings.loop_guard != "none",
    }
    for option in (option for option, used in needs.items() if used):
        raise InputError(
            f"{option} needs the whole of {ground.world.name}, which is too large to build. Leave "
            "it out, or raise `max_states`."
        )


def _scaled(gaps: Floats) -> Floats:
    """Into 0..1, with infinity as 1."""
    largest = gaps[np.isfinite(gaps)].max(initial=0)
    return (gaps / (largest or 1)).clip(0, 1)
