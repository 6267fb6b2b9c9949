"""Hands an Mdp to Storm for its optimum."""

import ctypes
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from dsmr_formal.markov.model import GOAL, Mdp, Objective, Optimum

ENGINE = "Storm"
PRECISION = "1/1000000000"
_interrupt_ends_process = False


def let_interrupts_end_process() -> None:
    """Storm never returns to Python for Ctrl-C. A command line may end outright instead."""
    global _interrupt_ends_process
    _interrupt_ends_process = True


@contextmanager
def silenced() -> Iterator[None]:
    """Drop Storm's log, which its C++ code writes to standard output."""
    sys.stdout.flush()
    kept, nowhere = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL) if _interrupt_ends_process else None
    try:
        yield
    finally:
        if handler is not None:
            signal.signal(signal.SIGINT, handler)
        ctypes.CDLL(None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)
        os.close(nowhere)


def optimum(mdp: Mdp, objective: Objective, most_iterations: int) -> Optimum:
    """Storm's sound optimum in every state. An unbounded reward must not be negative.

    Where runs can circle for long, Storm's proof of an upper bound may never close, although its
    values have settled. After `most_iterations` the values are returned with NaN as bounds.
    """
    import stormpy

    horizon = objective.horizon
    if objective.kind == "probability":
        operator, path = "P", 'F "goal"' if horizon is None else f'F<={horizon} "goal"'
    else:
        operator, path = "R", 'F "goal"' if horizon is None else f"C<={horizon}"
    formula = f"{operator}{'max' if objective.maximize else 'min'}=? [{path}]"
    with silenced():
        environment = stormpy.environments.sound()
        solver = environment.solver().min_max()
        solver.precision = stormpy.Rational(PRECISION)
        solver.maximal_number_of_iterations = most_iterations
        result = stormpy.model_checking(
            _model(mdp, objective.kind == "reward"),
            stormpy.parse_property(formula),
            environment=environment,
        )
    values = np.array(result.get_value_vector())
    if horizon is not None:  # A fixed number of steps leaves only rounding.
        rounding = horizon * 1e-15 * np.abs(values).max()
        low, high = values - rounding, values + rounding
    elif result.has_lower_bounds() and result.has_upper_bounds():
        low, high = np.array([result.get_lower_bound_vector(), result.get_upper_bound_vector()])
    else:
        low = high = np.full(mdp.size, np.nan)
    if objective.kind == "probability":
        values, low, high = values.clip(0, 1), low.clip(0, 1), high.clip(0, 1)
    return Optimum(values, low, high, ENGINE)


def _model(mdp: Mdp, with_rewards: bool) -> Any:
    import stormpy

    entries = mdp.transitions.tocoo()
    builder = stormpy.datastructures.SparseMatrixBuilder[float](
        len(mdp.actions), mdp.size, entries.nnz, True, True, mdp.size
    )
    builder.add_next_values(
        entries.row.tolist(),
        entries.col.tolist(),
        entries.data.tolist(),
        mdp.first_choice[:-1].tolist(),
    )
    labels = stormpy.models.StateLabeling(mdp.size)
    for label in ("goal", "init"):
        labels.add_label(label)
        labels.add_label_to_state(label, GOAL)
    rewards = {}
    if with_rewards:
        rewards[""] = stormpy.models.SparseRewardModel[float](
            optional_state_action_reward_vector=mdp.rewards.tolist()
        )
    components = stormpy.models.SparseModelComponents[float](builder.build(), labels, rewards)
    return stormpy.models.SparseMdp[float](components)
