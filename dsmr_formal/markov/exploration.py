"""Chains and whole MDPs, from a world's one batch `expand`."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from scipy.sparse import csr_array

from dsmr_formal.arrays import Array, Bools, Floats, Ints, enlarged
from dsmr_formal.errors import InputError
from dsmr_formal.markov.index import StateNumbers
from dsmr_formal.markov.model import ENDS, Chain, Decide, Mdp, TooManyStatesError
from dsmr_formal.progress import Progress

CHUNK = 1 << 17
Follow = Callable[[Array, Bools | None], tuple[Ints, Ints]]
"""From states and their enabled actions to the choices to expand: each one's row and action."""


class Expansion(NamedTuple):
    """For n choices: (n, outcomes, variables) `successors`, their (n, outcomes) `probabilities`
    and (n,) `rewards`. An outcome of probability 0 is padding, and is never visited.
    """

    successors: Array
    probabilities: Floats
    rewards: Floats


class Choices(NamedTuple):
    """Each choice has the place of its state in `rows`, so many `widths` of outcomes, and a reward.
    The outcomes' `successors` and `chances` follow each other, and so do their `gains` of each
    reward that a property bounds.
    """

    rows: Ints
    widths: Ints
    successors: Array
    chances: Floats
    rewards: Floats
    gains: Floats | None = None


class Expandable(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def action_names(self) -> tuple[str, ...]: ...
    @property
    def start_states(self) -> Array: ...
    @property
    def max_states(self) -> int: ...
    def enabled(self, states: Array) -> Bools | None: ...
    def expand(self, states: Array, actions: Ints) -> Expansion: ...
    def ends(self, states: Array) -> Ints: ...


def whole_mdp(world: Expandable, limit: int) -> Mdp:
    """All that any actions reach."""
    follow, count = partial(_everything, world), len(world.action_names)
    explored = _explore(world, follow, limit, world.start_states)
    states, starts, owners, actions, transitions, rewards = explored
    first_choice = owners.searchsorted(np.arange(len(states) + 1))
    return Mdp(states, first_choice, actions, count, transitions, starts, rewards)


def policy_chain(
    world: Expandable, decide: Decide, limit: int, origins: Array, most_entries: float = np.inf
) -> Chain:
    """All that the policy reaches. It is asked once for each state."""
    masked, weights = [np.zeros(ENDS, bool)], [np.ones(ENDS)]

    def follow(states: Array, enabled: Bools | None) -> tuple[Ints, Ints]:
        taken, overruled = decide(states, enabled)
        rows, actions = np.nonzero(taken) if taken.ndim > 1 else (np.arange(len(taken)), taken)
        masked.append(overruled)
        weights.append(taken[rows, actions] if taken.ndim > 1 else np.ones(len(taken)))
        return rows, actions

    states, starts, owners, actions, transitions, rewards = _explore(
        world, follow, limit, origins, most_entries
    )
    if len(owners) == len(states):
        return Chain(states, actions, transitions, starts, np.concatenate(masked), rewards)
    mixing = csr_array((np.concatenate(weights), (owners, np.arange(len(owners)))))
    mixed = (mixing @ transitions).sorted_indices()
    likeliest = actions[mixing.argmax(axis=1)]
    return Chain(states, likeliest, mixed, starts, np.concatenate(masked), mixing @ rewards, True)


def every_choice(world: Expandable, states: Array) -> Choices:
    rows, actions = _everything(world, states, world.enabled(states))
    return chosen(world, states, rows, actions)


def padded(found: Choices) -> Expansion:
    filled = np.arange(found.widths.max()) < found.widths[:, None]
    successors = np.zeros((*filled.shape, found.successors.shape[1]), found.successors.dtype)
    chances = np.zeros(filled.shape)
    successors[filled], chances[filled] = found.successors, found.chances
    return Expansion(successors, chances, found.rewards)


class Numbering:
    """Gives each state GOAL, CRASH, or the next number after those. `ends` sees it only once."""

    def __init__(self, world: Expandable) -> None:
        self._world, self._met = world, StateNumbers(world.start_states)
        self._numbers, self._places = np.zeros((2, 0), np.int32)
        self.size = ENDS

    def add(self, states: Array) -> Ints:
        before, places = len(self._met), self._met.add(states)
        if (met := len(self._met)) > before:
            numbers = self._world.ends(self._met.states(slice(before, met))).astype(np.int32)
            live, first = np.flatnonzero(numbers == ENDS), self.size
            self.size += len(live)
            numbers[live] = np.arange(first, self.size)
            self._numbers = enlarged(self._numbers, met)
            self._places = enlarged(self._places, self.size)
            self._numbers[before:met], self._places[first : self.size] = numbers, before + live
        return np.asarray(self._numbers.take(places))

    def states(self, numbers: Ints | slice) -> Array:
        return self._met.states(self._places[: self.size][numbers])


class Chunks:
    """The `size` of the next batch of states, so that its outcomes take little memory."""

    def __init__(self, like: Array) -> None:
        self._room, self.size, self.outcomes = 32 * CHUNK // max(4, like.shape[1]), 16, 0

    def note(self, states: int, outcomes: int) -> None:
        self.outcomes += outcomes
        self.size = int(np.clip(self._room * states // outcomes, 1, min(CHUNK, 64 * self.size)))


def _everything(world: Expandable, states: Array, enabled: Bools | None) -> tuple[Ints, Ints]:
    shape = len(states), len(world.action_names)
    if enabled is not None and not enabled.any(axis=1).all():
        raise InputError(f"A state of {world.name} has no enabled action.")
    rows, actions = np.nonzero(np.ones(shape) if enabled is None else enabled)
    return rows, actions


def chosen(world: Expandable, states: Array, rows: Ints, actions: Ints) -> Choices:
    successors, chances, rewards = expanded(world, states.take(rows, axis=0), actions)
    possible = np.flatnonzero(chances > 0)
    widths = np.bincount(possible // chances.shape[1], minlength=len(rows))
    successors = successors.reshape(-1, states.shape[1]).take(possible, axis=0)
    return Choices(rows, widths, successors, chances.take(possible), rewards)


def expanded(world: Expandable, states: Array, actions: Ints) -> Expansion:
    """`world.expand`, refused where it breaks the contract."""
    successors, chances, rewards = map(np.asarray, world.expand(states, actions))
    shape = (len(states), *chances.shape[1:2], states.shape[1])
    if (successors.shape, chances.shape, rewards.shape) != (shape, shape[:2], shape[:1]):
        fault = f"the shapes {successors.shape}, {chances.shape} and {rewards.shape}"
    elif successors.dtype.kind not in "iu":
        fault = f"successors of {successors.dtype}, where a state has whole numbers"
    elif not np.isfinite(rewards).all():
        fault = "a reward that is not finite"
    elif not (np.abs(chances @ np.ones(shape[1]) - 1).max() <= 1e-9 and chances.min() >= 0):
        wrong = ~(np.abs(chances.sum(axis=1) - 1) <= 1e-9) | (chances < 0).any(axis=1)
        fault = f"the probabilities {chances[wrong.argmax()].tolist()}, which are no distribution"
    else:
        return Expansion(successors, chances, rewards)
    raise InputError(f"The expand of {world.name} gave {fault}.")


def _explore(
    world: Expandable, follow: Follow, limit: int, origins: Array, most_entries: float = np.inf
) -> tuple[Array, Ints, Ints, Ints, csr_array, Floats]:
    """Breadth first. The states and starts, and each choice's owner, action, row and reward."""
    known, progress = Numbering(world), Progress()
    starts, done, chunks = known.add(origins), ENDS, Chunks(origins)
    ends, ones = np.arange(ENDS, dtype=np.int32), np.ones(ENDS)
    parts: list[tuple[Array, ...]] = [(ends, 0 * ends, 0 * ones, np.ones_like(ends), ends, ones)]
    while done < known.size:
        if known.size - ENDS > limit or chunks.outcomes > most_entries:
            raise TooManyStatesError(world.name, limit)
        states = known.states(slice(done, done + chunks.size))
        rows, actions = follow(states, world.enabled(states))
        _, widths, successors, chances, rewards, _ = chosen(world, states, rows, actions)
        targets = known.add(successors)
        chunks.note(len(states), len(targets))
        parts.append((done + rows, actions, rewards, widths, targets, chances))
        progress("Exploring: {:,} states", known.size)
        done += len(states)
    owners, actions, rewards, widths, targets, chances = map(
        np.concatenate, zip(*parts, strict=True)
    )
    pointers = np.append(0, widths.cumsum()).astype(np.int32)
    transitions = csr_array((chances, targets, pointers), shape=(len(owners), done))
    transitions.sum_duplicates()
    states = np.pad(known.states(slice(ENDS, None)), ((ENDS, 0), (0, 0)))
    return states, starts, owners, actions, transitions, rewards
