"""A map with its noise, as a finite world."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dsmr_formal.arrays import Array, Bools, Floats, Ints
from dsmr_formal.errors import InputError, require_between, require_count
from dsmr_formal.markov import storm
from dsmr_formal.markov.exploration import CHUNK, Expansion
from dsmr_formal.markov.index import StateNumbers
from dsmr_formal.markov.model import (
    ENDS,
    LONGEST_HORIZON,
    MOST_STATES,
    TOLERANCE,
    Chain,
    Mdp,
    Objective,
    Optimum,
    TooManyStatesError,
)
from dsmr_formal.markov.optimum import unbeaten
from dsmr_formal.markov.precision import rounding
from dsmr_formal.markov.slippery import SlipperyMdp
from dsmr_formal.policies.policy import Policy
from dsmr_formal.racetrack.catalog import shipped_policy_file
from dsmr_formal.racetrack.description import MapDescription
from dsmr_formal.racetrack.dynamics import (
    ACCELERATIONS,
    ACTIONS,
    END_STATES,
    IDLE,
    VARIABLES,
    Dynamics,
    at_rest,
)
from dsmr_formal.racetrack.features import FEATURES, Features
from dsmr_formal.racetrack.jani import jani_text
from dsmr_formal.racetrack.prism import prism_model, prism_properties
from dsmr_formal.racetrack.rewards import EPISODE_LENGTH, mean_returns
from dsmr_formal.racetrack.track import FINISH, WALL, Track
from dsmr_formal.statistics.requirement import Requirement
from dsmr_formal.world import WORTH_BUILDING, World

STORM_STATES = 60_000
"""Beyond this, handing the model to Storm takes longer than solving it here."""
STORM_ITERATIONS = 300
GENERAL_SHARE = 10
"""The general Mdp takes about this many times the memory of the compact one."""
SMALL_MAP = 10_000


class Racetrack(World):
    kind, never_changes = "map", True
    variable_names, action_names = VARIABLES, ACTIONS
    restricts_actions, least_episode_length, episodes_end_early = False, 1, True

    def __init__(self, track: Track, noise: float, max_states: int = MOST_STATES) -> None:
        require_between("noise", noise, 0, 1)
        require_count("max_states", max_states, 1, 2**30)
        self.track, self.noise, self.max_states = track, float(noise), int(max_states)
        self.name, self.objective, self.start_states = track.name, Objective(), at_rest(track.cells)

    @cached_property
    def _features(self) -> Features:
        return Features(self.track)

    @cached_property
    def _dynamics(self) -> Dynamics:
        return Dynamics(self.track)

    def expand(self, states: Array, actions: Ints) -> Expansion:
        chances = np.tile([1.0 - self.noise, self.noise], (len(states), 1))
        return Expansion(
            self._dynamics.move(states, _chosen_or_idle(actions)), chances, np.zeros(len(states))
        )

    def ends(self, states: Array) -> Ints:
        return np.where(states[:, 0] < 0, -1 - states[:, 0], ENDS)

    def features(self, states: Array) -> Array:
        return self._features(states)

    def input_names(self) -> tuple[str, ...]:
        return FEATURES

    def last_states(self, states: Array, actions: Ints, successors: Array) -> Array:
        """The last move happens in full, as in the exported models."""
        speeds = states[:, None, 2:] + ACCELERATIONS[_chosen_or_idle(actions)]
        return np.concatenate([states[:, None, :2] + speeds, speeds], axis=2).astype(states.dtype)

    def requirement(self, given: float | str) -> Requirement:
        required = super().requirement(given)
        if not required.at_least:
            raise InputError(
                "On a map, `require` is the least goal probability, as in '>=0.9'. That also "
                "keeps crashes at 0.1 or below."
            )
        return required

    def describe(self) -> MapDescription:
        track = self.track
        return MapDescription(
            type=self.kind,
            name=self.name,
            variables=VARIABLES,
            actions=ACTIONS,
            file=track.file,
            noise=self.noise,
            inputs=FEATURES,
            grid_hash=track.grid_hash,
            grid=track.rows,
        )

    def options(self) -> dict[str, Any]:
        limit = None if self.max_states == MOST_STATES else self.max_states
        return {"map": self.name, "noise": self.noise} | super().options() | {"max_states": limit}

    def identity(self) -> dict[str, Any]:
        return {"map": self.track.name, "grid_hash": self.track.grid_hash, "noise": self.noise}

    def adopt(self, policy: Policy, transfer: bool) -> Policy:
        trained_on, source = policy.info.trained_on, policy.info.source
        if trained_on and trained_on.get("grid_hash") != self.track.grid_hash and not transfer:
            other = next((trained_on[k] for k in ("map", "model", "task") if k in trained_on), "?")
            raise InputError(
                f"The policy {source} was trained on {other}, which is not the grid of "
                f"{self.track.name}. Add `transfer=True` to use it here."
            )
        return policy

    def own_policy(self) -> tuple[Path, str] | None:
        file = shipped_policy_file(self.track)
        return (file, f"models/policies/{file.name} (shipped)") if file else None

    def regions(self) -> dict[str, Bools]:
        return self.track.regions

    def places(self, states: Array) -> Ints:
        cells = self.track.cells
        numbers = np.zeros(cells.max(axis=0) + 1, int)
        numbers[tuple(cells.T)] = np.arange(len(cells))
        return np.asarray(numbers[states[:, 0], states[:, 1]])

    def start_at(self, cell: Sequence[int]) -> int:
        return self.track.start_at(cell)

    def path_measures(self, chain: Chain | None, whole: bool) -> dict[str, Floats]:
        unknown = np.full(len(self.start_states), np.nan)
        shortest = self.compact.shortest_paths() if whole else unknown
        return {"mean_return": mean_returns(chain) if chain else unknown, "shortest_path": shortest}

    def for_learning(
        self, episode_length: int | None, begun: Mapping[str, Any], built: bool
    ) -> World:
        """Runs are judged within 100 steps, or more where the map's paths are that long."""
        world = super().for_learning(episode_length, begun, built)
        if self.objective.horizon is not None:
            return world
        if episode_length is None and not built:
            episode_length = max(EPISODE_LENGTH, self.track.longest_way())
        elif episode_length is None:
            longest = int(np.nan_to_num(self.compact.shortest_paths()).max())
            episode_length = EPISODE_LENGTH if longest <= 0.6 * EPISODE_LENGTH else 3 * longest
        require_count("episode_length", episode_length, 1, LONGEST_HORIZON)
        return world.within(episode_length)

    def intended_successors(self) -> Ints:
        return self.compact.successors.ravel()

    def exported(self, format: str) -> str | None:
        if format == "jani":
            return jani_text(self.track, self.noise, self.objective.horizon)
        return prism_model(self.track, self.noise) if format == "prism" else None

    def properties_text(self, format: str, chain: bool) -> str | None:
        return (
            prism_properties(self.objective.horizon, chain) if chain or format != "jani" else None
        )

    def annotations(self) -> tuple[dict[str, Bools], dict[str, Floats]]:
        return {}, {}

    def main_start(self) -> int:
        return self.track.first_start

    @cached_property
    def compact(self) -> SlipperyMdp:
        """The whole MDP in a tenth of the memory."""
        return self._compact(self.max_states)

    @cached_property
    def worth_building(self) -> bool:
        given = self.max_states != MOST_STATES
        limit = self.max_states // GENERAL_SHARE if given else WORTH_BUILDING
        with suppress(TooManyStatesError):
            vars(self)["compact"] = vars(self).get("compact") or self._compact(limit)
            return len(self.compact.states) <= limit
        return False

    def _compact(self, limit: int) -> SlipperyMdp:
        if len(self.track.cells) > SMALL_MAP and _fewest_states(self.track) > limit:
            raise TooManyStatesError(f"The map {self.track.name}", limit)
        states, successors, starts = self._explore(limit)
        # By velocity and then in reading order, a sweep reads its nine successors in sequence.
        order = np.append(np.arange(ENDS), ENDS + np.argsort(_keys(states[ENDS:, [1, 0, 2, 3]])))
        rank = np.empty(len(order), np.int32)
        rank[order] = np.arange(len(order), dtype=np.int32)
        renumbered = np.empty_like(successors)
        for first in range(0, len(order), CHUNK):
            renumbered[first : first + CHUNK] = rank[successors[order[first : first + CHUNK]]]
        return SlipperyMdp(states[order], renumbered, IDLE, self.noise, rank[starts])

    @cached_property
    def mdp(self) -> Mdp:
        if len(self.compact.states) * GENERAL_SHARE > self.max_states:
            raise InputError(
                f"The map {self.track.name} has {len(self.compact.states) - ENDS:,} states, and "
                f"this job takes at most one {GENERAL_SHARE}th of the limit of "
                f"{self.max_states:,}. Raise the limit with `max_states`."
            )
        return self.compact.mdp()

    @property
    def starts(self) -> Ints:
        return self.compact.starts

    @cached_property
    def optimum(self) -> Optimum:
        if len(self.compact.states) > STORM_STATES:
            return self.compact.optimum(self.objective.horizon)
        mdp = self.compact.mdp()
        storms = storm.optimum(mdp, self.objective, STORM_ITERATIONS)
        if self.objective.horizon is not None:
            return storms
        # Storm's proof leaves out rounding. Its lower bound is an iteration from below.
        high = unbeaten(mdp, mdp.rewards, storms.high, STORM_ITERATIONS) if storms.tight else None
        if high is not None:
            slack = STORM_ITERATIONS * rounding(mdp.transitions) * (storms.low < 1)
            return replace(storms, low=storms.low * (1 - slack), high=high)
        ours = self.compact.optimum(self.objective.horizon)
        if np.abs(storms.values - ours.values).max() > TOLERANCE / 10:
            return ours
        values = storms.values.clip(ours.low, ours.high)
        return Optimum(values, ours.low, ours.high, f"{storms.engine}, bounds by {ours.engine}")

    def _explore(self, limit: int) -> tuple[Array, Ints, Ints]:
        """Without noise: the states, their (size, actions) successors, and the starts."""
        index, width = StateNumbers(self.start_states), len(ACTIONS)
        successors = [np.repeat(index.add(END_STATES)[:, None], width, axis=1)]
        starts = index.add(self.start_states)
        done = ENDS
        while done < len(index):
            if len(index) - ENDS > limit:
                raise TooManyStatesError(f"The map {self.track.name}", limit)
            states = index.states(slice(done, done + CHUNK))
            following = self._dynamics.move(
                states, np.broadcast_to(np.arange(width), (len(states), width))
            )
            successors.append(index.add(following.reshape(-1, states.shape[1])).reshape(-1, width))
            done += len(states)
        return index.states(), np.concatenate(successors), starts


def _chosen_or_idle(actions: Ints) -> Ints:
    return np.stack([actions, np.full(len(actions), IDLE)], axis=1)


def _fewest_states(track: Track) -> int:
    """A quick lower bound. Each speed whose run-up fits around a cell occurs on both axes there."""
    from scipy.ndimage import distance_transform_cdt

    clearance = distance_transform_cdt(np.pad(~track.tiles(WALL + FINISH), 1))
    speed = (np.sqrt(8 * (clearance[clearance > 0] - 1) + 1) - 1) // 2
    return int(np.square(2 * speed + 1).sum())


def _keys(states: Array) -> Array:
    return np.ascontiguousarray(states).view(np.int64).ravel()
