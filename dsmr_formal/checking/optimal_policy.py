"""The optimal policy as a table, checked to reach its value."""

from dataclasses import replace

import numpy as np

from dsmr_formal.checking.world import World, decider
from dsmr_formal.markov.model import ENDS
from dsmr_formal.markov.strategy import optimal_choices, progressing_choices
from dsmr_formal.markov.values import values
from dsmr_formal.policies.policy import PolicyInfo
from dsmr_formal.policies.table import TablePolicy

TOLERANCE = 1e-6


def optimal_table(world: World, info: PolicyInfo) -> tuple[TablePolicy | None, float]:
    """The table, if it comes within TOLERANCE of the optimum at each start, and its worst gap.

    With a horizon it may not: the optimum then sees the clock, and a table does not.
    """
    mdp, objective, optimal = world.mdp, world.objective, world.optimum.values
    if objective.horizon is None:
        choices, _ = optimal_choices(mdp, objective, optimal)
    else:
        choices = progressing_choices(mdp, replace(objective, horizon=None), optimal)
    if mdp.size == ENDS:
        return None, 0.0
    table = TablePolicy(mdp.states[ENDS:], mdp.actions[choices[ENDS:]], info)
    chain = world.chain(decider(world, table))
    optimal = optimal[mdp.starts]
    gaps = objective.gap(optimal, values(chain, objective)[chain.starts])
    reached = gaps <= TOLERANCE * np.maximum(1, np.nan_to_num(np.abs(optimal), posinf=1))
    return table if reached.all() else None, max(0.0, float(gaps.max()))
