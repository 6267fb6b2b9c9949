"""A Racetrack map."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dsmr_formal.arrays import Array, Bools
from dsmr_formal.errors import InputError

WALL, ROAD, START, FINISH, INTEREST = "x.sgi"


@dataclass(frozen=True, repr=False)
class Track:
    """`rows` of the tiles x . s g i, top first.

    `name` is what `map` takes to find it, and `noise` is the catalog's, if it has one.
    """

    rows: tuple[str, ...]
    name: str
    file: str
    noise: float | None = None

    def __repr__(self) -> str:
        return f"<Track {self.name}: {len(self.rows)} x {len(self.rows[0])}>"

    def __str__(self) -> str:
        return "\n".join(self.rows)

    def tiles(self, kinds: str) -> Bools:
        """(rows, cols): where the tile is one of `kinds`."""
        grid = np.frombuffer("".join(self.rows).encode(), np.uint8).reshape(len(self.rows), -1)
        return np.isin(grid, list(kinds.encode()))

    @cached_property
    def cells(self) -> Array:
        """(n, 2): the row and column of each cell from which runs start, in reading order."""
        return np.argwhere(~self.tiles(WALL + FINISH))

    def start_at(self, cell: Sequence[int]) -> int:
        """The place of (row, col) in `cells`."""
        found = np.flatnonzero(len(cell) == 2 and (self.cells == cell).all(axis=1))
        if not len(found):
            raise InputError(
                f"No run starts at {tuple(cell)} on {self.name}. A cell is ROW,COL on the road, "
                "counted from 0."
            )
        return int(found[0])

    @cached_property
    def regions(self) -> dict[str, Bools]:
        """Which of `cells` lie on the start line, and in the region of interest."""
        line, interest = (self.tiles(kind)[tuple(self.cells.T)] for kind in (START, INTEREST))
        regions = {"start_line": line, "region": interest if interest.any() else line}
        return {name: cells for name, cells in regions.items() if cells.any()}

    def longest_way(self) -> int:
        """The steps to a goal at speed 1, from the furthest cell that has a way there."""
        from scipy.sparse import csgraph, diags_array

        free = np.pad(~self.tiles(WALL), 1)
        size, width, keep = free.size, free.shape[1], diags_array(free.ravel().astype(float))
        beside = diags_array(
            [1.0] * 4, offsets=[1, width - 1, width, width + 1], shape=(size, size)
        )
        goals = np.flatnonzero(np.pad(self.tiles(FINISH), 1))
        steps = csgraph.dijkstra(keep @ beside @ keep, False, goals, min_only=True)
        return int(steps[np.isfinite(steps)].max())

    @property
    def first_start(self) -> int:
        """The place in `cells` of the start line's first cell, or else of the first cell."""
        return int(self.regions["start_line"].argmax()) if "start_line" in self.regions else 0

    @cached_property
    def grid_hash(self) -> str:
        """Names the walls and goals, which is all that a policy can tell of a map."""
        plain = str(self).replace(START, ROAD).replace(INTEREST, ROAD)
        return hashlib.sha256(plain.encode()).hexdigest()[:16]
