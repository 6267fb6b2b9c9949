"""What every policy offers, and how its outputs become a discrete action."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np

from dsmr_formal.arrays import Array, Bools, Ints
from dsmr_formal.errors import InputError

ActionMode = Literal["argmax", "direct", "tanh"]
BATCH = 4096


@dataclass(frozen=True)
class PolicyInfo:
    """Where a policy comes from.

    `action_mode` is `argmax` over the outputs, `direct` (the outputs, clipped to the action
    space) or `tanh` (squashed, then stretched over it); None leaves it to the action space.
    `trained_on` is the subject's own description, and `command` made the policy.
    `options` were needed to read `source`.
    """

    source: str
    action_mode: ActionMode | None = None
    trained_on: Mapping[str, Any] = field(default_factory=dict)
    command: str = ""
    options: Mapping[str, str | None] = field(default_factory=dict)


@runtime_checkable
class Policy(Protocol):
    @property
    def info(self) -> PolicyInfo: ...

    def outputs(self, observations: Array) -> Array:
        """(n, inputs) to (n, outputs). A policy that picks for itself gives (n,) actions."""
        ...


def finite_outputs(policy: Policy, observations: Array) -> Array:
    """The policy's outputs, one row for each observation. -inf passes: it rules an action out."""
    outputs = np.asarray(policy.outputs(observations))
    if outputs.dtype.kind not in "biuf" or outputs.shape[:1] != observations.shape[:1]:
        raise InputError(
            f"The policy {policy.info.source} must return one row of numbers for each of "
            f"{len(observations)} observations, but returned {outputs.dtype} of shape "
            f"{outputs.shape}."
        )
    if not (outputs < np.inf).all():
        row = np.argwhere(~(outputs < np.inf))[0, 0]
        raise InputError(
            f"The policy {policy.info.source} outputs NaN or infinity for the observation "
            f"{observations[row].tolist()}. Use a checkpoint from before its training diverged."
        )
    return outputs


def action_scores(policy: Policy, observations: Array, actions: int) -> Array:
    """(n, actions) scores. An action that the policy picks itself scores 1, the others 0."""
    outputs = finite_outputs(policy, observations)
    if outputs.shape[1:] == (actions,):
        return outputs
    if outputs.ndim == 1 and np.isin(outputs, np.arange(actions)).all():
        return np.asarray(outputs[:, None] == np.arange(actions), np.float32)
    raise InputError(
        f"The policy {policy.info.source} must give {actions} scores, or one action from 0 to "
        f"{actions - 1}, for each observation. It gave shape {outputs.shape[1:]}, beginning "
        f"with {outputs.flat[0]}. Is it a policy for this subject?"
    )


def greedy(scores: Array, enabled: Bools | None = None) -> Ints:
    """The enabled action with the highest score in each row, the lowest index on a tie."""
    if enabled is not None:
        scores = np.where(enabled, np.maximum(scores, np.finfo(np.float64).min), -np.inf)
    return np.asarray(scores.argmax(axis=1))
