"""What refinement asks of a way to learn from a batch of episodes."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dsmr_formal.arrays import Array, Floats
from dsmr_formal.learning.finite.replay import Priorities
from dsmr_formal.policies.network import Network
from dsmr_formal.policies.policy import PolicyInfo


@dataclass(frozen=True)
class Orders:
    """Episodes begin in `origins` by their `chances`. The first origins are the world's starts.

    The batch comes after so many are `done`, and `time_used` is a share of the run's budget.
    """

    origins: Array
    chances: Floats
    priorities: Priorities
    done: int
    time_used: float

    def progress(self, share: float, batches: int) -> float:
        """Of the run, when this `share` of the batch is over."""
        return max(self.time_used, (self.done + share) / batches)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return rng.choice(len(self.chances), count, p=self.chances)


@dataclass
class Experience:
    """Totals over a batch. `replayed` counts for each start the steps learnt from in its cell."""

    replayed: Floats
    episodes: int = 0
    steps: int = 0
    goals: int = 0
    earned: float = 0.0


class Trainer(Protocol):
    def batch(self, orders: Orders) -> Experience: ...

    def network(self, info: PolicyInfo) -> Network: ...

    def snapshot(self) -> dict[str, Any]: ...

    def restore(self, snapshot: dict[str, Any]) -> None: ...
