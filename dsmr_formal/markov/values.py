"""Exact values of a Markov chain."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dsmr_formal.arrays import Array, Bools, Floats
from dsmr_formal.compiled import kernel
from dsmr_formal.markov.linear import Transient
from dsmr_formal.markov.model import CRASH, ENDS, GOAL, Chain, Mdp, Objective, reachable
from dsmr_formal.markov.precision import BeyondPrecisionError, rounding

BELOW_ONE = 1 - 2.0**-53
RARE = 1e-300
"""What can happen is never less likely."""


def running(chain: Chain) -> Bools:
    """The states in which a run has not ended and still can."""
    return ~chain.trapped & (np.arange(chain.size) >= ENDS)


def deciding(chain: Chain, objective: Objective) -> Bools:
    """The states in which what happens next still bears on the objective."""
    if objective.kind == "reward" and objective.horizon is not None:
        return np.arange(chain.size) >= ENDS
    if objective.lasting and objective.horizon is not None:
        return ~_aims(chain, objective) & (np.arange(chain.size) >= ENDS)
    if objective.endless:
        aims = _aims(chain, objective)
        return chain.reaching(np.flatnonzero(aims)) & ~aims
    return running(chain)


def _aims(chain: Chain, objective: Objective) -> Bools:
    """GOAL. An endless run has as good as arrived once nothing more can be lost or earned."""
    if not objective.endless:
        return np.isin(np.arange(chain.size), GOAL)
    return ~chain.reaching(
        np.array([CRASH]) if objective.lasting else np.flatnonzero(chain.rewards)
    )


def outcomes(chain: Chain, horizon: int | None, lasting: bool = False) -> dict[str, Floats]:
    """For each state, P(`goal`), P(`crash`), P(`stall`), P(`timeout`), and `goal_steps`.

    A run has stalled once it can no longer end. `goal_steps` is the expected length of a run,
    counting those that miss the goal as 0. `goal_error` bounds the error of `goal`, and of the
    sum of the other three, but for their last rounding. With `lasting`, all but a crash is `goal`.
    """
    live = running(chain)
    table: Floats = np.zeros((chain.size, 5))
    table[GOAL, 0] = table[CRASH, 1] = table[chain.trapped, 2] = 1
    if horizon is None:
        transient = Transient(chain.transitions, live)
        errors: Floats = np.zeros((chain.size, 4))
        for column, ends in enumerate(table.T[:3]):
            possible = chain.reaching(np.flatnonzero(ends))  # However rare, it is not 0.
            later, error = transient.totals_with_errors(chain.transitions @ ends)
            table[:, column] = np.maximum(ends + later, RARE) * possible
            errors[:, column] = error * possible
        table[:, 4] = transient.totals(table[:, 0])
    else:
        table[live, 3] = 1
        table = within_horizon(chain, np.zeros(chain.size), table, horizon, timing=True)
        errors = errors_within_horizon(chain, horizon, table[:, :4])
    if lasting:
        merging = np.eye(4)[[0, 1, 0, 0]]
        table[:, :4], errors = table[:, :4] @ merging, errors @ merging
    # What is certain becomes exactly 1, and nothing else does.
    table[:, :4] /= table[:, :4].sum(axis=1, keepdims=True)
    doubtful = np.count_nonzero(table[:, :4], axis=1) > 1
    table[doubtful, :4] = table[doubtful, :4].clip(max=BELOW_ONE)
    named = dict(zip(("goal", "crash", "stall", "timeout", "goal_steps"), table.T, strict=True))
    error = errors[:, 0] * table[:, 1:4].sum(axis=1) + errors[:, 1:].sum(axis=1) * table[:, 0]
    return named | {"goal_error": error}


def values(chain: Chain, objective: Objective) -> Floats:
    """The objective's value in each state."""
    return values_with_errors(chain, objective)[0]


def values_with_errors(chain: Chain, objective: Objective) -> tuple[Floats, Floats]:
    """Also a proven bound on each value's error, which is 0 where the graph alone decides it."""
    result = objective.final_values(chain.size)
    if objective.horizon is not None:
        result = within_horizon(chain, chain.rewards, result[:, None], objective.horizon)[:, 0]
        result = result.clip(0, 1) if objective.kind == "probability" else result
        return result, errors_within_horizon(chain, objective.horizon, result)
    hopeful = chain.reaching(np.flatnonzero(_aims(chain, objective)))
    doubtful = chain.reaching(np.flatnonzero(~hopeful))
    if objective.kind == "probability":
        transient = Transient(chain.transitions, hopeful & doubtful)
        result, errors = transient.totals_with_errors(chain.transitions @ ~doubtful)
        # However rare, what can happen is neither 0 nor 1.
        return np.where(doubtful, result.clip(RARE * hopeful, BELOW_ONE), 1), errors
    earning = ~doubtful & chain.reaching(np.flatnonzero(chain.rewards))
    result, errors = Transient(chain.transitions, earning).totals_with_errors(chain.rewards)
    if not np.isfinite(result).all():
        raise BeyondPrecisionError
    return np.where(doubtful, np.inf, result), errors


def within_horizon(
    chain: Chain, gains: Array, table: Floats, horizon: int, timing: bool = False
) -> Floats:
    """The expected (states, columns) `table` after so many steps, with the `gains` on the way.

    With `timing`, each step also adds the first column to the last.
    """
    matrix, at_once = chain.transitions, max(1, 10**7 // chain.transitions.nnz)
    arrays = matrix.indptr, matrix.indices, matrix.data, gains.astype(float)
    table = np.array(table, float, order="C")
    for done in range(0, horizon, at_once):  # Ctrl-C acts between calls.
        table, settled = _steps(*arrays, table, min(at_once, horizon - done), timing)
        if settled:
            break
    return table


@kernel
def _steps(
    first: Array, targets: Array, chances: Array, gains: Array, x: Array, steps: int, timing: bool
) -> tuple[Array, bool]:
    y, last = np.empty_like(x), x.shape[1] - 1
    for _ in range(steps):
        settled = True
        for state in range(len(x)):
            for column in range(last + 1):
                total = 0.0
                for entry in range(first[state], first[state + 1]):
                    total += chances[entry] * x[targets[entry], column]
                total += (
                    y[state, 0] if timing and column == last and state >= ENDS else gains[state]
                )
                y[state, column] = RARE if 0 < total < RARE else total
                settled &= y[state, column] == x[state, column]
        x, y = y, x
        if settled:
            return x, True
    return x, False


def errors_within_horizon(model: Chain | Mdp, horizon: int, values: Floats) -> Floats:
    """A fixed number of steps leaves only rounding, which is relative unless terms cancel."""
    size = values if model.rewards.min() >= 0 else horizon * np.abs(model.rewards).max()
    return np.broadcast_to(horizon * rounding(model.transitions) * size, values.shape)


def start_distribution(chain: Chain, weights: Floats | None = None) -> Floats:
    """The starts' `weights`, equal by default, as a vector over all states."""
    if weights is None:
        weights = np.full(len(chain.starts), 1 / len(chain.starts))
    return np.asarray(np.bincount(chain.starts, weights, chain.size), float)


def distributions(chain: Chain, initial: Floats, inside: Bools, steps: int) -> Iterator[Floats]:
    """Where a run is before each step. One that leaves `inside` is seen there once."""
    forwards = chain.transitions.T
    for _ in range(steps):
        yield initial
        initial = forwards @ (initial * inside)
        if not initial.any():
            break


def visits(chain: Chain, initial: Floats, inside: Bools, horizon: int | None) -> Floats:
    """Expected visits to each state of `inside`, and the probability of leaving to each other."""
    if horizon is not None:
        met, total = reachable(chain.transitions, np.flatnonzero(initial)), np.zeros(chain.size)
        part = replace(chain, transitions=chain.transitions[met][:, met])
        total[met] = sum(distributions(part, initial[met], inside[met], horizon))
        return total
    within = Transient(chain.transitions, inside).visits(initial)
    return np.where(inside, within, initial + chain.transitions.T @ within)
