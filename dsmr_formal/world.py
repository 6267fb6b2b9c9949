"""The World contract: a finite world expands batches of states, and describes itself."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from dsmr_formal.arrays import Array, Bools, Floats, Ints, drawn
from dsmr_formal.description import Description
from dsmr_formal.errors import InputError
from dsmr_formal.markov.exploration import (
    Choices,
    Expansion,
    chosen,
    every_choice,
    expanded,
    policy_chain,
    whole_mdp,
)
from dsmr_formal.markov.model import (
    ENDS,
    MOST_STATES,
    Chain,
    Decide,
    Mdp,
    Objective,
    Optimum,
    TooManyStatesError,
)
from dsmr_formal.markov.optimum import certified_optimum
from dsmr_formal.markov.partial import bounded_optimum
from dsmr_formal.policies.policy import Policy
from dsmr_formal.policies.table import TablePolicy
from dsmr_formal.statistics.requirement import Requirement

WORTH_BUILDING = 2_000_000
OPTIONAL_CHAIN = WORTH_BUILDING, 8_000_000


@dataclass(frozen=True)
class Question:
    """A property in the user's words. `maximize` tells which optimum answers it, if any does.

    Its `threshold` is for every start, or for `some_start`.
    """

    text: str
    maximize: bool | None
    threshold: Requirement | None = None
    some_start: bool = False


class World(ABC):
    """A subclass has the five attributes below, and defines `expand` and `ends`.

    All else follows from those. A subclass overrides it only to be faster or to say more.
    """

    name: str
    objective: Objective
    variable_names: tuple[str, ...]
    action_names: tuple[str, ...]
    start_states: Array
    """(starts, variables) whole numbers."""

    kind: str = "world"
    question: Question | None = None
    is_chain: bool = False
    """It has no choices to make, and needs no policy."""
    restricts_actions: bool = True
    least_episode_length: int = 500
    """A learner must reach the goal at all before it can learn to reach it in time."""
    episodes_end_early: bool = False
    never_changes: bool = False
    """Commands may then share its MDP and its optimum."""
    others: "tuple[World, ...]" = ()
    """The same world with the further properties that it was loaded with."""
    max_states: int = MOST_STATES
    ceiling: float = np.inf
    """No expected reward is greater, from any state."""
    optional_chain: tuple[int, int] | None = None
    """The states and transitions beyond which simulating is the better answer."""

    @abstractmethod
    def expand(self, states: Array, actions: Ints) -> Expansion:
        """The outcomes of an enabled action in each of (n, variables) running states."""

    @abstractmethod
    def ends(self, states: Array) -> Ints:
        """For each state GOAL, CRASH, or ENDS where the run goes on."""

    def enabled(self, states: Array) -> Bools | None:
        """(n, actions), at least one in each row. None means all."""
        return None

    def features(self, states: Array) -> Array:
        """What a policy sees of the states. It begins with the state itself, as tables need."""
        return states.astype(np.float32 if np.abs(states).max(initial=0) < 2**24 else np.float64)

    def idle(self, states: Array) -> Bools | None:
        """Those in which the policy is not asked. They have one enabled action."""
        return None

    def input_names(self) -> tuple[str, ...]:
        """Those of the `features`."""
        count, names = self.features(self.start_states[:1]).shape[1], self.variable_names
        return (*names, *(f"input_{place}" for place in range(len(names), count)))

    def last_states(self, states: Array, actions: Ints, successors: Array) -> Array:
        """The `successors` of `expand`, with the values of the variables also where runs end."""
        return successors

    def sample(
        self, states: Array, actions: Ints, rng: np.random.Generator
    ) -> tuple[Array, Floats]:
        """A successor of each state, and the reward."""
        successors, chances, rewards = expanded(self, states, actions)
        return successors[np.arange(len(states)), drawn(chances, rng.random(len(states)))], rewards

    def outcomes(self, states: Array, actions: Ints) -> Choices:
        return chosen(self, states, np.arange(len(states)), actions)

    def choices(self, states: Array) -> Choices:
        return every_choice(self, states)

    def reward_range(self) -> tuple[float, float]:
        """Bounds on the reward of any step, known without exploring. They include 0."""
        return -np.inf, np.inf

    def whole(self) -> "World":
        """The same world for a job that needs its `mdp`."""
        return self

    def suited_to(self, policy: Policy) -> "World":
        return self

    def best(self, seconds: float | None = None) -> tuple[Optimum, int]:
        """The optimum at the starts, and the states that it took. With `seconds`, from a part."""
        if seconds is not None:
            return bounded_optimum(self, self.choices, self.objective, seconds, self.ceiling)
        return self.optimum.at(self.starts), len(self.optimum.values) - ENDS

    def chain(self, decide: Decide, optional: bool = False) -> Chain:
        """If it is `optional`, a world may give up sooner."""
        states, entries = (optional and self.optional_chain) or (self.max_states, np.inf)
        chain = policy_chain(self, decide, states, self.start_states, entries)
        self._require_sign(chain.rewards)
        return chain

    @cached_property
    def mdp(self) -> Mdp:
        return whole_mdp(self, self.max_states)

    @cached_property
    def worth_building(self) -> bool:
        """Whether learning is better off with `mdp`. The user's own limit goes first."""
        with suppress(TooManyStatesError):
            limit = WORTH_BUILDING if self.max_states == MOST_STATES else self.max_states
            vars(self)["mdp"] = vars(self).get("mdp") or whole_mdp(self, limit)
        return "mdp" in vars(self)

    @cached_property
    def optimum(self) -> Optimum:
        """For each state of `mdp`."""
        self._require_sign(self.mdp.rewards)
        return certified_optimum(self.mdp, self.objective)

    def _require_sign(self, rewards: Floats) -> None:
        if self.objective.kind == "probability" and rewards.any():
            raise InputError(f"{self.name} asks for a probability, so its rewards must be 0.")
        if self.objective.horizon is None and rewards.min() < 0:
            raise InputError(
                f"{self.name} has negative rewards, which need a `horizon`. If none is positive, "
                "negate them, and maximise in place of minimising."
            )

    def fresh(self) -> Self:
        """A copy without what has been computed, since a subclass's attributes may have changed."""
        starts = np.asarray(self.start_states)
        if starts.dtype.kind not in "iu" or starts.shape[1:] != (len(self.variable_names),):
            raise InputError(f"The start_states of {self.name} must be rows of whole numbers.")
        world = copy(self)
        for cached in "mdp", "optimum", "worth_building":
            vars(world).pop(cached, None)
        vars(world)["start_states"] = starts
        return world

    @property
    def starts(self) -> Ints:
        """The numbers of the `start_states` in `mdp` and `optimum`."""
        return self.mdp.starts

    def known_optimum(self) -> Optimum:
        """At the starts, for jobs that cannot do with wide bounds on it."""
        optimum = self.optimum.at(self.starts)
        if not optimum.tight:
            raise InputError(
                f"The optimum is only known to lie between {optimum.low.mean():.6g} and "
                f"{optimum.high.mean():.6g}, because runs can circle for so long. Bound the steps."
            )
        return optimum

    def pursuing(self, objective: Objective) -> "World":
        changed = copy(self)
        vars(changed).pop("optimum", None)
        vars(changed)["objective"] = objective
        return changed

    def within(self, horizon: int) -> "World":
        """The same world, with a bound on the steps."""
        if self.question and (
            self.objective.kind == "reward" or self.objective.horizon is not None
        ):
            raise InputError(
                f"`horizon` is for an unbounded probability. Put the bound in {self.question.text}."
            )
        return self.pursuing(replace(self.objective, horizon=horizon))

    def with_memory_shown(self) -> "World":
        """With what its property has counted so far among the features."""
        return self

    def timed_decisions(self) -> Decide | None:
        """Those that attain the optimum within the horizon, if the states have a clock."""
        return None

    def require_question(self) -> None:
        """Refuses a world that can be exported, but has no objective yet."""
        return

    @property
    def directed(self) -> bool:
        """Whether the objective tells a better policy from a worse."""
        return self.is_chain or not self.question or self.question.maximize is not None

    def requirement(self, given: float | str) -> Requirement:
        is_probability = self.objective.kind == "probability"
        return Requirement.parse(given, is_probability=is_probability, unclear=self.unclear())

    def unclear(self) -> str | None:
        """Why a bare number would not plainly be a least value, if it would not."""
        if self.objective.kind == "reward":
            return "the property is a reward"
        if self.is_chain or not self.directed:
            return f"{'a Markov chain' if self.is_chain else 'P=?'} has no better or worse"
        return None if self.objective.maximize else "the property is a probability to minimise"

    def describe(self) -> Description:
        variables, actions = self.variable_names, self.action_names
        return Description(type=self.kind, name=self.name, variables=variables, actions=actions)

    def options(self) -> dict[str, Any]:
        """Those that name it again on the command line."""
        return {self.kind: self.name, "horizon": self.objective.horizon}

    def identity(self) -> dict[str, Any]:
        """What a policy that is trained here stores about this world."""
        return {self.kind: self.name}

    def adopt(self, policy: Policy, transfer: bool) -> Policy:
        """The policy, fit for this world. One that would be misread here is refused."""
        if policy.info.trained_on not in ({}, self.identity()) and not transfer:
            raise InputError(
                f"The policy {policy.info.source} was not trained on {self.name}. Add "
                "`transfer=True` to use it here."
            )
        return policy

    def own_policy(self) -> tuple[Path, str | None] | None:
        """The file of the policy to use when none is given, and its name if it is shipped."""
        return None

    def regions(self) -> dict[str, Bools]:
        """Named sets of starts."""
        return {}

    def places(self, states: Array) -> Ints | None:
        """On a grid, the number of the start in each state's cell."""
        return None

    def table(self, states: Array, actions: Ints) -> Policy:
        """The policy that takes these actions in these states."""
        return TablePolicy(states, actions)

    def from_every_cell(self) -> "tuple[World, Sequence[str]] | None":
        """Where a state is the number of a cell: the world that starts in each, and the tiles."""
        return None

    def start_at(self, cell: Sequence[int]) -> int:
        raise InputError("`cell` is for maps. In a model, pick the start with `starts`.")

    def path_measures(self, chain: Chain | None, whole: bool) -> dict[str, Floats]:
        """More for each start. `whole`: the whole MDP may be explored for it."""
        return {}

    def for_learning(
        self, episode_length: int | None, begun: Mapping[str, Any], built: bool
    ) -> "World":
        """As a run sees it. `begun` are the settings of the unfinished run that it resumes."""
        if built or self.optional_chain or self.max_states != MOST_STATES:
            return self
        limited = copy(self)
        limited.optional_chain = OPTIONAL_CHAIN
        return limited

    def for_training(self) -> "World":
        """With the same value for every policy, and perhaps fewer states."""
        return self

    def intended_successors(self) -> Ints | None:
        """Where each choice of `mdp` leads if nothing slips."""
        return None

    def exported(self, format: str) -> str | None:
        """The world in PRISM or JANI, if it can say itself more briefly than state by state."""
        return None

    def properties_text(self, format: str, chain: bool) -> str | None:
        """The properties file that goes beside an export."""
        return None

    def annotations(self) -> tuple[dict[str, Bools], dict[str, Floats]]:
        """For an export: labels for the states of `mdp`, and rewards for its choices."""
        return {}, {"reward": self.mdp.rewards} if self.objective.kind == "reward" else {}

    def main_start(self) -> int:
        """The place among the starts of the one to take where a format has only one."""
        return 0
