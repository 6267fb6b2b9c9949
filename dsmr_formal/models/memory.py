"""A property with a memory: a lower bound on the steps, bounds on rewards, or a discount."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dsmr_formal.arrays import Array, Floats, Ints
from dsmr_formal.errors import InputError
from dsmr_formal.markov.exploration import Choices, Expansion, padded
from dsmr_formal.markov.model import ENDS, GOAL, LONGEST_HORIZON, Optimum, TooManyStatesError
from dsmr_formal.models.stepped import MORE_SECONDS, Stepped
from dsmr_formal.models.stepper import Stepper
from dsmr_formal.world import World
from dsmr_formal.wrappers.wrapper import Wrapper

MOST_COUNTED = 2**40


def remembering(world: World, stepper: Stepper) -> World:
    """`world` never ends a run itself, if the stepper's query needs a memory."""
    query = stepper.query
    if query.discount < 1 and world.objective.horizon is None and world.reward_range()[0] < 0:
        # Negative rewards need a horizon. What comes after this one is below rounding.
        if (horizon := math.ceil(-40 / math.log(query.discount or 1e-20))) > LONGEST_HORIZON:
            raise InputError("With negative rewards, the discount can be at most 0.9999.")
        world = world.pursuing(replace(world.objective, horizon=horizon))
    return Remembering(world, stepper) if query.needs_memory else world


@dataclass(eq=False, repr=False)
class Remembering(Wrapper):
    """A column counts for each bound, as far as that matters. The policy sees them if `shown`.

    Under a discount, the one column says that the run has stopped, as it may at every step.
    """

    stepper: Stepper
    shown: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        query, scales = self.stepper.query, iter(self.stepper.scales)
        self._scales = np.array([1 if x.reward is None else next(scales) for x in query.bounds])
        ranges = [
            bound.whole(scale) for bound, scale in zip(query.bounds, self._scales, strict=True)
        ]
        self._least, self._most = np.array(ranges, float).reshape(-1, 2).T
        self._caps = np.where(np.isinf(self._most), self._least, self._most.clip(-1) + 1)
        if (largest := int(self._caps.max(initial=1))) > MOST_COUNTED:
            raise InputError(f"A bound in {query.question.text} is too large to count up to.")
        names = [f"{bound.reward or 'steps'}_so_far" for bound in query.bounds] or ["stopped"]
        names = [name + "'" * names[:place].count(name) for place, name in enumerate(names)]
        parts = zip(names, [*self._scales, 1], strict=False)
        self.add_columns({name + f"*{x}" * (int(x) > 1): 0 for name, x in parts}, largest)
        if query.discount < 1:
            self.ceiling = self.reward_range()[1] / (1 - query.discount)
        self._names, self._columns = names, slice(-len(names), None)

    def ends(self, states: Array) -> Ints:
        counts = states[:, self._columns]
        if not self.stepper.query.bounds:
            return np.where(counts[:, 0], GOAL, ENDS)
        late = (counts > self._most).any(axis=1)
        due = (counts >= self._least).all(axis=1) & ~late
        return self.stepper.query.ends(*self.stepper.truths(self.within_inner(states)), due, late)

    def expand(self, states: Array, actions: Ints) -> Expansion:
        return padded(
            self._counted(states, self.inner.outcomes(self.within_inner(states), actions))
        )

    def choices(self, states: Array) -> Choices:
        return self._counted(states, self.inner.choices(self.within_inner(states)))

    def _counted(self, states: Array, found: Choices) -> Choices:
        counts = states[found.rows.repeat(found.widths), self._columns]
        successors, query = np.column_stack([found.successors, counts]), self.stepper.query
        if not query.bounds:
            successors = successors.repeat(2, axis=0)
            successors[1::2, -1] = 1
            chances = np.outer(found.chances, [query.discount, 1 - query.discount]).ravel()
            return Choices(found.rows, 2 * found.widths, successors, chances, found.rewards)
        gains: Floats = np.ones(counts.shape)
        if self.stepper.scales:
            gains[:, -len(self.stepper.scales) :] = found.gains
        parts = (gains * self._scales).round()
        if not np.allclose(parts, gains * self._scales, 1e-12, 0) or parts.min() < 0:
            raise InputError(
                f"{query.question.text} bounds a reward that is negative, or that the model "
                "computes as a fraction. Scale it to whole numbers."
            )
        successors[:, self._columns] = np.minimum(counts + parts, self._caps)
        return found._replace(successors=successors)

    def features(self, states: Array) -> Array:
        seen = super().features(states)
        if not self.shown:
            return seen
        return np.column_stack([seen, (states[:, self._columns] / self._scales).astype(seen.dtype)])

    def input_names(self) -> tuple[str, ...]:
        return (*super().input_names(), *self._names * self.shown)

    def with_memory_shown(self) -> World:
        return replace(self, shown=True) if self.stepper.query.bounds else self

    def whole(self) -> World:
        return self.around(self.inner.surveyed()) if isinstance(self.inner, Stepped) else self

    def best(self, seconds: float | None = None) -> tuple[Optimum, int]:
        if self.inner.all_actions if isinstance(self.inner, Stepped) else seconds is None:
            with suppress(TooManyStatesError):
                return super().best()
        return super().best(MORE_SECONDS if seconds is None else seconds)

    def for_learning(
        self, episode_length: int | None, begun: Mapping[str, Any], built: bool
    ) -> World:
        return self
