"""Takes one step in each environment that is still running."""

from collections.abc import Sequence
from operator import call
from typing import Any, Protocol

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleEnv, CartPoleVectorEnv

from dsmr_formal.arrays import Array, Ints
from dsmr_formal.control.task import Task

FEWEST_IN_A_VECTOR = 8
CARTPOLE_CONSTANTS = (
    *("gravity", "masscart", "masspole", "total_mass", "length", "polemass_length"),
    *("force_mag", "tau", "x_threshold", "theta_threshold_radians"),
)


class Stepper(Protocol):
    def step(self, actions: Array, running: Ints) -> Sequence[Any]:
        """Observations, rewards, terminations, truncations and infos of the `running` lanes."""
        ...


def stepper(task: Task, envs: Sequence[Any]) -> Stepper:
    """Gymnasium's vector CartPole where nothing could tell it from the single ones."""
    constants = {("env", name) for name in CARTPOLE_CONSTANTS}
    read = {x.path for x in task.specification.references if x.path[0] in ("env", "function")}
    plain = type(envs[0]) is CartPoleEnv and not task.environment.kwargs and not task.setup
    if plain and read <= constants and len(envs) >= FEWEST_IN_A_VECTOR:
        return _CartPoles(envs, task.max_steps)
    return _OneByOne(envs, task.spaces.discrete)


class _OneByOne:
    def __init__(self, envs: Sequence[Any], discrete: bool) -> None:
        self._all = self._steps = [env.step for env in envs]
        self._discrete = discrete

    def step(self, actions: Array, running: Ints) -> Sequence[Any]:
        if len(running) < len(self._steps):
            self._steps = [self._all[lane] for lane in running]
        results = map(call, self._steps, actions.tolist() if self._discrete else actions)
        return tuple(zip(*results, strict=True))


class _CartPoles:
    """The same arithmetic on arrays. Lanes that have ended run on, unread."""

    def __init__(self, envs: Sequence[Any], max_steps: int) -> None:
        self._vector = CartPoleVectorEnv(len(envs), max_steps)
        for name in "state", *CARTPOLE_CONSTANTS:
            setattr(self._vector, name, np.array([getattr(env, name) for env in envs]).T)
        self._actions = np.zeros(len(envs), np.int64)

    def step(self, actions: Array, running: Ints) -> Sequence[Any]:
        self._actions[running] = actions
        *columns, info = self._vector.step(self._actions)
        return (*(column[running] for column in columns), [info] * len(running))
