"""Turns optimal values into choices that reach them."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from dsmr_formal.arrays import Floats, Ints
from dsmr_formal.errors import InputError
from dsmr_formal.markov.model import GOAL, Mdp, Objective
from dsmr_formal.markov.values import values

STEPS_PER_REGRET = 1e7
LEAST_GAIN = 1e-12
MOST_ROUNDS = 200


def regrets(mdp: Mdp, objective: Objective, following: Floats) -> Floats:
    """How much worse each choice is than its state's best, given the values one step later."""
    choice_values = mdp.backup(following)
    return objective.gap(mdp.best(choice_values, objective.maximize)[mdp.owners], choice_values)


def progressing_choices(mdp: Mdp, objective: Objective, optimal: Floats) -> Ints:
    """For each state, a choice that keeps the `optimal` value and gets somewhere.

    Keeping the value is not enough: standing still keeps it for ever and never arrives. So where
    the aim is GOAL, each state takes the first choice of a cheapest path there, on which regret
    costs far more than time.
    """
    regret = regrets(mdp, objective, optimal)
    choices = mdp.best_choices(regret, maximize=False)
    wants_goal = objective.maximize == (objective.kind == "probability")
    if not wants_goal:
        return choices
    # Nodes are the states and then the choices, and edges point from effect to cause.
    steps = mdp.transitions.tocoo()
    usable = np.flatnonzero(np.isfinite(regret)).astype(np.int32)
    costs = np.concatenate([1 - np.log(steps.data), 1 + STEPS_PER_REGRET * regret[usable]])
    effects = np.concatenate([steps.col, mdp.size + usable])
    causes = np.concatenate([mdp.size + steps.row, mdp.owners[usable]])
    size = mdp.size + len(regret)
    graph = sparse.csr_array((costs, (effects, causes)), shape=(size, size))
    through = csgraph.dijkstra(graph, indices=GOAL, return_predecessors=True)[1][: mdp.size]
    return np.where(through >= 0, through - mdp.size, choices)


def optimal_choices(mdp: Mdp, objective: Objective, optimal: Floats) -> tuple[Ints, Floats]:
    """Choices that no single change improves, and their exact values. For no horizon.

    This is policy iteration. From nearly `optimal` values it takes a round or two.
    """
    choices = progressing_choices(mdp, objective, optimal)
    for _ in range(MOST_ROUNDS):
        achieved = values(mdp.under(choices), objective)
        regret = regrets(mdp, objective, achieved)
        scale = np.maximum(1, np.where(np.isfinite(achieved), np.abs(achieved), 0))
        better = regret[choices] > LEAST_GAIN * scale
        if not better.any():
            return choices, achieved
        choices = np.where(better, mdp.best_choices(regret, maximize=False), choices)
    raise InputError(
        f"The optimal policy did not settle in {MOST_ROUNDS} rounds. Bound the runs with a horizon."
    )
