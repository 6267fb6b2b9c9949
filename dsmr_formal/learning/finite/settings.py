"""The settings of learning from experience, and their two presets."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from dsmr_formal.errors import require_between, require_choice, require_count
from dsmr_formal.markov.model import LONGEST_HORIZON
from dsmr_formal.racetrack.rewards import DISCOUNT, EPISODE_LENGTH, Rewards
from dsmr_formal.world import World

LOOP_GUARDS = ("none", "close", "reenter", "position")
ANALYSES = ("smc", "exact")
FIRST_DISCOUNT_EXPONENT = 10
"""1 - discount starts this many times too high. Noisy early values would otherwise make parking
look best, and a loop forgets them only at the rate of the discount."""


@dataclass(frozen=True)
class DsmrSettings:
    preset: str
    batches: int
    episodes: int
    """In each batch."""
    rounds: int
    """A batch alternates this often between driving and learning."""
    episode_length: int
    """An episode is cut after this many steps."""
    discount: float
    goal_reward: float
    crash_reward: float
    standstill_reward: float
    loop_guard: str
    """Forbids moves that close a circle, re-enter one, or revisit a position (thesis 4.3)."""
    analysis: str
    buffer: int
    """The most steps that the replay buffer keeps."""
    learning_rate: float

    def __post_init__(self) -> None:
        require_count("batches", self.batches, 0, 10**6)
        require_count("episode_length", self.episode_length, 1, LONGEST_HORIZON)
        require_count("episodes", self.episodes, 1, 10**9)
        require_count("buffer", self.buffer, 1, 10**9)
        require_between("discount", self.discount, 0, 1)
        require_between("learning_rate", self.learning_rate, 0, 1, exclusive=True)
        for name in ("goal", "crash", "standstill"):
            require_between(f"{name}_reward", getattr(self, f"{name}_reward"), -1e9, 1e9)
        require_choice("loop_guard", self.loop_guard, LOOP_GUARDS)
        require_choice("analysis", self.analysis, ANALYSES)

    @property
    def rewards(self) -> Rewards:
        return Rewards(self.goal_reward, self.crash_reward, self.standstill_reward)

    def early_discount(self, risen: float) -> float:
        """That of the default preset, which has `risen` to the full discount at 1."""
        return float(self.discount ** (FIRST_DISCOUNT_EXPONENT ** max(0.0, 1 - risen)))

    @classmethod
    def of(
        cls, world: World, built: bool, refining: bool, given: Mapping[str, Any]
    ) -> "DsmrSettings":
        """The preset's, fitted to the world, but for those that are `given`."""
        require_choice("preset", preset := given["preset"], PRESETS)
        changes = {f.name: given[f.name] for f in fields(cls) if given.get(f.name) is not None}
        length = max(world.least_episode_length, world.objective.horizon or 0)
        fitted: dict[str, Any] = {"episode_length": length}
        if refining:
            fitted["batches"] = REFINEMENT_BATCHES[preset]
        if on_policy := preset == "default" and not built:
            fitted["batches"] = ON_POLICY_BATCHES[refining]
            fitted["episodes"] = ON_POLICY_EPISODES
        settings = replace(PRESETS[preset], **fitted | changes)
        if preset == "thesis":  # The DQN's driver must not grow stale in a longer batch.
            settings = replace(settings, rounds=max(settings.rounds, settings.episodes // 100))
        if world.episodes_end_early or on_policy or "episodes" in changes:
            return settings
        # The presets count on episodes of about 20 steps.
        episodes = math.ceil(settings.episodes * 20 / max(20, settings.episode_length))
        return replace(settings, episodes=episodes)


PRESETS = {
    "default": DsmrSettings(
        preset="default",
        batches=20,
        episodes=200_000,
        rounds=4,
        episode_length=EPISODE_LENGTH,
        discount=0.999,
        goal_reward=1.0,
        crash_reward=0.0,
        standstill_reward=0.0,
        loop_guard="none",
        analysis="exact",
        buffer=1_000_000,
        learning_rate=5e-3,
    ),
    "thesis": DsmrSettings(
        preset="thesis",
        batches=10,
        episodes=1_000,
        rounds=10,
        episode_length=EPISODE_LENGTH,
        discount=DISCOUNT,
        goal_reward=Rewards.goal,
        crash_reward=Rewards.crash,
        standstill_reward=Rewards.standstill,
        loop_guard="none",
        analysis="smc",
        buffer=10**8,
        learning_rate=8e-4,
    ),
}
REFINEMENT_BATCHES = {"default": 60, "thesis": 100}
ON_POLICY_BATCHES, ON_POLICY_EPISODES = (20, 30), 16_000
"""In a world that is not built: the batches of train and refine, and the episodes in each."""
