"""A world whose policy sees how many steps are left."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dsmr_formal.arrays import Array, Bools, Floats, Ints
from dsmr_formal.errors import InputError
from dsmr_formal.markov.exploration import Expansion, expanded
from dsmr_formal.markov.index import StateNumbers
from dsmr_formal.markov.model import CRASH, ENDS, Decide, Optimum
from dsmr_formal.policies.policy import Policy
from dsmr_formal.policies.wrappers import Reordered
from dsmr_formal.world import World
from dsmr_formal.wrappers.wrapper import Wrapper

MOST_TIMED_STATES = 10**8


def with_clock(world: World) -> World:
    if world.objective.horizon is None and world.with_memory_shown() is world:
        raise InputError(
            "A policy with a clock needs a bound on the steps or on a reward. Put one in the "
            "property, or add `horizon`."
        )
    return Clocked(world.with_memory_shown(), len(world.input_names()))


@dataclass(eq=False, repr=False)
class Clocked(Wrapper):
    """The last column counts down from the horizon, if there is one, and stays at 0.

    A policy without a clock has `plain_inputs`. If it is `pruned`, a run crashes once no policy
    could succeed any more.
    """

    plain_inputs: int
    pruned: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._horizon = horizon = self.objective.horizon
        self.add_columns({} if horizon is None else {"steps_left": horizon}, horizon or 0)
        self._column = slice(len(self.inner.variable_names), None)

    def expand(self, states: Array, actions: Ints) -> Expansion:
        successors, chances, rewards = expanded(self.inner, self.within_inner(states), actions)
        later = (states[:, None, self._column] - 1).clip(0).repeat(chances.shape[1], axis=1)
        return Expansion(np.concatenate([successors, later], axis=2), chances, rewards)

    def ends(self, states: Array) -> Ints:
        ends = super().ends(states)
        if self.pruned:
            live = np.flatnonzero(ends == ENDS)
            ends[live[self._plan[0][self._places(states[live])] == 0]] = CRASH
        return ends

    def features(self, states: Array) -> Array:
        seen = super().features(states)
        return np.column_stack([seen, states[:, self._column].astype(seen.dtype)])

    def input_names(self) -> tuple[str, ...]:
        return (*self.inner.input_names(), *self.variable_names[self._column])

    def best(self, seconds: float | None = None) -> tuple[Optimum, int]:
        """The optimum has always seen the clock."""
        return self.inner.best(seconds)

    def known_optimum(self) -> Optimum:
        return self.inner.known_optimum()

    @cached_property
    def optimum(self) -> Optimum:
        """Each state's, within the steps that it has left."""
        if self._horizon is None:
            return super().optimum
        values = self.objective.final_values(self.mdp.size)
        values[ENDS:] = self._plan[0][self._places(self.mdp.states[ENDS:])]
        inner = self.inner.optimum
        error = inner.widths.max()
        return Optimum(values, values - error, values + error, inner.engine, scale=inner.scale)

    def timed_decisions(self) -> Decide | None:
        def decide(states: Array, enabled: Bools | None) -> tuple[Array, Bools]:
            return self._plan[1][self._places(states)].astype(int), np.zeros(len(states), bool)

        return decide

    def for_training(self) -> World:
        objective = self.objective
        prunes = (
            self._horizon is not None and objective.kind == "probability" and objective.maximize
        )
        return replace(self, pruned=True) if prunes and self.worth_building else self

    def options(self) -> dict[str, Any]:
        return super().options() | {"clock": True}

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"clock": list(self.input_names()[self.plain_inputs :])}

    def adopt(self, policy: Policy, transfer: bool) -> Policy:
        """One that was made without a clock ignores it."""
        trained_on, ours = policy.info.trained_on, self.identity()["clock"]
        if trained_on.get("clock", ours) != ours and not transfer:
            raise InputError(
                f"The policy {policy.info.source} has the clock {' '.join(trained_on['clock'])}, "
                f"and this property has {' '.join(ours)}."
            )
        adopted = self.adopt_without("clock", policy, transfer)
        is_plain = bool(trained_on)
        with suppress(InputError):  # Only a layered network tells its number of inputs.
            is_plain = is_plain or policy.as_network().sizes[0] == self.plain_inputs
        if "clock" in trained_on or not is_plain:
            return adopted
        inputs = [*range(self.plain_inputs), *[None] * len(ours)]
        return Reordered(adopted, inputs, list(range(len(self.action_names))))

    @cached_property
    def _plan(self) -> tuple[Floats, Ints]:
        """(steps left, states of the inner MDP): the best value, and an action that attains it."""
        mdp, objective, steps = self.inner.mdp, self.objective, (self._horizon or 0) + 1
        if steps * mdp.size > MOST_TIMED_STATES:
            raise InputError(
                f"{steps - 1:,} steps in each of {mdp.size:,} states pass the limit of "
                f"{MOST_TIMED_STATES:,} for a policy with a clock. Choose a shorter horizon."
            )
        values = np.tile(objective.final_values(mdp.size), (steps, 1))
        actions = np.tile(mdp.actions[mdp.first_choice[:-1]].astype(np.int32), (steps, 1))
        for left in range(1, steps):
            worth = mdp.backup(values[left - 1])
            best = mdp.best_choices(worth, objective.maximize)
            values[left], actions[left] = worth[best], mdp.actions[best]
        return values, actions

    @cached_property
    def _index(self) -> StateNumbers:
        index = StateNumbers(self.inner.start_states)
        index.add(self.inner.mdp.states[ENDS:])
        return index

    def _places(self, states: Array) -> tuple[Ints, Ints]:
        return states[:, -1], ENDS + self._index.add(self.within_inner(states))
