"""A built world as training sees it: every state's features, and a policy's exact value."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dsmr_formal.arrays import Array, Bools, Floats, Ints
from dsmr_formal.checking.finite.deciding import decider
from dsmr_formal.errors import InputError, InternalError
from dsmr_formal.learning.finite.ground import NOTHING_TO_LEARN, Ground
from dsmr_formal.markov import values as exactly
from dsmr_formal.markov.exploration import Numbering
from dsmr_formal.markov.model import ENDS, Chain, Mdp
from dsmr_formal.policies.policy import Policy, greedy


@dataclass(frozen=True)
class TrainingWorld(Ground):
    @property
    def mdp(self) -> Mdp:
        return self.world.mdp

    @cached_property
    def features(self) -> Array:
        """(states, inputs). The two end states borrow those of another."""
        if self.mdp.size == ENDS:
            raise InputError(NOTHING_TO_LEARN)
        features = self.world.features(self.mdp.states[ENDS:])
        return np.concatenate([features[:1], features[:1], features], dtype=np.float32)

    @property
    def gains(self) -> Floats:
        return self.mdp.rewards

    @cached_property
    def numbering(self) -> Numbering:
        """As in `mdp`."""
        numbering = Numbering(self.world)
        numbering.add(self.mdp.states[ENDS:])
        return numbering

    @cached_property
    def enabled(self) -> Bools:
        return self.mdp.choice_table >= 0

    def by_action(self, choice_values: Floats) -> Floats:
        """(states, actions), with 0 where an action is not enabled."""
        return np.where(self.enabled, choice_values[self.mdp.choice_table], 0)

    def choices(self, scores: Floats) -> Ints:
        actions = greedy(scores, self.enabled)
        return np.asarray(self.mdp.choice_table[np.arange(len(actions)), actions])

    def chain(self, policy: Policy) -> Chain:
        return self.world.chain(decider(self.world, policy))

    def change(self, before: Policy | None, after: Policy) -> tuple[dict[str, Any], Floats | None]:
        """What a run has achieved, and each start's value before it."""
        new = self.values(self.chain(after))
        if before is None:
            return {"before": None, "after": new.mean()}, None
        old = self.values(self.chain(before))
        if self.merit(new) < self.merit(old):
            raise InternalError(f"The result, {new.mean()}, is worse than the input, {old.mean()}.")
        return {
            "before": old.mean(),
            "after": new.mean(),
            "improved": self.merit(new) > self.merit(old),
            "worst_loss": max(0, self.world.objective.gap(old, new).max()),
            "changed": self.changed_share(before, after),
        }, old

    def changed_share(self, before: Policy, after: Policy) -> float:
        """Of the decisions in `after`'s runs, until they end or stall, those that differ."""
        chain, choices = self.mdp.explore(decider(self.world, after))
        objective = self.world.objective
        inside = exactly.deciding(chain, objective)
        visits = exactly.visits(chain, exactly.start_distribution(chain), inside, objective.horizon)
        enabled = self.enabled[self.mdp.owners[choices[ENDS:]]]
        earlier, _ = decider(self.world, before)(chain.states[ENDS:], enabled)
        differing = visits[ENDS:][earlier != chain.actions[ENDS:]]
        return float(differing.sum() / (visits[ENDS:].sum() or 1))
