"""Milliseconds to give a full replay buffer new priorities, and to draw by them."""

import numpy as np
from measuring import header, row, timed

from dsmr_formal.learning.finite.episodes import STEP
from dsmr_formal.learning.finite.replay import Buffer
from dsmr_formal.learning.finite.strategies import STRATEGIES, Analysis

CELLS, STATES = 695, 32_453


def measure(size, strategy, rng):
    steps = np.zeros(size, STEP)
    steps["start"], steps["state"] = rng.integers(CELLS, size=size), rng.integers(STATES, size=size)
    buffer = Buffer(size, rng.integers(CELLS, size=STATES).take)
    buffer.add(steps)
    analysis = Analysis(rng.random(CELLS), lambda: None)
    _, priorities = STRATEGIES[strategy].steer(analysis)
    steering, _ = timed(lambda: buffer.prioritize(priorities))
    buffer.draw(1, rng)
    drawing, _ = timed(lambda: buffer.draw(10_000, rng))
    row(f"{size:,}", strategy, f"{1000 * steering:.2f}", f"{1000 * drawing:.0f}")


if __name__ == "__main__":
    header("Steps stored", "Strategy", "New priorities (ms)", "Drawing 10,000 (ms)")
    for size in (10**6, 10**7):
        for strategy in ("position", "start"):
            measure(size, strategy, np.random.default_rng(0))
