"""Checks one policy in a finite world: estimate, exact value, optimum and gap."""

from dataclasses import dataclass, replace

import numpy as np

from dsmr_formal.arrays import Array, Bools, Floats
from dsmr_formal.checking.bounds import Precision
from dsmr_formal.checking.estimates import Estimate, cross_check
from dsmr_formal.checking.simulation import Tally, simulate
from dsmr_formal.checking.world import World, decider
from dsmr_formal.errors import InputError, InternalError, require_between, require_choice
from dsmr_formal.markov import values as exactly
from dsmr_formal.markov.model import Chain, Objective, Optimum
from dsmr_formal.policies.policy import Policy

ENGINES = ("all", "smc", "exact")
ROUNDING = 1e-12
NO_INTERVAL = (
    "The reward of a run has no upper bound, so no number of runs gives a sound interval. "
    "The value is exact."
)


@dataclass(frozen=True)
class Requirement:
    """For each start: it is shown to meet `probability`, shown to miss it, or no policy can."""

    probability: float
    met: Bools
    missed: Bools
    unattainable: Bools

    @property
    def verdict(self) -> str:
        return "fails" if self.missed.any() else "holds" if self.met.all() else "undecided"


@dataclass(frozen=True)
class Check:
    """Each array has a value for each start.

    A probability is named `goal`, and comes with the other outcomes. A reward is named `reward`.
    """

    world: World
    policy: Policy
    chain: Chain
    simultaneous: bool
    tally: Tally | None
    estimates: dict[str, Estimate]
    exact: dict[str, Floats]
    optimum: Optimum | None
    requirement: Requirement | None

    @property
    def name(self) -> str:
        return quantity(self.world.objective)

    @property
    def achieved(self) -> Floats:
        """The exact value where there is one, else the estimate."""
        return self.exact[self.name] if self.exact else self.estimates[self.name].each()["estimate"]

    @property
    def gap(self) -> Floats | None:
        if self.optimum is None:
            return None
        gap = self.world.objective.gap(self.optimum.values, self.achieved)
        return gap.clip(min=0) if self.exact else gap


def quantity(objective: Objective) -> str:
    return "goal" if objective.kind == "probability" else "reward"


def can_estimate(objective: Objective) -> bool:
    return objective.kind == "probability" or objective.horizon is not None


def check(
    world: World,
    policy: Policy,
    precision: Precision,
    *,
    engine: str = "all",
    optimal: bool = True,
    simultaneous: bool = False,
    require: float | None = None,
    seed: int = 0,
) -> Check:
    require_choice("--engine", engine, ENGINES)
    objective = world.objective
    if require is not None:
        require_between("--require", require, 0, 1)
        if objective.kind == "reward":
            raise InputError("--require takes a probability, and this property is a reward.")
    if engine == "smc" and not can_estimate(objective):
        raise InputError(f"{NO_INTERVAL.partition('. ')[0]}. Leave out --engine smc.")

    chain = world.chain(decider(world, policy))
    optimum = world.optimum.at(world.starts) if optimal else None
    simultaneous |= require is not None and engine == "smc"
    if simultaneous:
        precision = precision.split(len(chain.starts))
    tally, estimates = None, dict[str, Estimate]()
    if engine != "exact" and can_estimate(objective):
        tally, estimates = estimate(chain, objective, precision, seed)
    exact = _exact(chain, objective) if engine != "smc" else {}
    if tally and exact:
        cross_check(estimates, exact, tally.steps)
    if optimum and exact:
        _refuse_beating(optimum, exact[quantity(objective)], objective)
    result = Check(world, policy, chain, simultaneous, tally, estimates, exact, optimum, None)
    return result if require is None else replace(result, requirement=_judge(result, require))


def estimate(
    chain: Chain, objective: Objective, precision: Precision, seed: int
) -> tuple[Tally, dict[str, Estimate]]:
    if objective.kind == "probability":
        runs = precision.runs
        tally = simulate(chain, runs, objective.horizon, seed, chain.trapped)
        counts = {"goal": tally.goal, "crash": tally.crash}
        return tally, {n: Estimate(c, tally.undecided, runs, precision) for n, c in counts.items()}
    precision = replace(precision, bound="hoeffding")
    runs, steps = precision.runs, objective.horizon or 0
    barren = ~chain.reaching(np.flatnonzero(chain.rewards))
    tally = simulate(chain, runs, steps, seed, barren)
    least, span = steps * float(chain.rewards.min()), steps * float(np.ptp(chain.rewards))
    count = (tally.reward - runs * least) / (span or 1)
    return tally, {"reward": Estimate(count, tally.undecided, runs, precision, False, least, span)}


def masked_decisions(chain: Chain, objective: Objective) -> float:
    """How often in a run the policy's first choice is not enabled, until it ends or stalls."""
    if not chain.masked.any():
        return 0.0
    inside = exactly.deciding(chain, objective)
    visits = exactly.visits(chain, exactly.start_distribution(chain), inside, objective.horizon)
    return float(visits[chain.masked].sum())


def _exact(chain: Chain, objective: Objective) -> dict[str, Floats]:
    if objective.kind == "reward":
        return {"reward": exactly.values(chain, objective)[chain.starts]}
    outcomes = exactly.outcomes(chain, objective.horizon)
    return {name: values[chain.starts] for name, values in outcomes.items()}


def _refuse_beating(optimum: Optimum, achieved: Floats, objective: Objective) -> None:
    room = 1e-6 * np.maximum(1, np.nan_to_num(np.abs(optimum.values), posinf=1))
    if (beaten := ~(objective.gap(optimum.values, achieved) >= -room)).any():
        start = beaten.argmax()
        raise InternalError(
            f"The policy's value {achieved[start]} beats the optimum {optimum.values[start]} "
            f"at start {start}."
        )


def _judge(result: Check, probability: float) -> Requirement:
    """A probability to be minimised must be at most 1 - `probability`."""
    maximize = result.world.objective.maximize

    def good(low: Array, high: Array) -> tuple[Array, Array]:
        return (low, high) if maximize else (1 - high, 1 - low)

    unattainable = np.zeros(len(result.chain.starts), bool)
    if optimum := result.optimum:
        low, high = (optimum.low, optimum.high) if optimum.certified else (optimum.values,) * 2
        unattainable = good(low, high)[1] < probability - ROUNDING
    if result.exact:
        goal, rest = (
            result.exact["goal"],
            sum(result.exact[n] for n in ("crash", "stall", "timeout")),
        )
        wanted, unwanted = (goal, rest) if maximize else (rest, goal)
        # Each side is compared where it is small, so that rounding cannot hide a rare failure.
        if probability < 0.5:
            met = np.asarray(wanted >= probability * (1 - ROUNDING))
        else:
            met = np.asarray(unwanted <= (1 - probability) * (1 + ROUNDING))
        return Requirement(probability, met, ~met, unattainable & ~met)
    bounds = result.estimates["goal"].each()
    low, high = good(bounds["low"], bounds["high"])
    missed = (high < probability) | unattainable
    return Requirement(probability, (low >= probability) & ~missed, missed, unattainable)
