"""Bounds on the optimum from the part of a world that matters.

The explored part is solved twice: with all states beyond it taken for GOAL, and for CRASH. The
optimum lies between the two. The part grows where the more hopeful solution's runs leave it. For a
probability, a second part follows one policy, which closes the other side sooner in deep worlds.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from dsmr_formal.arrays import Array, Floats
from dsmr_formal.errors import InputError
from dsmr_formal.markov.committed import Committed
from dsmr_formal.markov.exploration import Choices, Expandable
from dsmr_formal.markov.model import CRASH, ENDS, GOAL, Mdp, Objective, Optimum
from dsmr_formal.markov.optimum import certified_optimum
from dsmr_formal.markov.part import Part
from dsmr_formal.markov.precision import BeyondPrecisionError
from dsmr_formal.progress import Progress

GROWTH = 0.6
FLOW_WORK = 10**8
ALONE_UP_TO = 10_000
"""So many states are explored before the second part begins."""
LESSER_SHARE = 0.15
"""Of the time, for the part that has lately narrowed the bounds less."""


class NoBoundsError(InputError):
    def __init__(self) -> None:
        super().__init__(
            "A reward that is total, has a horizon or can be negative has no bounds from a part "
            "of the world. Leave out `seconds`, or raise `max_states`."
        )


def bounded_optimum(
    world: Expandable,
    choices: Callable[[Array], Choices],
    objective: Objective,
    seconds: float,
    ceiling: float,
) -> tuple[Optimum, int]:
    """At the starts, and the number of explored states. It stops early once the bounds meet.

    No state's reward is above the `ceiling`.
    """
    if not _has_bounds(objective):
        raise NoBoundsError
    deadline, progress = time.monotonic() + seconds, Progress()
    parts = Part(world, choices), Part(world, choices)
    rounds = _hoping(parts[0], objective, ceiling)
    found = own = next(rounds)
    turns = rounds, _committing(Committed(parts[1], objective), objective, lambda: found)
    (spent, last, rates), usable = np.zeros((3, 2)), objective.kind == "probability"
    while not found.tight and not parts[0].explored.all():
        began, sizes = time.monotonic(), np.array([part.size for part in parts])
        able = (began + (1 + GROWTH) * last < deadline) & (sizes < world.max_states)
        able[1] &= usable and objective.horizon is None and sizes[0] > ALONE_UP_TO
        if not able.any():
            break
        shares = np.array([1 - LESSER_SHARE, LESSER_SHARE])[:: 1 if rates[0] > rates[1] else -1]
        turn = int(np.where(able, spent / shares, np.inf).argmin())
        latest, width = next(turns[turn]), found.widths.mean()
        own, last[turn] = own if turn else latest, time.monotonic() - began
        low, high = np.maximum(found.low, latest.low), np.minimum(found.high, latest.high)
        found = replace(own, values=own.values.clip(low, high), low=low, high=high)
        spent = spent * 0.9 + last * (np.arange(2) == turn)
        if np.isfinite(width):
            rates[turn] = (rates[turn] + (width - found.widths.mean()) / last[turn]) / 2
        progress("{:,} states: from {:.6g} to {:.6g}", sizes.sum(), low.mean(), high.mean())
    states = sum(int(part.explored.sum()) - ENDS for part in parts)
    engine = f"{found.engine}, on {states:,} explored states"
    return replace(found, engine=engine, from_a_part=True), states


def settling_states(
    world: Expandable, choices: Callable[[Array], Choices], objective: Objective, most: int
) -> Array | None:
    """Those of a part in which the bounds meet, if it has met no more than the `most`."""
    part = Part(world, choices)
    rounds = _hoping(part, objective, np.inf)
    while _has_bounds(objective) and part.size <= most:
        with suppress(BeyondPrecisionError):
            if next(rounds).tight:
                return part.states()
            if not part.explored.all():
                continue
        break
    return None


def _has_bounds(objective: Objective) -> bool:
    return objective.kind == "probability" or (objective.horizon is None and not objective.endless)


def _hoping(part: Part, objective: Objective, ceiling: float) -> Iterator[Optimum]:
    steering = CRASH if objective.kind == "probability" and not objective.maximize else GOAL
    weights = part.initial()
    while True:
        part.grow(weights, GROWTH)
        explored, rows = part.explored, part.rows()
        inside = explored, rows, part.count[: part.size][explored]
        ends = (CRASH, GOAL) if objective.kind == "probability" else (GOAL, CRASH)
        mdps = {end: part.mdp(end, *inside) for end in ends}
        if np.isfinite(ceiling):
            rest = ceiling * (part.moves @ ~explored)[rows]
            mdps[CRASH] = replace(mdps[GOAL], rewards=mdps[GOAL].rewards + rest)
            steering = CRASH if objective.maximize else GOAL
        solved = {end: certified_optimum(mdp, objective) for end, mdp in mdps.items()}
        low, high = (solved[end].at(mdps[end].starts) for end in ends)
        values = (low if objective.maximize else high).values
        yield Optimum(values, low.low, high.high, low.engine, scale=low.scale)
        weights = _outflow(part, mdps[steering], solved[steering].values, objective)


def _committing(
    committed: Committed, objective: Objective, known: Callable[[], Optimum]
) -> Iterator[Optimum]:
    """A proof costs more than a round, so it waits until far fewer runs leave."""
    while True:
        size, leaving = committed.part.size, committed.leaving
        for _ in range(4):
            committed.advance()
            if committed.leaving <= leaving / 2 or committed.part.size > 1.3 * size:
                break
        found = known()
        with suppress(BeyondPrecisionError):
            bound = committed.bound()
            found = replace(found, low=bound) if objective.maximize else replace(found, high=bound)
        if committed.leaving < found.widths.mean() / 4:
            committed.dare_more()
        yield found


def _outflow(part: Part, mdp: Mdp, values: Floats, objective: Objective) -> Floats:
    """For each state beyond the part, the chance that runs with the best choices get there."""
    worth, owners = mdp.backup(values), np.flatnonzero(part.explored)[mdp.owners]
    regret = objective.gap(mdp.best(worth, objective.maximize)[mdp.owners], worth)
    taken = np.where(regret <= 1e-9 * np.abs(np.nan_to_num(worth, posinf=0)), 1.0, 1e-6)
    taken = taken / np.bincount(mdp.owners, taken)[mdp.owners] * (mdp.owners >= ENDS)
    mixing = csr_array((taken, (owners, part.rows())), (part.size, len(taken)))
    forwards = (mixing @ part.moves).T.tocsr()
    where = total = part.initial()
    for _ in range(min(objective.horizon or 2000, max(100, FLOW_WORK // forwards.nnz))):
        where = forwards @ where
        total = total + where
        if where.sum() < 1e-12:
            break
    return np.asarray(total + 1e-300)  # Every state has its turn in the end.
