"""Tries a task out once, so that a mistake in it is an error and not a wrong number."""

import copy
import math
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from dsmr_formal.control.environments import begin, follow, make, require_number
from dsmr_formal.control.rollouts import blaming_the_task
from dsmr_formal.control.task import Parameter, Start, Task
from dsmr_formal.errors import InputError

PROBE_EPISODES = 3
PROBE_STEPS = 200


def probe(task: Task) -> tuple[str, ...]:
    """Refuse names that lead nowhere. Returns a note on each parameter that shows no effect."""
    with blaming_the_task(task):
        env = make(task.environment)
        env.reset(seed=0)
        for parameter in task.parameters:
            if parameter.attribute:
                _require_attribute(env.unwrapped, parameter.name, parameter.attribute.path)
        env.close()
        _require_signals(task)
        return tuple(
            f"The parameter {parameter.name} changed nothing in {PROBE_EPISODES} trial episodes "
            "with random actions. Check that the environment reads it as it runs."
            for parameter in task.parameters
            if parameter.low < parameter.high and not _has_effect(task, parameter)
        )


def _require_attribute(core: Any, name: str, path: tuple[str | int, ...]) -> None:
    try:
        value = require_number(core, path, "env")
    except InputError as error:
        raise InputError(f"The parameter {name} cannot be set. {error}") from None
    if isinstance(value, Integral) and isinstance(follow(core, path[:-1]), np.ndarray):
        raise InputError(
            f"The parameter {name} sets an array of whole numbers, which would cut off its "
            "fraction. Apply it in a setup function."
        )


def _require_signals(task: Task) -> None:
    (start,) = task.starts(0, (), [0])
    env, observation = begin(task, start)
    spaces = {"observation": task.spaces.observation, "action": task.spaces.action}
    if np.shape(observation) != spaces["observation"].shape:
        raise InputError(
            f"The first observation has the shape {np.shape(observation)}, not "
            f"{spaces['observation'].shape}. A setup function returns the observation, or None."
        )
    for reference in task.specification.references:
        kind, rest = str(reference.path[0]), reference.path[1:]
        if kind == "env":
            require_number(env.unwrapped, rest, "env")
        elif kind in spaces:
            size = math.prod(spaces[kind].shape or ())
            if int(rest[0]) >= size if rest else size > 1:
                raise InputError(f"There is no {reference}: use {kind}[0] to {kind}[{size - 1}].")
    env.close()


def _has_effect(task: Task, parameter: Parameter) -> bool:
    index = task.parameters.index(parameter)
    for seed, values in task.starts(0, (), range(PROBE_EPISODES)):
        assert values is not None
        # Not the two bounds: for an angle, those are the same.
        other = parameter.low + (parameter.high - parameter.low) / 3
        runs = [
            _random_run(task, Start(seed, (*values[:index], value, *values[index + 1 :])))
            for value in (other, parameter.high)
        ]
        if any(one != two for one, two in zip(*runs, strict=False)):
            return True
    return False


def _random_run(task: Task, start: Start) -> Iterator[object]:
    actions = copy.deepcopy(task.spaces.action)
    actions.seed(start.seed)
    env, observation = begin(task, start)
    try:
        yield np.asarray(observation).tobytes()
        for _ in range(min(PROBE_STEPS, task.max_steps)):
            observation, reward, terminated, truncated, _ = env.step(actions.sample())
            yield np.asarray(observation).tobytes(), float(reward), bool(terminated)
            if terminated or truncated:
                return
    finally:
        env.close()
