"""A property on a world that is no model, such as a map."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from msgspec import structs

from dsmr_formal.arrays import Array, Bools, Ints
from dsmr_formal.description import Description
from dsmr_formal.errors import InputError
from dsmr_formal.files import PathLike
from dsmr_formal.markov.exploration import Expansion, expanded
from dsmr_formal.markov.model import CRASH, ENDS, GOAL, MOST_STATES, Objective
from dsmr_formal.models.compiling import compiled
from dsmr_formal.models.expressions import NotSteppableError
from dsmr_formal.models.memory import remembering
from dsmr_formal.models.model import MOST_MODEL_STATES, Model
from dsmr_formal.models.source import read_source
from dsmr_formal.models.stepper import Stepper
from dsmr_formal.statistics.requirement import Requirement
from dsmr_formal.world import World
from dsmr_formal.wrappers.wrapper import Wrapper

ENDED = "run_ended"
"""0 while the inner world's run goes on, and then 1 more than GOAL or CRASH."""


def asking(world: World, wanted: Sequence[str], properties: PathLike | None) -> list[World]:
    """The world with each property, which may speak of its variables, "goal" and "crashed"."""
    if isinstance(world, Model) or world.question:
        raise InputError("This model is loaded already. Pass `property` when loading it.")
    if odd := [name for name in world.variable_names if not re.fullmatch(r"[A-Za-z_]\w*", name)]:
        raise InputError(f"A property cannot speak of {world.name}, which has a variable {odd[0]}.")
    declared = "".join(f"{name}: int init 0; " for name in world.variable_names)
    reward = "reward" if world.objective.kind == "reward" else "steps"
    text = (
        f"mdp module world {declared} {ENDED}: [0..2]; [] true -> true; endmodule\n"
        f'label "goal" = {ENDED}={1 + GOAL}; label "crashed" = {ENDED}={1 + CRASH};\n'
        f'rewards "{reward}" {ENDED}=0: 1; endrewards\n'
    )
    source, worlds = read_source(world.name, (), wanted, properties, None, text), []
    if not source.asked:
        raise InputError(f"Add `property` with one of {', '.join(source.property_names)}.")
    for index in range(len(source.asked)):
        try:
            stepper = compiled(source, index)
        except NotSteppableError as cause:
            raise InputError(f"A property of {world.name} cannot use {cause}.") from None
        if stepper.scales:
            raise InputError(f"On {world.name}, bound the steps themselves, as in F<=20.")
        named = {"property": wanted[index] if wanted else None, "properties": properties}
        worlds.append(remembering(Asked(world, stepper, stepper.query.objective, named), stepper))
    return worlds


@dataclass(eq=False, repr=False)
class Asked(Wrapper):
    """Where `inner`'s run ends, this one stays for ever. `named` are the property's options."""

    stepper: Stepper
    aim: Objective
    named: dict[str, Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.objective, self.question = self.aim, self.stepper.query.question
        self.least_episode_length, self.episodes_end_early = World.least_episode_length, False
        if self.max_states == MOST_STATES:  # It lacks the compact form that the world may have.
            self.max_states = MOST_MODEL_STATES
        self.add_columns({ENDED: 0}, 2)
        self.start_states[:, -1] = _ended(self.inner.ends(self.inner.start_states))

    def ends(self, states: Array) -> Ints:
        ends, objective = self.stepper.ends(states), self.objective
        if objective.kind == "reward" or objective.endless or self.stepper.query.needs_memory:
            return ends
        return np.where((ends == ENDS) & (states[:, -1] > 0), CRASH, ends)

    def expand(self, states: Array, actions: Ints) -> Expansion:
        running, own = states[:, -1] == 0, self._running(states)
        following, chances, rewards = expanded(self.inner, own, actions)
        ended = _ended(self.inner.ends(following.reshape(-1, own.shape[1]))).reshape(
            *chances.shape, 1
        )
        last = self.inner.last_states(own, actions, following)
        successors = np.concatenate([last, ended], axis=2, dtype=states.dtype)
        successors[~running] = states[~running, None]
        if not self._earns_inners:
            rewards = np.full(len(states), float(self.objective.kind == "reward"))
        return Expansion(
            successors, chances, rewards * (running | (self.stepper.query.reward is None))
        )

    @property
    def _earns_inners(self) -> bool:
        return self.stepper.query.reward is not None and self.inner.objective.kind == "reward"

    def idle(self, states: Array) -> Bools | None:
        return np.asarray(states[:, -1] > 0)

    def enabled(self, states: Array) -> Bools | None:
        own = self.inner.enabled(self._running(states))
        own = np.ones((len(states), len(self.action_names)), bool) if own is None else own
        return np.asarray(own & ((states[:, -1:] == 0) | (own.cumsum(axis=1) == 1)))

    def features(self, states: Array) -> Array:
        return self.inner.features(self._running(states))

    def places(self, states: Array) -> Ints | None:
        return self.inner.places(self._running(states))

    def _running(self, states: Array) -> Array:
        """The inner states. A start stands in for one that has ended, where no choice matters."""
        starts = self.inner.start_states
        stand_in = starts[self.start_states[:, -1].argmin()]
        return np.where(states[:, -1:] > 0, stand_in, self.within_inner(states))

    def reward_range(self) -> tuple[float, float]:
        return self.inner.reward_range() if self._earns_inners else self.stepper.reward_range

    def pursuing(self, objective: Objective) -> World:
        return replace(self, aim=objective)

    def within(self, horizon: int) -> World:
        return World.within(self, horizon)

    def for_learning(
        self, episode_length: int | None, begun: Mapping[str, Any], built: bool
    ) -> World:
        return self

    def requirement(self, given: float | str) -> Requirement:
        return World.requirement(self, given)

    def describe(self) -> Description:
        return structs.replace(super().describe(), question=self.stepper.query.question.text)

    def options(self) -> dict[str, Any]:
        changed = self.objective.horizon != self.stepper.query.objective.horizon
        horizon = self.objective.horizon if changed and self.objective.kind != "reward" else None
        return super().options() | self.named | {"horizon": horizon}


def _ended(ends: Ints) -> Array:
    return ((ends + 1) % (ENDS + 1)).astype(np.int8)
