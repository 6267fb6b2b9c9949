"""A PRISM or JANI model that is stepped without being built, as a finite world."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from msgspec import structs

from dsmr_formal.arrays import Array, Bools, Floats, Ints
from dsmr_formal.markov.exploration import Choices, Expansion, padded
from dsmr_formal.markov.model import Optimum, TooManyStatesError
from dsmr_formal.models.actions import RANK
from dsmr_formal.models.description import ModelDescription
from dsmr_formal.models.model import Model
from dsmr_formal.models.stepper import Stepper
from dsmr_formal.models.survey import Survey, action_names, survey
from dsmr_formal.policies.policy import Policy
from dsmr_formal.world import WORTH_BUILDING, World

FIRST_SECONDS, MORE_SECONDS = 2, 30


@dataclass(eq=False, repr=False)
class Stepped(Model):
    """`build` has Storm build the whole model. Without `all_actions`, a state that has not been
    seen may have more choices than there are actions for.
    """

    stepper: Stepper
    build: Callable[[], Model]
    max_states: int = field()
    declared_actions: list[str]
    all_actions: bool

    @cached_property
    def _by_action(self) -> tuple[Ints, Ints]:
        """Each action's label and rank."""
        parts = [name.partition(RANK) for name in self.action_names]
        labels = [self.stepper.labels.index(label) for label, _, _ in parts]
        return np.array(labels), np.array([int(rank or 1) - 1 for _, _, rank in parts])

    def ends(self, states: Array) -> Ints:
        return self.stepper.ends(states)

    def enabled(self, states: Array) -> Bools:
        """A state with no choice among the actions has the first, for its own first or to stay."""
        enabled: Bools = np.zeros((len(states), len(self.action_names)), bool)
        if not self.is_chain:
            labels, ranks = self._by_action
            enabled = self.stepper.counts(states).take(labels, axis=1) > ranks
        enabled[:, 0] |= ~enabled.any(axis=1)
        return enabled

    def choices(self, states: Array) -> Choices:
        return self.stepper.choices(states)

    def outcomes(self, states: Array, actions: Ints) -> Choices:
        if self.is_chain:
            return self.choices(states)
        labels, ranks = (part[actions] for part in self._by_action)
        return self.stepper.outcomes(states, np.arange(len(states)), labels, ranks)

    def expand(self, states: Array, actions: Ints) -> Expansion:
        return padded(self.outcomes(states, actions))

    def sample(
        self, states: Array, actions: Ints, rng: np.random.Generator
    ) -> tuple[Array, Floats]:
        if self.is_chain:
            choices = self.stepper.counts(states).sum(axis=1)
            labels, ranks = np.full(len(states), -1), rng.integers(choices.clip(1))
        else:
            labels, ranks = (part[actions] for part in self._by_action)
        found = self.stepper.outcomes(states, np.arange(len(states)), labels, ranks, rng)
        return found.successors, found.rewards

    def reward_range(self) -> tuple[float, float]:
        return self.stepper.reward_range

    def best(self, seconds: float | None = None) -> tuple[Optimum, int]:
        if seconds is not None:
            return super().best(seconds)
        return self._best

    @cached_property
    def _best(self) -> tuple[Optimum, int]:
        """From a part if that settles it at once, else from the whole if it fits."""
        if self.objective.kind == "probability" and (found := self.best(FIRST_SECONDS))[0].tight:
            return found
        with suppress(TooManyStatesError):
            return self.whole().best()
        return self.best(MORE_SECONDS)

    @cached_property
    def _survey(self) -> Survey:
        return survey(self.stepper, self.max_states, patient=self.stepper.query.needs_memory)

    @cached_property
    def worth_building(self) -> bool:
        if self.all_actions:
            return True
        if self.loading.get("max_states") is not None:
            return self._survey.fits is not False
        patient = self.stepper.query.needs_memory
        return survey(self.stepper, WORTH_BUILDING, patient).fits is not False

    def _require_room(self) -> None:
        if not self.all_actions and self._survey.fits is False:
            raise TooManyStatesError(f"The model {self.name}", self.max_states)

    def surveyed(self) -> "Stepped":
        """With all its actions, as far as counting finds them."""
        if self.all_actions:
            return self
        self._require_room()
        names = action_names(self.stepper, self.declared_actions, self._survey.widest)
        return replace(self, action_names=names, all_actions=bool(self._survey.fits))

    @cached_property
    def _whole(self) -> Model:
        self._require_room()
        built = replace(self.build(), loading=self.loading, objective=self.objective)
        return built.with_actions(tuple(dict.fromkeys([*built.action_names, *self.action_names])))

    def describe(self) -> ModelDescription:
        """With its size and deadlocks, once it has been built."""
        about = self._whole.describe() if "_whole" in vars(self) else super().describe()
        return structs.replace(about, actions=self.action_names)

    def whole(self) -> World:
        return self._whole

    def suited_to(self, policy: Policy) -> World:
        if policy.info.trained_on or getattr(policy, "sizes", [0])[-1] <= len(self.action_names):
            return super().suited_to(policy)
        return self.surveyed() if self._survey.fits else self
