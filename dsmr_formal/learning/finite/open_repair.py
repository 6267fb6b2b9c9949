"""Repair in a world that is too large to build."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from dsmr_formal.learning.finite.dsmr import Refinement
from dsmr_formal.learning.finite.ground import Ground
from dsmr_formal.learning.finite.judge import Judge
from dsmr_formal.learning.finite.repair import Repair
from dsmr_formal.learning.finite.settings import DsmrSettings
from dsmr_formal.learning.finite.stand_in import Fenced, stand_in
from dsmr_formal.learning.finite.training_world import TrainingWorld
from dsmr_formal.learning.runs import Row
from dsmr_formal.policies.network import Network
from dsmr_formal.policies.policy import PolicyInfo

PATIENCE = 5


class OpenRepair:
    """It repairs in a stand-in while that helps, and then learns on from episodes.

    Only a fenced part has the real optimum, so only there is the first stage known to be enough.
    Either way, policies are judged in the real world.
    """

    def __init__(
        self,
        ground: Ground,
        network: Network,
        info: PolicyInfo,
        settings: DsmrSettings,
        fresh: bool,
        seed: int,
        device: torch.device,
    ) -> None:
        self._info, self._batches = info, settings.batches
        self._rng, self.last = np.random.default_rng([seed, 2]), replace(network, info=info)
        small = stand_in(ground)
        self._small, self._is_enough = small and TrainingWorld(small), isinstance(small, Fenced)
        self._lessons = self._small and Repair(
            self._small, network, info, settings.batches, seed, device
        )
        self.last = self._blinded(self.last) if small and fresh else self.last
        self._judge = Judge(ground, self.last, not fresh, settings.episode_length, self._rng)
        self._refine: Callable[[], Refinement] = lambda: Refinement(
            ground,
            self._judge.best,
            info,
            replace(settings, batches=settings.batches - self._taught),
            strategy=ground.first_strategy,
            until=None,
            fresh=fresh and not self._taught,
            seed=seed,
            device=device,
        )
        self._learning: Refinement | None = None
        self._done = self._taught = self._gained = 0

    @property
    def best(self) -> Network:
        return (self._learning or self._judge).best

    def stop_reason(self) -> str | None:
        if self._is_enough and self._lessons and (reason := self._lessons.stop_reason()):
            return reason
        if self._learning and self._taught and self._done >= self._gained + PATIENCE:
            return f"{PATIENCE} batches of episodes have gained nothing"
        return "the batches are done" if self._done >= self._batches else None

    def advance(self, time_used: float) -> Row:
        self._done += 1
        if not self._learning and self._lessons and not self._lessons.stop_reason():
            self._lessons.advance(time_used)
            self._taught = self._gained = self._done
            self.last = self._blinded(self._lessons.best)
            return self._judge.row(self._judge.offer(self.last).values)
        self._learning = self._learning or self._refine()
        before, row = self.best, self._learning.advance(time_used)
        self.last = self._learning.last
        self._gained = self._gained if self.best is before else self._done
        return {key: row[key] for key in ("value", "best", "cut")}

    def _blinded(self, network: Network) -> Network:
        """To the inputs that never change in the stand-in, of which it has learnt nothing."""
        assert self._small
        fixed = np.ptp(self._small.features, axis=0) == 0
        weight = network.weights[0]
        bias = network.biases[0] + weight[:, fixed] @ self._small.features[0, fixed]
        weights, biases = (weight * ~fixed, *network.weights[1:]), (bias, *network.biases[1:])
        return replace(network, weights=weights, biases=biases)

    def snapshot(self) -> dict[str, Any]:
        return {
            "lessons": self._lessons and self._lessons.snapshot(),
            "learning": self._learning and self._learning.snapshot(),
            "networks": [self._judge.best.tensors(), self.last.tensors()],
            "values": self._judge.values,
            "rng": self._rng.bit_generator.state,
            "counts": [self._done, self._taught, self._gained],
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._judge.best, self.last = (
            Network.from_tensors(x, self.last.activation, self._info) for x in snapshot["networks"]
        )
        self._judge.values, self._rng.bit_generator.state = snapshot["values"], snapshot["rng"]
        self._done, self._taught, self._gained = snapshot["counts"]
        if self._lessons:
            self._lessons.restore(snapshot["lessons"])
        if snapshot["learning"]:
            self._learning = self._refine()
            self._learning.restore(snapshot["learning"])
