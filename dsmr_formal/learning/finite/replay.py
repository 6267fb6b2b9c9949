"""The replay buffer, with priorities."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from dsmr_formal.arrays import Array, Floats, Ints
from dsmr_formal.compiled import kernel
from dsmr_formal.learning.finite.episodes import STEP

FLOOR = 0.01
"""The ε of equations 3.3 to 3.5, which keeps every priority above 0."""
TD_EXPONENT = 0.6


@dataclass(frozen=True)
class Priorities:
    """A step's priority is that of its `place` or its episode's `start` in the `table`, which has
    one for each start. Or it is its TD `error`'s, or 1.
    """

    by: Literal["place", "start", "error"] | None = None
    table: Floats | None = None

    def at(self, starts: Ints, places: Callable[[], Any]) -> Floats:
        if self.table is None:
            return np.ones(len(starts), np.float32)
        return np.asarray(self.table[starts if self.by == "start" else places()], np.float32)


class Buffer:
    """Keeps the latest `capacity` steps, and takes memory only for those it has.

    `places` gives the start in the cell of each state.
    """

    def __init__(self, capacity: int, places: Callable[[Ints], Ints]) -> None:
        self._capacity, self._places = capacity, places
        self._steps = np.empty(0, STEP)
        self._urgency = np.empty(0, np.float32)
        self._added = 0
        self._greatest = 1.0
        self._priorities = Priorities()

    @property
    def steps(self) -> Array:
        return self._steps[: self._added]

    def prioritize(self, priorities: Priorities) -> None:
        self._priorities = priorities
        if priorities.table is not None:
            self._urgency[: len(self.steps)] = self._priority(self.steps)

    def _priority(self, steps: Array) -> Floats | float:
        if self._priorities.table is None:
            return self._greatest
        return self._priorities.at(steps["start"], lambda: self._places(steps["state"]))

    def add(self, steps: Array) -> None:
        steps = steps[-self._capacity :]
        needed = min(self._capacity, self._added + len(steps))
        if needed > len(self._steps):
            more = min(self._capacity, 2 * needed) - len(self._steps)
            self._steps = np.concatenate([self._steps, np.empty(more, STEP)])
            self._urgency = np.concatenate([self._urgency, np.empty(more, np.float32)])
        while len(steps):
            first = self._added % self._capacity
            fitting, steps = np.split(steps, [self._capacity - first])
            _words(self._steps)[first : first + len(fitting)] = _words(fitting)
            self._urgency[first : first + len(fitting)] = self._priority(fitting)
            self._added += len(fitting)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """`count` places in `steps`, ascending, and a weight for each.

        A step's expected share is that of its priority. TD errors depend on a step's outcome, so
        the weights undo their bias. The other priorities need none.
        """
        by, size = self._priorities.by, len(self.steps)
        if by is None:
            points = (np.arange(count) + rng.random(count)) * (size / count)
            return points.astype(np.int64).clip(max=size - 1), np.ones(count, np.float32)
        priority = self._urgency[:size]
        total = float(priority.sum(dtype=float))
        places = _stratified(priority, total / count, count, rng)
        if by != "error":
            return places, np.ones(count, np.float32)
        return places, (total / size / priority[places]).astype(np.float32)

    def report(self, places: Ints, errors: Floats) -> None:
        """Take note of the TD errors of the drawn steps."""
        if self._priorities.by == "error":
            self._urgency[places] = urgency = (np.abs(errors) + FLOOR) ** TD_EXPONENT
            self._greatest = max(self._greatest, float(urgency.max()))

    def snapshot(self) -> dict[str, Any]:
        urgency = self._urgency[: self._added if self._priorities.by == "error" else 0]
        steps = _words(self.steps)
        return {
            "steps": steps,
            "urgency": urgency,
            "added": self._added,
            "greatest": self._greatest,
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._steps = snapshot["steps"].ravel().view(STEP)
        self._urgency = np.resize(snapshot["urgency"], len(self._steps))
        self._added, self._greatest = snapshot["added"], snapshot["greatest"]


def _words(steps: Array) -> Array:
    """The same memory as plain numbers, which NumPy copies many times faster than records."""
    return steps.view(np.int32).reshape(-1, STEP.itemsize // 4)


@kernel
def _stratified(priority: Array, stride: float, count: int, rng: np.random.Generator) -> Array:
    """One draw from each stretch of `stride` along the priorities laid end to end."""
    places = np.empty(count, np.int64)
    place, reached = 0, np.float64(priority[0])
    for i in range(count):
        point = (i + rng.random()) * stride
        while reached <= point and place + 1 < len(priority):
            place += 1
            reached += priority[place]
        places[i] = place
    return places
