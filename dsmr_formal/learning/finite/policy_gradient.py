"""The arithmetic of PPO for a softmax over the enabled actions."""

import numpy as np

from dsmr_formal.arrays import Array, Bools, Floats
from dsmr_formal.compiled import kernel

TRACE_DECAY, CLIP = 0.9, 0.2


def softmax(outputs: Floats, enabled: Bools) -> tuple[Floats, Floats]:
    """Over the enabled actions, and its logarithm up to a constant in each row."""
    logarithms = _below_highest(outputs, enabled)
    shares = np.exp(logarithms) * enabled
    return shares / (shares @ np.ones((shares.shape[1], 1), np.float32)), logarithms


@kernel
def _below_highest(outputs: Array, enabled: Array) -> Array:
    """At most 30 below, which keeps the slopes clear of the slow denormal numbers."""
    below = np.zeros_like(outputs)
    for i in range(len(outputs)):
        highest = np.float32(-np.inf)
        for action in range(outputs.shape[1]):
            highest = max(highest, outputs[i, action]) if enabled[i, action] else highest
        for action in range(outputs.shape[1]):
            below[i, action] = min(0, max(-30, outputs[i, action] - highest))
    return below


@kernel
def draw(shares: Array, coins: Array) -> tuple[Array, Array]:
    """An action for each row, and its share."""
    actions, chances = np.zeros(len(shares), np.int64), np.ones(len(shares), np.float32)
    for i, coin in enumerate(coins):
        for action in range(shares.shape[1]):
            if coin >= 0 and shares[i, action] > 0:
                actions[i], chances[i] = action, shares[i, action]
            coin -= shares[i, action]
    return actions, chances


@kernel
def advantages(
    values: Array,
    rewards: Array,
    over: Array,
    cut: Array,
    choosing: Array,
    lanes: int,
    discount: float,
) -> Array:
    """Generalised advantage estimates. The trace fades only where there was a choice."""
    gains = np.empty(len(rewards))
    for i in range(len(rewards) - 1, -1, -1):
        following = i + lanes
        later = values[i] * cut[i] if over[i] else values[following]
        if not over[i] and following < len(rewards):
            later += gains[following] * (TRACE_DECAY if choosing[following] else 1)
        gains[i] = rewards[i] + discount * later - values[i]
    return gains


@kernel
def clipped_slopes(
    shares: Array, logarithms: Array, actions: Array, before: Array, gains: Array, entropy: float
) -> Array:
    """By each output, of minus the clipped objective and minus the `entropy` times its weight."""
    slopes = np.empty_like(shares)
    for i, taken in enumerate(actions):
        ratio, mean = shares[i, taken] / before[i], 0.0
        pull = gains[i] * ratio * (ratio < 1 + CLIP if gains[i] > 0 else ratio > 1 - CLIP)
        for action in range(shares.shape[1]):
            mean += shares[i, action] * logarithms[i, action]
        for action in range(shares.shape[1]):
            push = shares[i, action] * (pull + entropy * (logarithms[i, action] - mean))
            slopes[i, action] = (push - pull * (action == taken)) / len(actions)
    return slopes
