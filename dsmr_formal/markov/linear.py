"""Solves the linear systems of a Markov chain."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from dsmr_formal.arrays import Array, Bools, Floats
from dsmr_formal.errors import InputError

ACCURACY = 1e-11
MOST_REFINEMENTS = 60


class Transient:
    """The part `inside` of a chain, which every run leaves in the end."""

    def __init__(self, transitions: sparse.csr_array, inside: Bools) -> None:
        self._size = len(inside)
        self._states = np.flatnonzero(inside)
        if not len(self._states):
            return
        rows = transitions[self._states]
        self._leak = rows @ (~inside).astype(float)
        moves = rows[:, self._states].tocoo()
        away = moves.row != moves.col
        self._moves = sparse.csr_array(
            (moves.data[away], (moves.row[away], moves.col[away])), shape=moves.shape
        )
        # Summing what flows out, where 1 - P(stay) would cancel, keeps rare exits accurate.
        outflow = self._leak + self._moves.sum(axis=1)
        system = (sparse.diags_array(outflow) - self._moves).tocsc()
        try:
            self._factors = splu(
                system, diag_pivot_thresh=0, relax=1, panel_size=1, options={"SymmetricMode": True}
            )
        except RuntimeError:
            raise _too_rare() from None

    def totals(self, gains: Floats) -> Floats:
        """From each state, the expected sum of `gains` over the visits before leaving."""
        totals = np.zeros(self._size)
        gains = gains[self._states]
        if not gains.any():
            return totals
        solution = self._factors.solve(gains)
        for _ in range(MOST_REFINEMENTS):
            correction = self._factors.solve(self._residual(solution, gains))
            solution += correction
            if np.abs(correction).max() <= ACCURACY * np.abs(solution).max():
                totals[self._states] = solution
                return totals
        raise _too_rare()

    def visits(self, initial: Floats) -> Floats:
        """The expected visits to each state before leaving, from the distribution `initial`."""
        visits = np.zeros(self._size)
        if len(self._states):
            visits[self._states] = self._factors.solve(initial[self._states], trans="T")
        return visits

    def _residual(self, solution: Array, gains: Array) -> Array:
        """Written in differences, which are exact between the near-equal values of a loop."""
        moves = self._moves
        sources = np.repeat(np.arange(len(gains)), np.diff(moves.indptr))
        drift = moves.data * (solution[moves.indices] - solution[sources])
        return np.asarray(gains - self._leak * solution + np.bincount(sources, drift, len(gains)))


def _too_rare() -> InputError:
    return InputError(
        "The policy has a loop that runs leave too rarely, about once in 1e16 rounds, for an "
        "exact value in double precision. Use --horizon N or --engine smc."
    )
