"""A PRISM or JANI model that Storm has built, as a finite world."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from msgspec import structs

from dsmr_formal.arrays import Array, Bools, Floats, Ints
from dsmr_formal.markov.exploration import Choices, Expansion, padded
from dsmr_formal.markov.index import StateNumbers
from dsmr_formal.markov.model import ENDS, Chain, Decide, Mdp, Optimum, RandomizedError
from dsmr_formal.models.description import ModelDescription
from dsmr_formal.models.model import Model

_one_at_a_time = threading.Lock()
"""Simulation has threads, and a look-up may move the table."""


@dataclass(eq=False, repr=False)
class Program(Model):
    """`expand` looks its answers up in `mdp`.

    `labels` are for the states of `mdp`, and `rewards` for its choices. `deadlocks` are the states
    without a choice, which stay as they are for ever.
    """

    mdp: Mdp = field()
    labels: dict[str, Bools]
    rewards: dict[str, Floats]
    deadlocks: Ints

    @cached_property
    def _lookup(self) -> tuple[Array, StateNumbers, Ints]:
        """The states, with stand-ins for the two ends, and the way from any to its number."""
        states, index = self.mdp.states.copy(), StateNumbers(self.mdp.states)
        states[:ENDS] = np.iinfo(states.dtype).min + np.arange(ENDS)[:, None]
        found = index.add(np.concatenate([states, self.start_states]))
        numbers = np.empty(len(index), int)
        numbers[found] = np.append(np.arange(len(states)), self.starts)
        return states, index, numbers

    def _numbers(self, states: Array) -> Ints:
        _, index, numbers = self._lookup
        with _one_at_a_time:
            return np.asarray(numbers[index.add(states)])

    def expand(self, states: Array, actions: Ints) -> Expansion:
        choices = self.mdp.choice_table[self._numbers(states), actions]
        rows = self.mdp.transitions[choices]
        successors, rewards = self._lookup[0][rows.indices], self.mdp.rewards[choices]
        return padded(Choices(choices, np.diff(rows.indptr), successors, rows.data, rewards))

    def ends(self, states: Array) -> Ints:
        return np.minimum(self._numbers(states), ENDS)

    def enabled(self, states: Array) -> Bools:
        return np.asarray(self.mdp.choice_table[self._numbers(states)] >= 0)

    def chain(self, decide: Decide, optional: bool = False) -> Chain:
        with suppress(RandomizedError):
            return self.mdp.explore(decide)[0]
        return super().chain(decide)

    def with_actions(self, names: tuple[str, ...]) -> Self:
        return replace(self, action_names=names, mdp=replace(self.mdp, action_count=len(names)))

    def best(self, seconds: float | None = None) -> tuple[Optimum, int]:
        return super().best()

    def describe(self) -> ModelDescription:
        stuck = self.mdp.states[self.deadlocks[0]].tolist() if len(self.deadlocks) else None
        counts = {"states": self.mdp.size - ENDS, "deadlocks": len(self.deadlocks)}
        return structs.replace(super().describe(), **counts, first_deadlock=stuck)

    def for_learning(
        self, episode_length: int | None, begun: Mapping[str, Any], built: bool
    ) -> "Program":
        """An unfinished run of format 1 may lack the inputs that never change, and ends so."""
        kept = [i for i, name in enumerate(self.variable_names) if name not in self.unassigned]
        names = tuple(self.variable_names[i] for i in kept)
        if not self.unassigned or begun.get("variables") != list(names):
            return self
        mdp, starts = replace(self.mdp, states=self.mdp.states[:, kept]), self.start_states[:, kept]
        return replace(self, variable_names=names, mdp=mdp, start_states=starts, unassigned=())

    def annotations(self) -> tuple[dict[str, Bools], dict[str, Floats]]:
        return self.labels, self.rewards
