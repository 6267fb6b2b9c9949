import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dsmr_formal as dsmr
from dsmr_formal.files import shipped
from dsmr_formal.learning.finite.conditioning import conditioned
from dsmr_formal.learning.finite.episodes import STEP, BehaviorPolicy, EpisodeSampler
from dsmr_formal.learning.finite.replay import FLOOR, Buffer, Priorities
from dsmr_formal.learning.finite.strategies import STRATEGIES, Analysis
from dsmr_formal.learning.finite.student import _slopes
from dsmr_formal.learning.finite.training_world import TrainingWorld
from dsmr_formal.markov.model import ENDS
from dsmr_formal.policies.policy import PolicyInfo
from dsmr_formal.racetrack import kind as maps


def analysis(shortfall, gap=(0, 0, 0)):
    return Analysis(np.array(shortfall), lambda: np.array(gap, float))


def numbered(first, last):
    steps = np.zeros(last - first, STEP)
    steps["state"] = np.arange(first, last)
    steps["start"] = steps["state"] % 3
    return steps


def test_the_strategies_follow_the_thesis_equations():
    now = analysis([0.1, 0.3, 0.0], [0, 0.05, 0])
    steered = {name: strategy.steer(now) for name, strategy in STRATEGIES.items()}
    for name in ("default", "position", "start", "td"):
        assert steered[name][0] == pytest.approx([1 / 3] * 3)
    for name in ("spreaded", "prioritized"):
        assert steered[name][0] == pytest.approx([0.25, 0.75, 0])
    assert steered["gap"][0] == pytest.approx([0, 1, 0])
    steps = np.array([1, 1, 0]), lambda: np.array([2, 0, 1])
    assert steered["position"][1].at(*steps) - FLOOR == pytest.approx([0, 0.1, 0.3], abs=1e-6)
    assert steered["prioritized"][1].at(*steps) - FLOOR == pytest.approx([0.3, 0.3, 0.1])


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_perfect_policy_starts_anywhere(name):
    assert STRATEGIES[name].steer(analysis([0.0, 0.0, 0.0]))[0] == pytest.approx([1 / 3] * 3)


@given(st.integers(1, 30), st.lists(st.integers(0, 40), min_size=1))
def test_the_buffer_keeps_the_latest_steps(capacity, sizes):
    buffer, total = Buffer(capacity, None), 0
    for size in sizes:
        buffer.add(numbered(total, total := total + size))
    assert sorted(buffer.steps["state"]) == list(range(max(0, total - capacity), total))


def test_steps_are_drawn_by_priority():
    buffer, rng = Buffer(10**9, None), np.random.default_rng(0)
    buffer.add(numbered(0, 1500))
    buffer.prioritize(Priorities("start", np.array([1.0, 2.0, 7.0])))
    buffer.add(numbered(1500, 3000))
    drawn = np.concatenate([buffer.steps["start"][buffer.draw(500, rng)[0]] for _ in range(100)])
    assert np.bincount(drawn) / len(drawn) == pytest.approx([0.1, 0.2, 0.7], abs=0.01)

    buffer.prioritize(Priorities("error"))
    buffer.report(np.arange(3000), np.where(np.arange(3000) < 300, 5.0, 0.1))
    places, weights = buffer.draw(30_000, rng)
    assert (places < 300).mean() > 0.4
    assert np.average(places < 300, weights=weights) == pytest.approx(0.1, abs=0.002)


@pytest.mark.parametrize("guard", ["none", "close", "reenter", "position"])
def test_a_loop_guard_gets_a_parked_car_moving(guard):
    world = maps.load("empty-40x40", {"noise": 0})
    mdp, compact = world.mdp, world.compact
    places = np.append([0, 0], compact.states[ENDS:, :2].astype(int) @ [40, 1])
    driver = EpisodeSampler(
        mdp, np.zeros(mdp.transitions.nnz), 6, guard, places, compact.successors.ravel()
    )
    speeds = np.abs(compact.states[compact.successors][..., 2:]).sum(axis=2)
    scores = -(speeds + 9 * (compact.successors < ENDS)).astype(np.float32)
    start = world.track.start_at((20, 20))
    steps = driver.sample(
        BehaviorPolicy(scores, 0), np.array([start]), mdp.starts[[start]], np.random.default_rng(0)
    )
    visited = [steps["state"][0], *steps["next"]]
    stays = (steps["state"] == steps["next"]).sum()
    assert len(steps) == 6
    if guard == "none":
        assert stays == 6
    elif guard == "reenter":
        assert stays > 0
        assert len(set(zip(steps["state"], steps["action"], strict=True))) == 6
    else:
        assert len(set(visited)) == 7
    if guard == "position":  # It moves a cell and brakes there, three times.
        assert len(set(places[visited])) == 4


@given(st.integers(0, 10**6))
def test_the_students_slopes_are_those_of_its_loss(seed):
    rng = np.random.default_rng(seed)
    outputs = torch.tensor(rng.normal(0, 30 ** rng.random(), (1, 6)), requires_grad=True)
    order, count = rng.permutation(6), rng.integers(2, 7)
    rises = rng.random(6) * (np.arange(6) < count - 1)
    ranked = outputs[0, order[:count]]
    loss = torch.tensor(rises[:count]) @ (ranked.logsumexp(0) - ranked.logcumsumexp(0))
    loss.backward()
    ours = _slopes(outputs.detach().numpy(), order[None], rises[None], np.array([count]))
    np.testing.assert_allclose(ours, outputs.grad, atol=1e-5)


def test_conditioning_changes_no_decision():
    training, network = (
        TrainingWorld(maps.load("ring", {})),
        dsmr.load_policy(shipped("models/policies/ring.safetensors")),
    )
    module = conditioned(network, training.features, np.random.default_rng(0))
    before, after = (
        n.outputs(training.features) for n in (network, module.network(PolicyInfo("")))
    )
    assert (before.argmax(axis=1) == after.argmax(axis=1)).mean() > 0.999
