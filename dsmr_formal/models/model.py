"""What a PRISM or JANI model with a property is, whether it is built or stepped."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from dsmr_formal.arrays import Array, Bools
from dsmr_formal.errors import InputError
from dsmr_formal.markov.model import Objective
from dsmr_formal.models.actions import RANK
from dsmr_formal.models.description import ModelDescription
from dsmr_formal.policies.policy import Policy
from dsmr_formal.policies.wrappers import Reordered
from dsmr_formal.world import OPTIONAL_CHAIN, Question, World

MOST_MODEL_STATES = 10_000_000


@dataclass(eq=False, repr=False)
class Model(World):
    """`loading` are the options that load it again, and `unassigned` variables never change."""

    kind = "model"
    never_changes = True
    loading: dict[str, Any]
    digest: str
    question: Question | None = field()
    property_names: tuple[str, ...]
    objective: Objective
    variable_names: tuple[str, ...]
    action_names: tuple[str, ...]
    start_states: Array
    is_chain: bool = field()
    unassigned: tuple[str, ...]

    def __post_init__(self) -> None:
        self.name = str(self.loading["model"])
        self.optional_chain = OPTIONAL_CHAIN if self.loading.get("max_states") is None else None

    def __repr__(self) -> str:
        return f"<Model {self.name}: {self.formula}>"

    @property
    def formula(self) -> str | None:
        """The property, with its constants put in."""
        return self.question.text if self.question else None

    def idle(self, states: Array) -> Bools | None:
        return np.ones(len(states), bool) if self.is_chain else None

    def pursuing(self, objective: Objective) -> Self:
        return replace(self, objective=objective)

    def within(self, horizon: int) -> World:
        objective = super().within(horizon).objective
        return replace(self, loading={**self.loading, "horizon": horizon}, objective=objective)

    def require_question(self) -> None:
        if self.formula is None:
            names = ", ".join(self.property_names)
            raise InputError(
                f"Add `property` with {f'one of {names}, or ' if names else ''}a formula such as "
                "'Pmax=? [F \"goal\"]'."
            )

    def describe(self) -> ModelDescription:
        return ModelDescription(
            type=self.kind,
            name=self.name,
            variables=self.variable_names,
            actions=self.action_names,
            property=self.formula,
            constants=self.loading["const"],
            model_hash=self.digest,
            states=None,
            deadlocks=None,
        )

    def options(self) -> dict[str, Any]:
        return self.loading

    def identity(self) -> dict[str, Any]:
        return {
            "model": self.name,
            "model_hash": self.digest,
            "constants": self.loading["const"],
            "property": self.formula,
            "variables": list(self.variable_names),
            "actions": list(self.action_names),
        }

    def suited_to(self, policy: Policy) -> World:
        """Under another property, or in far-off states, the same text may have more actions."""
        trained_on = policy.info.trained_on
        more = [name for name in trained_on.get("actions", ()) if name not in self.action_names]
        if more and trained_on.get("model_hash") == self.digest:
            return self.with_actions((*self.action_names, *more))
        return self

    def with_actions(self, names: tuple[str, ...]) -> Self:
        return replace(self, action_names=names)

    def adopt(self, policy: Policy, transfer: bool) -> Policy:
        trained_on, source = policy.info.trained_on, policy.info.source
        variables, actions = trained_on.get("variables", ()), trained_on.get("actions", ())
        ours = self.variable_names, self.action_names
        known = {*variables, *self.unassigned}
        same_text = trained_on.get("model_hash") == self.digest
        if (known, {*actions, *ours[1] * same_text}) != (set(ours[0]), set(ours[1])):
            if trained_on and not transfer:
                theirs = f"{' '.join(variables)}; {' '.join(actions)}" if actions else "no model's"
                raise InputError(
                    f"The policy {source} was trained on other variables or actions "
                    f"({theirs}) than "
                    f"{self.name} has ({' '.join(ours[0])}; {' '.join(ours[1])}). "
                    "Add `transfer=True` to match them by position."
                )
            return policy
        ranked = any(RANK in action for action in actions)
        if ranked and not same_text and not transfer:
            raise InputError(
                f"The policy {source} was trained on another text than {self.name}, whose "
                "unnamed or repeated actions are told apart only by the order of its commands. "
                "Add `transfer=True` if that order is the same."
            )
        inputs = [variables.index(name) if name in variables else None for name in ours[0]]
        outputs = [actions.index(name) if name in actions else None for name in ours[1]]
        same = all(places == list(range(len(places))) for places in (inputs, outputs))
        return policy if same else Reordered(policy, inputs, outputs)
