"""What a world around another world takes over from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from msgspec import structs

from dsmr_formal.arrays import Array, Bools, Ints
from dsmr_formal.description import Description
from dsmr_formal.markov.exploration import Expansion
from dsmr_formal.markov.model import Objective
from dsmr_formal.policies.policy import Policy
from dsmr_formal.policies.table import TablePolicy
from dsmr_formal.statistics.requirement import Requirement
from dsmr_formal.world import World

TAKEN_OVER = (
    *("name", "objective", "question", "variable_names", "action_names", "start_states", "kind"),
    *("max_states", "restricts_actions", "least_episode_length", "episodes_end_early", "is_chain"),
    "optional_chain",
)


@dataclass(eq=False, repr=False)
class Wrapper(World):
    """As `inner`. Its states may go on with more columns than `inner`'s."""

    inner: World
    never_changes = True

    def __post_init__(self) -> None:
        vars(self).update({name: getattr(self.inner, name) for name in TAKEN_OVER})

    def __repr__(self) -> str:
        return repr(self.inner)

    def add_columns(self, firsts: Mapping[str, int], largest: int) -> None:
        starts = self.inner.start_states
        dtype = np.result_type(starts.dtype, np.min_scalar_type(-1 - largest))
        more = np.tile(np.array([*firsts.values()], dtype), (len(starts), 1))
        self.start_states = np.column_stack([starts, more])
        self.variable_names = (*self.variable_names, *firsts)

    def within_inner(self, states: Array) -> Array:
        like = self.inner.start_states
        return states[:, : like.shape[1]].astype(like.dtype, copy=False)

    def around(self, inner: World) -> Self:
        return self if inner is self.inner else replace(self, inner=inner)

    def expand(self, states: Array, actions: Ints) -> Expansion:
        return self.inner.expand(states, actions)

    def ends(self, states: Array) -> Ints:
        return self.inner.ends(self.within_inner(states))

    def enabled(self, states: Array) -> Bools | None:
        return self.inner.enabled(self.within_inner(states))

    def features(self, states: Array) -> Array:
        return self.inner.features(self.within_inner(states))

    def idle(self, states: Array) -> Bools | None:
        return self.inner.idle(self.within_inner(states))

    def input_names(self) -> tuple[str, ...]:
        return self.inner.input_names()

    def reward_range(self) -> tuple[float, float]:
        return self.inner.reward_range()

    @cached_property
    def worth_building(self) -> bool:
        return self.inner.worth_building

    def whole(self) -> World:
        return self.around(self.inner.whole())

    def suited_to(self, policy: Policy) -> World:
        return self.around(self.inner.suited_to(policy))

    def pursuing(self, objective: Objective) -> World:
        return self.around(self.inner.pursuing(objective))

    def within(self, horizon: int) -> World:
        return self.around(self.inner.within(horizon))

    def for_learning(
        self, episode_length: int | None, begun: Mapping[str, Any], built: bool
    ) -> World:
        return self.around(self.inner.for_learning(episode_length, begun, built))

    def with_memory_shown(self) -> World:
        return self.around(self.inner.with_memory_shown())

    def requirement(self, given: float | str) -> Requirement:
        return self.inner.requirement(given)

    def describe(self) -> Description:
        about = self.inner.describe()
        memory, seen = self.variable_names[len(about.variables) :], self.input_names()
        return structs.replace(about, actions=self.action_names, memory=memory, seen=seen)

    def options(self) -> dict[str, Any]:
        return self.inner.options()

    def identity(self) -> dict[str, Any]:
        return self.inner.identity()

    def adopt(self, policy: Policy, transfer: bool) -> Policy:
        return self.inner.adopt(policy, transfer)

    def adopt_without(self, key: str, policy: Policy, transfer: bool) -> Policy:
        """`inner` adopts it, and is not told of this wrapper's `key` in its `trained_on`."""
        rest = {name: x for name, x in policy.info.trained_on.items() if name != key}
        plain = policy.with_info(replace(policy.info, trained_on=rest))
        return self.inner.adopt(plain, transfer).with_info(policy.info)

    def own_policy(self) -> tuple[Path, str | None] | None:
        return self.inner.own_policy()

    def regions(self) -> dict[str, Bools]:
        return self.inner.regions()

    def places(self, states: Array) -> Ints | None:
        return self.inner.places(self.within_inner(states))

    def table(self, states: Array, actions: Ints) -> Policy:
        asked = slice(None) if (idle := self.idle(states)) is None else ~idle
        return TablePolicy(self.features(states[asked]), actions[asked])

    def start_at(self, cell: Sequence[int]) -> int:
        return self.inner.start_at(cell)

    def main_start(self) -> int:
        return self.inner.main_start()
