"""How observations reach a policy, and how its outputs become actions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, flatdim

from dsmr_formal.arrays import Array
from dsmr_formal.errors import InputError
from dsmr_formal.policies.baselines import PredictPolicy
from dsmr_formal.policies.policy import Policy, action_scores, finite_outputs, greedy

MOST_INPUTS = 4096


@dataclass(frozen=True, eq=False)
class Spaces:
    observation: Box | Discrete[Any]
    action: Box | Discrete[Any]

    @classmethod
    def of(cls, env: Any, name: str) -> "Spaces":
        for what, space in ("observation", env.observation_space), ("action", env.action_space):
            if not isinstance(space, Box | Discrete):
                raise InputError(
                    f"{name} has a {type(space).__name__} {what} space, and a task needs Box or "
                    "Discrete. Register the environment with a wrapper that flattens it."
                )
            if flatdim(space) > MOST_INPUTS:
                raise InputError(f"{name} has more than the limit of {MOST_INPUTS} {what} values.")
        return cls(env.observation_space, env.action_space)

    @cached_property
    def inputs(self) -> int:
        return flatdim(self.observation)

    @cached_property
    def outputs(self) -> int:
        return flatdim(self.action)

    @property
    def discrete(self) -> bool:
        return isinstance(self.action, Discrete)

    def encode(self, observations: Array) -> Array:
        """(n, ...) observations as (n, inputs): flattened, or one-hot where they are discrete."""
        if isinstance(self.observation, Discrete):
            states = self.observation.start + np.arange(self.observation.n)
            return np.asarray(observations[:, None] == states, np.float32)
        return observations.reshape(len(observations), -1)

    def decide(self, policy: Policy, observations: Array) -> tuple[Array, Array]:
        """The policy's (n, outputs) outputs, and the (n, ...) actions that they mean."""
        picks_itself = isinstance(policy, PredictPolicy)
        inputs = observations if picks_itself else self.encode(observations)
        mode, space = policy.info.action_mode, self.action
        if mode is not None and (mode == "argmax") != self.discrete:
            kind = "continuous" if self.discrete else "discrete"
            raise InputError(
                f"The policy {policy.info.source} has {kind} actions, but this task's are {space}."
            )
        if isinstance(space, Discrete):
            scores = action_scores(policy, inputs, self.outputs)
            return scores, greedy(scores) + space.start
        outputs = finite_outputs(policy, inputs).reshape(len(inputs), -1)
        if outputs.shape[1] != self.outputs:
            raise InputError(
                f"The policy {policy.info.source} has {outputs.shape[1]} outputs, but this task's "
                f"action has {self.outputs}. Use a policy that was trained for it."
            )
        actions = outputs.reshape(-1, *space.shape)
        if mode == "tanh":
            actions = space.low + 0.5 * (np.tanh(actions) + 1.0) * (space.high - space.low)
        return outputs, np.minimum(np.maximum(actions, space.low), space.high).astype(space.dtype)
