"""A whole run of the thesis preset on one core, beside SB3's DQN with the same settings."""

import json
import os
import tempfile

import gymnasium
import torch
from measuring import COMMAND, header, process, row, timed
from stable_baselines3 import DQN

from dsmr_formal.learning.finite.dqn import MINIBATCH, SOFTNESS, STEPS_PER_UPDATE

PEER_STEPS = 30_000


def ours(name):
    seconds = steps = 0
    with tempfile.TemporaryDirectory() as folder:
        for job in (["train", "--out", "a"], ["refine", "--policy", "a", "--out", "b"]):
            command = [*COMMAND, *job, "--map", name, "--preset", "thesis", "--json"]
            took, _, output = process(command, cwd=folder)
            seconds += took
            steps += sum(batch["steps"] for batch in json.loads(output)["batches"])
    return seconds, steps


def peer(name):
    """Steps a second, without any analysis."""
    agent = DQN(
        "MlpPolicy",
        gymnasium.make("dsmr_formal.racetrack.environment:Racetrack-v0", map=name),
        learning_rate=8e-4,
        learning_starts=0,
        batch_size=MINIBATCH,
        tau=SOFTNESS,
        train_freq=STEPS_PER_UPDATE,
        target_update_interval=STEPS_PER_UPDATE,
        policy_kwargs={"net_arch": [64, 64]},
        seed=0,
    )
    agent.learn(1000)
    return PEER_STEPS / timed(lambda: agent.learn(PEER_STEPS))[0]


if __name__ == "__main__":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    header("Map", "Seconds", "Steps", "Steps a second", "SB3's", "Ratio")
    for name in ("river", "maze"):
        (seconds, steps), theirs = ours(name), peer(name)
        rates = f"{steps / seconds:,.0f}", f"{theirs:,.0f}", f"{steps / seconds / theirs:.0f}"
        row(name, f"{seconds:.0f}", f"{steps:,}", *rates)
