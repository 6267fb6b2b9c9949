"""The 15 numbers that a policy sees."""

import numpy as np

from dsmr_formal.arrays import Array, Bools, Ints
from dsmr_formal.racetrack.dynamics import ACCELERATIONS, ACTIONS, IDLE, VARIABLES
from dsmr_formal.racetrack.track import FINISH, WALL, Track

DIRECTIONS = [action for action in range(9) if action != IDLE]
FEATURES = (
    *VARIABLES,
    *(f"wall_{ACTIONS[action]}" for action in DIRECTIONS),
    *("goal_row", "goal_col", "goal_distance"),
)


class Features:
    def __init__(self, track: Track) -> None:
        wall = track.tiles(WALL)
        walls = [_steps_to_wall(wall, *ACCELERATIONS[action]) for action in DIRECTIONS]
        self._by_cell = np.stack(
            [*walls, *_nearest_goal(track.tiles(FINISH))], axis=-1, dtype=np.float32
        )

    def __call__(self, states: Array) -> Array:
        """(n, 4) states on the map to (n, 15) features."""
        return np.hstack([states, self._by_cell[states[:, 0], states[:, 1]]], dtype=np.float32)


def _steps_to_wall(wall: Bools, down: int, right: int) -> Ints:
    if down == 0:
        return _steps_to_wall(wall.T, right, down).T
    height, width = wall.shape
    free = np.zeros((height + 2, width + 2), np.int16)  # Road cells in a line from here.
    steps = np.empty(wall.shape, np.int16)
    for row in range(height)[::-down]:
        steps[row] = 1 + free[row + 1 + down, 1 + right : 1 + right + width]
        free[row + 1, 1:-1] = np.where(wall[row], 0, steps[row])
    return steps


def _nearest_goal(goal: Bools) -> tuple[Ints, Ints, Ints]:
    """The row offset, column offset and Manhattan distance, the first goal winning a tie."""
    # distance * size + goal's index orders by both, and a Manhattan distance splits by axis.
    size = goal.size
    rank = np.where(goal, np.arange(size).reshape(goal.shape), size * sum(goal.shape))
    for _ in range(2):
        ramp = size * np.arange(rank.shape[1])
        from_left = np.minimum.accumulate(rank - ramp, axis=1) + ramp
        from_right = np.minimum.accumulate((rank + ramp)[:, ::-1], axis=1)[:, ::-1] - ramp
        rank = np.minimum(from_left, from_right).T
    rows, cols = np.indices(goal.shape)
    goal_row, goal_col = np.divmod(rank % size, goal.shape[1])
    return goal_row - rows, goal_col - cols, rank // size
