"""The parts of the results on maps and models. `docs/formats.md` defines their keys."""

from typing import Any

from msgspec import UNSET, UnsetType

from dsmr_formal.reports.blocks import Number
from dsmr_formal.reports.result import Record

Maybe = float | UnsetType | None
"""Unset where the world has no such quantity, and None where it was not computed."""
State = list[int]


class Quantity(Record, frozen=True):
    """An `estimate` in the interval from `low` to `high`, and the `exact` value."""

    estimate: Number
    low: Number
    high: Number
    exact: Number
    count: int | float | UnsetType | None = UNSET

    @property
    def best_known(self) -> Number:
        return self.estimate if self.exact is None else self.exact


class Located(Record, frozen=True, kw_only=True):
    """A start has one of these two."""

    cell: State | None = None
    state: State | None = None

    @property
    def place(self) -> State:
        return self.cell or self.state or []


class Values(Located, frozen=True, kw_only=True):
    """Of one start, or the means over `starts` of them. Those from `before` on are a run's."""

    goal: Quantity | None = None
    crash: Quantity | None = None
    value: Quantity | None = None
    stall: Maybe = UNSET
    timeout: Maybe = UNSET
    optimal: Number
    gap: Number
    mean_return: Maybe = UNSET
    shortest_path: Maybe = UNSET
    mean_length: Maybe = UNSET
    length_ratio: Maybe = UNSET
    variance: Maybe = UNSET
    starts: int | None = None
    holds: bool | UnsetType | None = UNSET
    undecided: int | UnsetType | None = UNSET
    before: Maybe = UNSET
    after: Maybe = UNSET
    estimated: bool | None = None
    improved: bool | None = None
    worst_loss: Number = None
    changed: Number = None

    @property
    def quantities(self) -> dict[str, Quantity]:
        """The objective's is the first."""
        named = {"goal": self.goal, "value": self.value, "crash": self.crash}
        return {name: quantity for name, quantity in named.items() if quantity}

    @property
    def main(self) -> Quantity:
        return next(iter(self.quantities.values()))


class OptimalValue(Located, frozen=True, kw_only=True):
    optimal: Number
    variance: Maybe = UNSET
    holds: bool | UnsetType | None = UNSET


class PolicyOrigin(Record, frozen=True):
    source: str
    trained_on: dict[str, Any]
    command: str


class OptimumBounds(Record, frozen=True):
    """`low` and `high` bound the mean, and `width` is the largest of a start."""

    engine: str
    low: Number
    high: Number
    width: Number
    lows: list[Number] | UnsetType | None = UNSET
    highs: list[Number] | UnsetType | None = UNSET


class Statistics(Record, frozen=True):
    epsilon: float
    confidence: float
    bound: str
    simultaneous: bool
    range: list[float] | None
    undecided: int
    mean_run_length: float


class ChainSize(Record, frozen=True):
    states: int | None
    error: Maybe = UNSET


class Masked(Record, frozen=True):
    states: int
    per_run: float


class Decision(Record, frozen=True):
    state: State
    chosen: str
    best: str
    cost: float
    visits: float
    regret: Number
    steps_left: int | None


class Trap(Record, frozen=True):
    state: State
    chosen: str
    best: str
    probability: float
    cost: float


class Loop(Record, frozen=True):
    size: int
    states: list[State]
    probability: float


class FailingPath(Record, frozen=True):
    probability: float
    states: list[State]
    actions: list[str]
    chances: list[float]


class GapTotals(Record, frozen=True):
    achieved: Number
    optimal: Number
    gap: Number
    decisions: Number
    traps: Number
    costly_states: int


class Causes(Record, frozen=True):
    """Where a gap is lost."""

    summary: GapTotals
    decisions: list[Decision]
    traps: list[Trap]
    loops: list[Loop]
    crash_path: FailingPath | None
    cost_by_cell: list[Number] | None = None
