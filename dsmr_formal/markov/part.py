"""The part of a world that has been explored, with all choices of its states."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from dsmr_formal.arrays import Array, Bools, Floats, Ints, enlarged
from dsmr_formal.errors import InputError
from dsmr_formal.markov.exploration import Choices, Expandable, Numbering
from dsmr_formal.markov.model import ENDS, Mdp

LEAST_GROWTH, PIECES = 256, 48
Share = Callable[[Ints, Choices, Ints], Floats]
"""From new states, their choices and those ones' targets, to the share of runs that each gets."""


def evenly(states: Ints, found: Choices, targets: Ints) -> Floats:
    return 1 / np.bincount(found.rows)[found.rows]


class Part:
    """States are numbered as they are met. An explored one has a `count` of choices, which are
    rows of `moves` from its `first` on.
    """

    def __init__(self, world: Expandable, choices: Callable[[Array], Choices]) -> None:
        self._world, self._choices, self._known = world, choices, Numbering(world)
        self.starts = self._known.add(world.start_states)
        self.first = np.arange(self.size, dtype=np.int32)
        self.count = (self.first < ENDS).astype(np.int32)
        self.moves, self.rewards = csr_array(np.eye(ENDS, self.size)), np.zeros(ENDS)

    @property
    def size(self) -> int:
        return self._known.size

    @property
    def explored(self) -> Bools:
        return self.count[: self.size] > 0

    def states(self) -> Array:
        """The explored ones in which runs go on."""
        return self._known.states(np.flatnonzero(self.explored)[ENDS:])

    def initial(self) -> Floats:
        return np.bincount(self.starts, minlength=self.size) / len(self.starts)

    def grow(self, weights: Array, growth: float, share: Share = evenly) -> None:
        """The heaviest unexplored states first. Each hands its weight on to its successors."""
        explored, moves, made = self.explored, self.moves, self.moves.shape[0]
        wanted = max(LEAST_GROWTH, int(growth * explored.sum()))
        frontier, piece = np.flatnonzero(~explored & (weights > 0)), wanted // PIECES
        weights = weights[frontier]
        parts: list[tuple[Array, ...]] = [
            (self.rewards, np.diff(moves.indptr), moves.indices, moves.data)
        ]
        for _ in range(8 * PIECES):
            if wanted <= 0 or not len(frontier):
                break
            order = np.argpartition(-weights, min(piece, len(frontier)) - 1)
            states, (now, later) = frontier[order[:piece]], np.split(order, [piece])
            found = self._choices(self._known.states(states))
            targets = self._known.add(found.successors)
            self.first, self.count = (enlarged(x, self.size) for x in (self.first, self.count))
            self.count[states] = counts = np.bincount(found.rows)
            self.first[states] = made + counts.cumsum() - counts
            made, wanted = made + len(found.rows), wanted - len(states)
            parts.append((found.rewards, found.widths, targets, found.chances))
            passed = weights[now][found.rows] * share(states, found, targets)
            passed = passed.repeat(found.widths) * found.chances
            new = (passed > 0) & (self.count[targets] == 0)
            frontier, places = np.unique(np.append(frontier[later], targets[new]), False, True)
            weights = np.bincount(places, np.append(weights[later], passed[new]))
        self.rewards, widths, targets, chances = map(np.concatenate, zip(*parts, strict=True))
        pointers = np.append(0, widths.cumsum()).astype(np.int32)
        self.moves = csr_array((chances, targets.astype(np.int32), pointers), (made, self.size))
        if self.rewards.min() < 0:
            raise InputError(f"{self._world.name} has negative rewards, which need a horizon.")

    def rows(self) -> Ints:
        """The choices, in the order of their states."""
        counts = self.count[: self.size]
        offsets = self.first[: self.size] - (counts.cumsum() - counts)
        return np.asarray(offsets.repeat(counts) + np.arange(len(self.rewards)))

    def mdp(self, beyond: int, inside: Bools, rows: Ints, counts: Ints) -> Mdp:
        """The states `inside`, with so many of `rows` each. All others are merged into `beyond`."""
        numbers = np.where(inside, np.cumsum(inside) - 1, beyond).astype(np.int32)
        moves, first = self.moves[rows], np.append(0, counts.cumsum())
        arrays = moves.data, numbers[moves.indices], moves.indptr
        transitions = csr_array(arrays, (len(rows), len(counts)))
        transitions.sum_duplicates()
        ranks, states = np.arange(len(rows)) - first[:-1].repeat(counts), np.zeros((len(counts), 0))
        starts = numbers[self.starts]
        return Mdp(states, first, ranks, counts.max(), transitions, starts, self.rewards[rows])
