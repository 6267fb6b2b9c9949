"""Runs episodes side by side, so that the policy is asked once a step for all of them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import compress
from operator import attrgetter
from typing import Any

import numpy as np

from dsmr_formal.arrays import Array, Floats
from dsmr_formal.control.environments import begin, follow, require_number
from dsmr_formal.control.formulas import Reference, Samples
from dsmr_formal.control.steppers import stepper
from dsmr_formal.control.task import Start, Task
from dsmr_formal.errors import InputError
from dsmr_formal.policies.policy import Policy


@dataclass(frozen=True, eq=False)
class Episode:
    """An episode of n steps.

    It has (n + 1, ...) `observations`, the policy's (n, outputs) `outputs`, (n, ...) `actions`,
    (n,) `rewards`, (n + 1,) `samples` of all that the specification reads, and (rules,)
    `robustness`.
    """

    start: Start
    observations: Array
    outputs: Array
    actions: Array
    rewards: Floats
    samples: Samples
    robustness: Floats

    @property
    def steps(self) -> int:
        return len(self.rewards)

    @property
    def total_reward(self) -> float:
        return float(self.rewards.sum())

    @property
    def violated(self) -> bool:
        return bool(self.robustness.min() < 0)


def roll_out(task: Task, policy: Policy, starts: Sequence[Start]) -> list[Episode]:
    """Run every episode to its end: termination, truncation or the task's step limit."""
    with blaming_the_task(task):
        envs, first = zip(*(begin(task, start) for start in starts), strict=True)
    try:
        log = _step_all(task, policy, starts, envs, first)
    finally:
        for env in envs:
            env.close()
    return [_episode(task, start, log, lane) for lane, start in enumerate(starts)]


@contextmanager
def blaming_the_task(task: Task) -> Iterator[None]:
    """What the user's environment or functions raise is bad input, not our failure."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise _failure(task, error) from error


class _Log:
    """Columns of (steps, lanes, ...) values. A lane's rows past its end hold nothing."""

    def __init__(self, task: Task, lanes: int) -> None:
        self.shape = (task.max_steps + 1, lanes)
        self.lengths = np.full(lanes, task.max_steps)
        self.columns: dict[object, Array] = {}

    def put(self, name: object, step: int, lanes: Any, values: Array) -> None:
        if name not in self.columns:
            self.columns[name] = np.empty(self.shape + values.shape[1:], values.dtype)
        self.columns[name][step, lanes] = values


def _step_all(
    task: Task, policy: Policy, starts: Sequence[Start], envs: Sequence[Any], first: Sequence[Any]
) -> _Log:
    spaces = task.spaces
    references = task.specification.references
    readers = {x: _reader(task, x) for x in references if x.path[0] in ("env", "function")}
    from_info = [x for x in references if x.path[0] == "info"]
    log = _Log(task, len(envs))
    running = np.arange(len(envs))
    lanes: Any = slice(None)
    together = stepper(task, envs)
    cores = [env.unwrapped for env in envs]

    def observe(step: int, raw: Sequence[Any]) -> Array:
        observations = np.array(raw, spaces.observation.dtype)
        log.put("observation", step, lanes, observations)
        for reference, read in readers.items():
            log.put(reference, step, lanes, np.fromiter(map(read, cores), float, len(cores)))
        if (broken := observations != observations).any():
            raise _nan("The observation", step, starts[running[np.argwhere(broken)[0, 0]]], task)
        return observations

    with blaming_the_task(task):
        observations = observe(0, first)
    for step in range(task.max_steps):
        outputs, actions = spaces.decide(policy, observations)
        log.put("output", step, lanes, outputs)
        log.put("action", step, lanes, actions)
        try:
            raw, rewards, terminated, truncated, infos = together.step(actions, running)
            observations = observe(step + 1, raw)
            log.put("reward", step, lanes, np.array(rewards, float).reshape(len(raw)))
            for x in from_info:
                values = [require_number(info, x.path[1:], "info") for info in infos]
                log.put(x, step, lanes, np.array(values, float))
        except InputError:
            raise
        except Exception as error:
            raise _failure(task, error) from error
        if any(terminated) or any(truncated):
            goes_on = ~np.logical_or(terminated, truncated)
            log.lengths[running[~goes_on]] = step + 1
            lanes = running = running[goes_on]
            if not len(running):
                break
            observations = observations[goes_on]
            cores = list(compress(cores, goes_on))
    return log


def _reader(task: Task, reference: Reference) -> Callable[[Any], float]:
    kind, *path = reference.path
    if kind == "function":
        return task.functions[str(path[0])]
    if len(path) == 1 and isinstance(path[0], str):
        return attrgetter(path[0])
    return partial(follow, path=tuple(path))


def _episode(task: Task, start: Start, log: _Log, lane: int) -> Episode:
    steps = int(log.lengths[lane])
    columns = log.columns
    observations = columns["observation"][: steps + 1, lane].copy()
    rewards = columns["reward"][:steps, lane].copy()
    total = rewards.sum()
    if not np.isfinite(total):
        raise _nan("The reward", int(np.isfinite(rewards).argmin()), start, task)

    def sample(reference: Reference) -> Array:
        kind, *rest = reference.path
        index = int(rest[0]) if rest and kind in ("observation", "action") else 0
        if kind == "observation":
            return observations.reshape(steps + 1, -1)[:, index].astype(float)
        if kind in ("env", "function"):
            return columns[reference][: steps + 1, lane].copy()
        if kind == "step":
            return np.arange(steps + 1.0)
        if kind == "return":
            return np.full(steps + 1, total)
        if kind == "parameter":
            if start.parameters is None:
                raise InputError(
                    f"The specification reads the parameter {rest[0]}, which has no value on a "
                    "default reset. Read it from the environment, as in env.length."
                )
            return np.full(steps + 1, task.named(start)[str(rest[0])])
        # These belong to a step, not a state. The last state repeats the last step's value.
        values = columns[reference if kind == "info" else kind][:steps, lane]
        values = values.reshape(steps, -1)[:, index].astype(float)
        return np.append(values, values[-1])

    samples = {reference: sample(reference) for reference in task.specification.references}
    for reference, values in samples.items():
        if reference.path[0] in ("env", "function", "info") and np.isnan(values).any():
            raise _nan(f"The signal {reference}", int(np.isnan(values).argmax()), start, task)
    robustness = task.specification.robustness(samples, steps + 1)
    outputs, actions = (columns[name][:steps, lane].copy() for name in ("output", "action"))
    return Episode(start, observations, outputs, actions, rewards, samples, robustness)


def _nan(what: str, step: int, start: Start, task: Task) -> InputError:
    given = "".join(f", {name} = {value:g}" for name, value in task.named(start).items())
    return InputError(
        f"{what} is not a finite number (NaN) at step {step} of the episode with seed "
        f"{start.seed}{given}. No verdict can rest on it. Check the parameters' bounds."
    )


def _failure(task: Task, error: Exception) -> InputError:
    return InputError(
        f"The environment or a function of the task {task.name} failed: "
        f"{type(error).__name__}: {error}"
    )
