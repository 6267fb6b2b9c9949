import networkx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dsmr_formal as dsmr


@given(st.integers(0, 10**6), st.none() | st.integers(1, 12))
def test_the_parts_add_up_to_the_gap(random_world, seed, horizon):
    track, policy = random_world(seed)
    explained = dsmr.explain(track, policy, horizon=horizon, top=10**6).record
    gap = dsmr.check(track, policy, horizon=horizon, engine="exact").summary["gap"]
    parts = [part["cost"] for part in explained["decisions"] + explained["traps"]]
    assert sum(parts) == pytest.approx(gap, abs=1e-7)
    assert sum(explained["cost_by_cell"]) == pytest.approx(gap, abs=1e-7)
    assert all(d["chosen"] != d["best"] for d in explained["decisions"] if d["cost"] > 1e-8)


def test_by_hand():
    def policy(features):  # Down, but parked at (0, 0).
        return np.where(features[:, :2].any(axis=1), 5, 4)

    record = dsmr.explain("tiny", policy).record
    # At (0, 1), each of 1 / 0.8 visits loses the value 0.8 with probability 0.8.
    (decision,), (trap,), (loop,) = record["decisions"], record["traps"], record["loops"]
    assert (decision["state"], decision["chosen"]) == ([0, 1, 0, 0], "down")
    assert (decision["visits"], decision["regret"]) == pytest.approx((1.25 / 4, 0.64))
    assert (trap["state"], trap["cost"]) == ([0, 0, 0, 0], pytest.approx(0.8 / 4))
    assert trap["best"] == "right"
    assert (loop["states"], loop["probability"]) == ([[0, 0, 0, 0]], 0.25)
    assert record["crash_path"]["probability"] == pytest.approx(0.8)


def test_the_crash_path_is_the_one_that_networkx_finds():
    explained = dsmr.explain("fork", cell=(4, 0))
    graph, path = explained.graph(), explained.record["crash_path"]
    length = networkx.dijkstra_path_length(
        graph, (4, 0, 0, 0), "crash", lambda _a, _b, edge: -np.log(edge["probability"])
    )
    assert path["probability"] == pytest.approx(np.exp(-length)) == np.prod(path["chances"])
    assert networkx.is_path(graph, [*map(tuple, path["states"]), "crash"])


@given(st.integers(0, 10**6), st.integers(1, 4))
def test_a_crash_path_keeps_to_the_horizon(random_world, seed, horizon):
    path = dsmr.explain(*random_world(seed), horizon=horizon).record["crash_path"]
    if path:
        assert len(path["states"]) <= horizon
        assert path["probability"] == pytest.approx(np.prod(path["chances"]))


def test_a_horizon_is_said_to_favour_the_optimum():
    assert "sees the clock" in str(dsmr.explain("tiny", horizon=5))


@pytest.mark.parametrize("horizon", [None, 100])
def test_a_stalling_network_loses_much_in_traps(reference, horizon):
    options = {"noise": 0.25, "activation": "relu", "horizon": horizon}
    summary = dsmr.explain("maze", reference / "racetrack/rare-maze.pth", **options).summary
    assert summary["decisions"] + summary["traps"] == pytest.approx(summary["gap"], abs=1e-8)
    assert summary["traps"] > 0.05
