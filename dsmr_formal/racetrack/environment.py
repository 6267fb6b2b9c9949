"""Racetrack as a Gymnasium environment.

gymnasium.make("dsmr_formal.racetrack.environment:Racetrack-v0", map="ring")
"""

from typing import Any

import gymnasium
import numpy as np

from dsmr_formal.arrays import Array
from dsmr_formal.errors import InputError, require_between, require_choice
from dsmr_formal.files import PathLike
from dsmr_formal.markov.model import CRASH, GOAL
from dsmr_formal.racetrack.catalog import load_map
from dsmr_formal.racetrack.dynamics import ACTIONS, END_STATES, IDLE, Dynamics, at_rest
from dsmr_formal.racetrack.features import FEATURES, Features
from dsmr_formal.racetrack.rewards import EPISODE_LENGTH, Rewards
from dsmr_formal.racetrack.track import Track


class RacetrackEnv(gymnasium.Env[Array, np.int64]):
    """Starts at rest on a random cell, or on `options={"cell": (row, col)}`.

    The last observation of an ended run repeats the one before, and `info["outcome"]` is `goal`
    or `crash`.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        map: Track | PathLike = "ring",
        noise: float | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.track = map if isinstance(map, Track) else load_map(map)
        noise = self.track.noise if noise is None else noise
        if noise is None:
            raise InputError(f"The map {self.track.name} has no noise of its own. Pass noise=.")
        require_between("noise", noise, 0, 1)
        if render_mode is not None:
            require_choice("render_mode", render_mode, self.metadata["render_modes"])
        self.noise, self.render_mode = noise, render_mode
        self._dynamics, self._features = Dynamics(self.track), Features(self.track)
        self._state = at_rest(self.track.cells[:1])
        reach = len(self.track.rows) + len(self.track.rows[0])
        self.observation_space = gymnasium.spaces.Box(-reach, reach, (len(FEATURES),), np.float32)
        self.action_space = gymnasium.spaces.Discrete(len(ACTIONS))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        if options and "cell" in options:
            start = self.track.start_at(options["cell"])
        else:
            start = int(self.np_random.integers(len(self.track.cells)))
        self._state = at_rest(self.track.cells[start : start + 1])
        return self._features(self._state)[0], {}

    def step(self, action: np.int64) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(ACTIONS):
            raise InputError(f"An action is a number from 0 to {len(ACTIONS) - 1}, not {action}.")
        applied = IDLE if self.np_random.random() < self.noise else int(action)
        following = self._dynamics.move(self._state, np.array([[applied]]))[0]
        ends = {END_STATES[GOAL, 0]: "goal", END_STATES[CRASH, 0]: "crash"}
        if outcome := ends.get(following[0, 0]):
            reward = getattr(Rewards, outcome)
            return self._features(self._state)[0], reward, True, False, {"outcome": outcome}
        reward = Rewards.standstill if np.array_equal(following, self._state) else 0.0
        self._state = following
        return self._features(following)[0], reward, False, False, {}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        rows = [list(row) for row in self.track.rows]
        rows[self._state[0, 0]][self._state[0, 1]] = "A"
        return "\n".join("".join(row) for row in rows)


gymnasium.register("Racetrack-v0", f"{__name__}:RacetrackEnv", max_episode_steps=EPISODE_LENGTH)
