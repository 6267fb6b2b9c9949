"""Solves the linear systems of a Markov chain."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from dsmr_formal.arrays import Array, Bools, Floats
from dsmr_formal.compiled import kernel
from dsmr_formal.errors import InputError

ACCURACY = 1e-11
MOST_REFINEMENTS = 60
FACTORISED_STATES = 20_000
"""A larger system is swept if that converges in time, because its factors may fill the memory."""
MOST_SWEEPS = 3_000
SWEEP_ERROR = 1e-13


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
        self._outflow = self._leak + self._moves.sum(axis=1)
        self._sweeps = self._sweeps_needed() if len(self._states) > FACTORISED_STATES else None
        if self._sweeps is not None:
            return
        system = (sparse.diags_array(self._outflow) - self._moves).tocsc()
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
        if self._sweeps is not None:
            totals[self._states] = self._swept(self._moves, gains, self._sweeps)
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
        initial = initial[self._states]
        if len(initial) and self._sweeps is not None:
            visits[self._states] = self._swept(self._moves.T.tocsr(), initial, self._sweeps)
        elif len(initial):
            visits[self._states] = self._factors.solve(initial, trans="T")
        return visits

    def _sweeps_needed(self) -> int | None:
        """Sweeps are monotone, so what they leave of an error of 1 everywhere bounds any error."""
        moves = self._moves
        error, nothing = np.ones(len(self._states)), np.zeros(len(self._states))
        for done in range(1, MOST_SWEEPS + 1):
            _sweep(moves.indptr, moves.indices, moves.data, self._outflow, nothing, error)
            if error.max() <= SWEEP_ERROR:
                return done
        return None

    def _swept(self, moves: sparse.csr_array, gains: Floats, sweeps: int) -> Floats:
        solution = np.zeros(len(gains))
        for _ in range(sweeps):
            _sweep(moves.indptr, moves.indices, moves.data, self._outflow, gains, solution)
        return solution

    def _residual(self, solution: Array, gains: Array) -> Array:
        """Written in differences, which are exact between the near-equal values of a loop."""
        moves = self._moves
        sources = np.repeat(np.arange(len(gains)), np.diff(moves.indptr))
        drift = moves.data * (solution[moves.indices] - solution[sources])
        return np.asarray(gains - self._leak * solution + np.bincount(sources, drift, len(gains)))


@kernel
def _sweep(
    first: Array, targets: Array, chances: Array, outflow: Array, gains: Array, x: Array
) -> None:
    """Gauss-Seidel, there and back."""
    for turn in range(2 * len(x)):
        state = np.uint64(min(turn, 2 * len(x) - 1 - turn))
        total = gains[state]
        for entry in range(np.uint64(first[state]), np.uint64(first[state + np.uint64(1)])):
            total += chances[entry] * x[np.uint64(targets[entry])]
        # Processors are many times slower on subnormal numbers.
        x[state] = total / outflow[state] if abs(total) > 1e-200 else 0.0


def _too_rare() -> InputError:
    return InputError(
        "The policy has a loop that runs leave too rarely, about once in 1e16 rounds, for an "
        "exact value in double precision. Use --horizon N or --engine smc."
    )
