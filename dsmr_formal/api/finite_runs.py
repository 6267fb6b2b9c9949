"""Training, refinement and repair in a finite world, as jobs for the run driver."""

from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dsmr_formal.api.calls import Call
from dsmr_formal.arrays import Floats
from dsmr_formal.checking.finite.causes import explanation_of
from dsmr_formal.checking.finite.check import Check, check
from dsmr_formal.checking.finite.summaries import check_record, policy_record
from dsmr_formal.errors import InputError
from dsmr_formal.files import RESULT_FILE
from dsmr_formal.learning.finite.conditioning import first_network, require_trainable
from dsmr_formal.learning.finite.dsmr import Refinement
from dsmr_formal.learning.finite.gate import is_better
from dsmr_formal.learning.finite.ground import Ground
from dsmr_formal.learning.finite.open_repair import OpenRepair
from dsmr_formal.learning.finite.repair import BATCHES, Repair
from dsmr_formal.learning.finite.settings import DsmrSettings
from dsmr_formal.learning.finite.training_world import TrainingWorld
from dsmr_formal.learning.runs import History, Process, stored_settings
from dsmr_formal.markov.model import TooManyStatesError
from dsmr_formal.policies.network import Network, fingerprint
from dsmr_formal.policies.policy import Policy, PolicyInfo
from dsmr_formal.reports.result import Row
from dsmr_formal.reports.run import RunResult
from dsmr_formal.statistics.bounds import Precision, hoeffding_radius
from dsmr_formal.world import World

MOST_FINAL_RUNS, OPTIMUM_SECONDS = 200_000, 2
"""For the final check of a world that is not built."""


class FiniteJob:
    view = RunResult

    def __init__(self, call: Call[Any]) -> None:
        options, place = call.options, Path(call.options["out"] or "").expanduser()
        unfinished = options["out"] is not None and not (place / RESULT_FILE).exists()
        begun = stored_settings(place) if unfinished else {}
        world, self._ground = _ground(
            call.world, options.get("episode_length"), begun, options["overwrite"]
        )
        self.call = replace(call, subject=world)
        self._built = isinstance(self._ground, TrainingWorld)
        world = self._ground.world
        self._given = call.loaded and replace(call, subject=world).policy()
        self._thesis = options.get("preset") == "thesis"
        if call.name == "repair":
            batches = BATCHES if options["batches"] is None else options["batches"]
            self.settled = {"batches": batches}
            self._settings = DsmrSettings.of(
                world, self._built, True, {"preset": "default", **self.settled}
            )
        else:
            self._settings = DsmrSettings.of(world, self._built, call.name == "refine", options)
            self.settled = {k: x for k, x in asdict(self._settings).items() if k != "rounds"}
        if self._given:
            self._network = self._given.as_network()
        else:
            rng, info = np.random.default_rng([options["seed"], 1]), PolicyInfo(world.name)
            actions = len(world.action_names)
            self._network = first_network(
                self._ground.features, actions, info, rng, not self._thesis
            )
        require_trainable(self._network)

    def identity(self, settings: Row) -> Row:
        world, options = self.call.world, self.call.options
        chosen = {key: options.get(key) for key in ("strategy", "until", "seconds", "seed")}
        where = {"horizon": world.objective.horizon, "starts": settings.get("starts")}
        first = {"job": self.call.name, "input": fingerprint(self._network)}
        unbuilt = {} if self._built else {"built": False}
        return world.identity() | where | chosen | self.settled | first | unbuilt

    def begin(self, info: PolicyInfo, device: torch.device, stack: ExitStack) -> Process:
        info = replace(info, archive=self._network.info.archive)
        options, ground, fresh = self.call.options, self._ground, self._given is None
        start, seed = (self._network, info), options["seed"]
        self._refinement = None
        if self.call.name == "repair" and isinstance(ground, TrainingWorld):
            return Repair(ground, *start, self._settings.batches, seed, device)
        if self.call.name == "repair":
            return OpenRepair(ground, *start, self._settings, fresh, seed, device)
        self._refinement = Refinement(
            ground,
            *start,
            self._settings,
            strategy=options["strategy"] or ground.first_strategy,
            until=options["until"],
            fresh=fresh,
            seed=seed,
            device=device,
        )
        return self._refinement

    def confirmed(self, best: Network) -> Network:
        """The runs that picked it were cut short, and those of a check go on."""
        if self._built or not self._given or fingerprint(best) == fingerprint(self._network):
            return best
        if is_better(self._check(best, reported=False), self._before):
            return best
        return replace(self._network, info=best.info)

    @cached_property
    def _before(self) -> Check:
        return self._check(self._network, reported=False)

    def measure(self, best: Policy, history: History, heading: Row) -> RunResult:
        checked = self._check(best)
        record: Row = heading | {"job": self.call.name} | check_record(checked)
        record |= {
            "stop_reason": history.stop_reason,
            "input": self._given and policy_record(self._given),
        }
        if isinstance(self._ground, TrainingWorld):
            change, before = self._ground.change(self._given and self._network, best)
        else:
            change, before = self._checked_change(checked, best)
        record["summary"] |= change
        for index, start in enumerate(record["starts"]):
            start["before"] = None if before is None else before[index]
        if process := self._refinement:
            record["frames"] = [{"batch": b, "values": v} for b, v in process.frames.items()]
            record["replayed"] = process.replayed
        return RunResult.of(record, explain=partial(explanation_of, checked))

    def _check(self, policy: Policy, reported: bool = True) -> Check:
        precision = Precision.of(0.01, 0.99 if self._thesis else 0.95)
        world, seed = self.call.world, self.call.options["seed"]
        policy = world.adopt(policy, transfer=True)
        if self._built:
            return check(world, policy, precision, seed=seed)
        runs = max(4, MOST_FINAL_RUNS // len(world.start_states))
        epsilon = max(precision.epsilon, hoeffding_radius(runs, precision.delta))
        precision = replace(precision, epsilon=epsilon)
        seed += not reported
        try:
            return check(
                world, policy, precision, optimal=reported, seed=seed, seconds=OPTIMUM_SECONDS
            )
        except TooManyStatesError:
            raise InputError(
                "A total reward cannot be estimated, and the policy reaches too many states for "
                "its exact value. Raise `max_states`, with which a stored run ends without "
                "learning again. Or bound the steps."
            ) from None

    def _checked_change(self, after: Check, best: Policy) -> tuple[Row, Floats | None]:
        """As `TrainingWorld.change`, by checks. The runs `after` have had no part in any choice."""
        change = {"before": None, "after": after.achieved.mean(), "estimated": not after.exact}
        if not self._given:
            return change, None
        improved = fingerprint(best.as_network()) != fingerprint(self._network)
        before = self._before if improved else after
        exact = bool(before.exact and after.exact)
        loss = after.world.objective.gap(before.achieved, after.achieved).max(initial=0)
        change |= {"before": before.achieved.mean(), "improved": improved, "estimated": not exact}
        return change | {"worst_loss": loss if exact else None}, before.achieved


def _ground(
    subject: World, length: int | None, begun: Row, overwrite: bool
) -> tuple[World, Ground]:
    """The world as the run reports on it, and as it learns in it. `begun` is an unfinished run."""
    hashes = {key: x for key, x in subject.identity().items() if key.endswith("_hash")}
    resumes = hashes and not overwrite and hashes.items() <= begun.items()
    if begun.get("built", True) if resumes else subject.worth_building:
        with suppress(TooManyStatesError):
            world = subject.whole().for_learning(length, begun, built=True)
            if (training := TrainingWorld(world.for_training())).mdp:
                return world, training
    world = subject.for_learning(length, begun, built=False)
    return world, Ground(world.for_training())
