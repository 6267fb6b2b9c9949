"""How the car moves. The explorer, the trainer, the environment and the exports all ask here."""

import numpy as np

from dsmr_formal.arrays import Array, Ints
from dsmr_formal.compiled import kernel
from dsmr_formal.markov.model import CRASH, GOAL
from dsmr_formal.racetrack.track import FINISH, WALL, Track

VARIABLES = ("row", "col", "v_row", "v_col")
ACTIONS = (
    *("up_left", "left", "down_left"),
    *("up", "keep", "down"),
    *("up_right", "right", "down_right"),
)
ACCELERATIONS = np.array([(action % 3 - 1, action // 3 - 1) for action in range(9)])
IDLE = 4
# A run that has ended is in one of these two states, off the map.
END_STATES = np.array([(-1 - GOAL, 0, 0, 0), (-1 - CRASH, 0, 0, 0)], np.int16)


def at_rest(cells: Ints) -> Array:
    """(n, 2) cells as (n, 4) states."""
    return np.pad(cells, ((0, 0), (0, 2))).astype(np.int16)


class Dynamics:
    def __init__(self, track: Track) -> None:
        # Framed by a wall. Road holds its distance in king's moves to the nearest wall or goal,
        # and those hold the row of their end state.
        wall = np.pad(track.tiles(WALL), 1, constant_values=True)
        finish = np.pad(track.tiles(FINISH), 1)
        clear = ~(wall | finish)
        self._ground = np.zeros(wall.shape, np.int16)
        for _ in range(16):
            self._ground += clear
            clear[1:-1] &= clear[:-2] & clear[2:]
            clear[:, 1:-1] &= clear[:, :-2] & clear[:, 2:]
        self._ground[wall], self._ground[finish] = END_STATES[CRASH, 0], END_STATES[GOAL, 0]

    def move(self, states: Array, actions: Ints) -> Array:
        """(n, 4) states and (n, k) actions to the (n, k, 4) next states, without noise."""
        following = np.zeros((*actions.shape, 4), np.int16)
        states, actions = (
            np.array(states, np.int16, order="C"),
            np.array(actions, np.int8, order="C"),
        )
        _move(self._ground, states, actions, following)
        return following


@kernel
def path_offset(step: int, speed: int, steps: int) -> int:
    """round(step * speed / steps), with halves rounded up."""
    return (2 * step * speed + steps) // (2 * steps)


@kernel
def _move(ground: Array, states: Array, actions: Array, following: Array) -> None:
    for i in range(len(states)):
        row, col = states[i, 0], states[i, 1]
        for k in range(actions.shape[1]):
            if row < 0:
                following[i, k, 0] = row
                continue
            v_row = states[i, 2] + actions[i, k] % 3 - 1
            v_col = states[i, 3] + actions[i, k] // 3 - 1
            steps = max(abs(v_row), abs(v_col))
            # A step is one king's move, so the cells within a clearance need no look.
            step = clearance = int(ground[row + 1, col + 1])
            while clearance > 0 and step <= steps:
                clearance = ground[
                    row + 1 + path_offset(step, v_row, steps),
                    col + 1 + path_offset(step, v_col, steps),
                ]
                step += clearance
            if clearance < 0:
                following[i, k, 0] = clearance
            else:
                following[i, k, 0], following[i, k, 1] = row + v_row, col + v_col
                following[i, k, 2], following[i, k, 3] = v_row, v_col
