"""Training and refinement on a task, as jobs for the run driver."""

from contextlib import ExitStack
from dataclasses import fields, replace
from typing import Any

import torch

from dsmr_formal.api.calls import Call
from dsmr_formal.errors import require_choice, require_count
from dsmr_formal.learning.runs import History, Process
from dsmr_formal.learning.tasks import evaluation, scratch
from dsmr_formal.learning.tasks.guided import Guided
from dsmr_formal.learning.tasks.settings import PpoSettings
from dsmr_formal.policies.network import Network, fingerprint
from dsmr_formal.policies.policy import CONTINUOUS_MODES, Policy, PolicyInfo
from dsmr_formal.reports.result import Row
from dsmr_formal.reports.tasks import TaskRun
from dsmr_formal.tasks.simulator import open_simulator
from dsmr_formal.tasks.task import Task

BATCHES = 10
GUIDED = "counterexample"
STRATEGIES = (GUIDED, *scratch.BASELINES)


class TaskJob:
    view = TaskRun

    def __init__(self, call: Call[Any], task: Task) -> None:
        self.call, self._task, options = call, task, call.options
        self._given, self._strategy = call.loaded and call.policy(), options.get("strategy")
        self.settled: Row = {}
        task.require_rules(call.name)
        if self._strategy is None:
            require_count("steps", options["steps"], BATCHES)
            self._settings = PpoSettings(
                options["seed"], BATCHES, options["steps"] // BATCHES, options["runs"]
            )
            return
        require_choice("strategy", self._strategy, STRATEGIES)
        self.settled["batches"] = BATCHES if options["batches"] is None else options["batches"]
        self._settings = PpoSettings(
            **{f.name: options[f.name] for f in fields(PpoSettings)} | self.settled
        )
        if self._given and self._strategy == GUIDED:
            self._given = self._given.as_network()

    def identity(self, settings: Row) -> Row:
        identity = {"action_mode": None, "normalization": None} | settings
        identity |= {"task_fingerprint": self._task.fingerprint, "task_code": self._task.code}
        if isinstance(self._given, Network):
            identity["policy_fingerprint"] = fingerprint(self._given)
        return identity

    def begin(self, info: PolicyInfo, device: torch.device, stack: ExitStack) -> Process:
        task, given, options = self._task, self._given, self.call.options
        simulator = open_simulator(task, options["workers"], options["scheduler"])
        self._simulator = stack.enter_context(simulator)
        info = replace(info, masks="required" if task.masks else None, spaces=task.space_notes())
        if any(kind == "numbers" for kind, _ in task.spaces.groups):
            info = replace(info, action_mode="direct")
        if not (isinstance(given, Network) and self._strategy == GUIDED):
            recipe = scratch.BASELINES[self._strategy] if self._strategy else scratch.PLAIN
            return scratch.FromScratch(self._simulator, given, self._settings, device, recipe, info)
        info = replace(
            info, **{key: getattr(given.info, key) for key in ("clip", "environment", "archive")}
        )
        if given.info.action_mode in CONTINUOUS_MODES:
            info = replace(info, action_mode=given.info.action_mode)
        if given.info.masks == "ignored":
            info = replace(info, masks="ignored")
        self._simulator.outcomes(given, task.starts(0, (), [0]))  # A misfit is refused by its name.
        return Guided(self._simulator, replace(given, info=info), self._settings, device)

    def confirmed(self, best: Network) -> Network:
        """Each update has passed its gate."""
        return best

    def measure(self, best: Policy, history: History, heading: Row) -> TaskRun:
        simulator, given, settings = self._simulator, self._given, self._settings
        before = evaluation.evaluate(simulator, given, settings) if given else None
        after = evaluation.evaluate(simulator, best, settings)
        summary = {
            "before": before and evaluation.unmet_share(before, settings),
            "after": evaluation.unmet_share(after, settings),
            "distance": given and evaluation.distances(simulator, given, best, settings),
            "steps": sum(row["steps"] for row in history.rows),
            "stop_reason": history.stop_reason,
        }
        measured = {"summary": summary, "before": before, "after": after}
        return TaskRun.of(heading | {"confidence": settings.confidence} | measured)
