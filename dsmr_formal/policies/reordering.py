"""A stored policy with its inputs and outputs in another order."""

from dataclasses import replace

import numpy as np

from dsmr_formal.errors import InputError
from dsmr_formal.policies.network import Network
from dsmr_formal.policies.policy import Policy
from dsmr_formal.policies.table import TablePolicy


def reordered(policy: Policy, inputs: list[int], outputs: list[int]) -> Policy:
    """New input i is the old `inputs[i]`, and new output i the old `outputs[i]`."""
    if inputs == sorted(inputs) and outputs == sorted(outputs):
        return policy
    if isinstance(policy, TablePolicy):
        actions = np.argsort(outputs)[policy.actions]
        return TablePolicy(policy.states[:, inputs], actions, policy.info)
    if not isinstance(policy, Network) or policy.normalization:
        raise InputError(f"The policy {policy.info.source} expects another order of variables.")
    weights = [policy.weights[0][:, inputs], *policy.weights[1:]]
    weights[-1] = weights[-1][outputs]
    biases = (*policy.biases[:-1], policy.biases[-1][outputs])
    return replace(policy, weights=tuple(weights), biases=biases)
