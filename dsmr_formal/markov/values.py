"""Exact values of a Markov chain."""

from collections.abc import Iterator

import numpy as np

from dsmr_formal.arrays import Bools, Floats
from dsmr_formal.markov.linear import Transient
from dsmr_formal.markov.model import CRASH, ENDS, GOAL, Chain, Objective


def running(chain: Chain) -> Bools:
    """The states in which a run has not ended and still can."""
    return ~chain.trapped & (np.arange(chain.size) >= ENDS)


def deciding(chain: Chain, objective: Objective) -> Bools:
    """The states in which what happens next still bears on the objective."""
    if objective.kind == "reward" and objective.horizon is not None:
        return np.arange(chain.size) >= ENDS
    return running(chain)


def outcomes(chain: Chain, horizon: int | None) -> dict[str, Floats]:
    """For each state, P(`goal`), P(`crash`), P(`stall`), P(`timeout`), and `goal_steps`.

    A run has stalled once it can no longer end. `goal_steps` is the expected length of a run,
    counting those that miss the goal as 0.
    """
    live = running(chain)
    table = np.zeros((chain.size, 5))
    table[GOAL, 0] = table[CRASH, 1] = table[chain.trapped, 2] = 1
    if horizon is None:
        transient = Transient(chain.transitions, live)

        def reach(ends: Floats) -> Floats:
            possible = chain.reaching(np.flatnonzero(ends))  # However rare, it is not 0.
            later = transient.totals(chain.transitions @ ends)
            return np.asarray(np.maximum(ends + later, 1e-300 * possible))

        table[:, :3] = np.transpose([reach(ends) for ends in table.T[:3]])
        table[:, 4] = transient.totals(table[:, 0])
    else:
        table[live, 3] = 1
        for _ in range(horizon):
            table = chain.transitions @ table
            table[ENDS:, 4] += table[ENDS:, 0]
            if not table[:, 3].any():
                break
    table[:, :4] /= table[:, :4].sum(axis=1, keepdims=True)  # What is certain becomes exactly 1.
    return dict(zip(("goal", "crash", "stall", "timeout", "goal_steps"), table.T, strict=True))


def values(chain: Chain, objective: Objective) -> Floats:
    """The objective's value in each state."""
    result = objective.final_values(chain.size)
    if objective.horizon is not None:
        for _ in range(objective.horizon):
            result, earlier = chain.rewards + chain.transitions @ result, result
            if np.array_equal(result, earlier):
                break
        return result.clip(0, 1) if objective.kind == "probability" else result
    if objective.kind == "probability":
        gains = chain.transitions @ result
        return (result + Transient(chain.transitions, running(chain)).totals(gains)).clip(0, 1)
    endless = chain.reaching(np.append(np.flatnonzero(chain.trapped), CRASH))
    result = Transient(chain.transitions, running(chain) & ~endless).totals(chain.rewards)
    return np.where(endless, np.inf, result)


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
        return sum(distributions(chain, initial, inside, horizon), np.zeros(chain.size))
    within = Transient(chain.transitions, inside).visits(initial)
    return np.where(inside, within, initial + chain.transitions.T @ within)
