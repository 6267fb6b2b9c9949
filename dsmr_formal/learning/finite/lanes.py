"""Episodes that are stepped side by side in the world itself, which need not be built."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from dsmr_formal.arrays import Array, Bools, Floats, Ints
from dsmr_formal.markov.model import CRASH, ENDS, GOAL
from dsmr_formal.policies.policy import greedy
from dsmr_formal.world import World

MISSED = 1e12
"""To rank policies, a reward that is or may be infinite counts as merely so large."""
Scores = Callable[[Array], Floats]
"""From (n, inputs) features to a score for each action."""


class Move(NamedTuple):
    """One step from each of `states`. A run is `stuck` where it can only ever stay."""

    states: Array
    actions: Ints
    successors: Array
    gains: Floats
    ends: Ints
    stays: Bools
    stuck: Bools


def allowed(world: World, states: Array) -> Bools:
    enabled = world.enabled(states)
    return np.ones((len(states), len(world.action_names)), bool) if enabled is None else enabled


def moved(
    world: World, states: Array, choosing: Bools, actions: Ints, rng: np.random.Generator
) -> Move:
    """`choosing` are the states with several enabled actions."""
    successors, gains = world.sample(states, actions, rng)
    successors = np.ascontiguousarray(successors, states.dtype)
    stays = _whole(successors) == _whole(states)
    if (stuck := stays & ~choosing).any():
        found = world.outcomes(states[stuck], actions[stuck])
        leaves = (found.successors != states[stuck].repeat(found.widths, axis=0)).any(axis=1)
        stuck[stuck] = np.add.reduceat(leaves, found.widths.cumsum() - found.widths) == 0
    return Move(states, actions, successors, gains, world.ends(successors), stays, stuck)


def walk(
    world: World,
    scores: Scores | None,
    exploration: float,
    states: Array,
    lengths: Ints | int,
    rng: np.random.Generator,
) -> Iterator[tuple[Ints, Move]]:
    """An episode from each of `states`: at each step, the places of those that move, and how.

    They take the best of the `scores` or explore. Without scores they act at random.
    """
    lengths = np.broadcast_to(lengths, len(states))
    lanes = np.flatnonzero((world.ends(states) == ENDS) & (lengths > 0))
    states, step = states[lanes], 0
    while len(lanes):
        enabled = allowed(world, states)
        actions, choosing = enabled.argmax(axis=1), np.count_nonzero(enabled, axis=1) > 1
        strays = choosing & (rng.random(len(lanes)) < (exploration if scores else 1))
        if scores and len(asked := np.flatnonzero(choosing & ~strays)):
            actions[asked] = greedy(scores(world.features(states[asked])), enabled[asked])
        actions[strays] = greedy(rng.random(enabled[strays].shape), enabled[strays])
        move, step = moved(world, states, choosing, actions, rng), step + 1
        yield lanes, move
        going = np.flatnonzero((move.ends == ENDS) & ~move.stuck & (step < lengths[lanes]))
        lanes, states = lanes[going], move.successors.take(going, axis=0)


def played(
    world: World, scores: Scores, states: Array, lengths: Ints | int, rng: np.random.Generator
) -> tuple[Floats, Bools]:
    """What a greedy episode from each state is worth to the objective, and whether it was cut."""
    objective, ends = world.objective, np.array(world.ends(states))
    left, gains, cut = np.full(len(states), lengths), np.zeros(len(states)), ends == ENDS
    for lanes, move in walk(world, scores, 0, states, lengths, rng):
        gains[lanes] += move.gains * np.where(move.stuck, left[lanes], 1)
        ends[lanes], cut[lanes] = move.ends, (move.ends == ENDS) & ~move.stuck
        left[lanes] -= 1
    if objective.kind == "probability":
        return np.array(ends != CRASH if objective.lasting else ends == GOAL, float), cut
    if objective.horizon is not None or objective.endless:
        return gains, cut
    return np.where(ends == GOAL, gains, MISSED), cut


def _whole(states: Array) -> Array:
    """Each row as one value, which compares far faster."""
    return np.ascontiguousarray(states).view(f"V{states.itemsize * states.shape[1]}")[:, 0]
