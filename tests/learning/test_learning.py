import numpy as np
import pytest
import torch

import dsmr_formal as dsmr
from dsmr_formal.files import shipped
from dsmr_formal.learning.finite.strategies import STRATEGIES
from dsmr_formal.policies.network import fingerprint

QUICK = {"episodes": 20_000, "batches": 4}
THESIS = {"preset": "thesis", "episodes": 100, "batches": 2}


def test_training_comes_near_the_optimum():
    result = dsmr.train("hairpin", batches=8)
    assert result.policy.sizes == (15, 64, 64, 9)
    assert result.summary["gap"] < 0.01
    assert result.summary["after"] == pytest.approx(
        max(b["value"] for b in result.record["batches"])
    )


def test_the_thesis_agent_learns():
    result = dsmr.train("tiny", preset="thesis", batches=6)
    assert result.summary["after"] == pytest.approx(0.9)
    assert result.record["runs_per_start"] == 26492


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_strategy_improves_a_foreign_network(strategy):
    torch.manual_seed(0)
    foreign = torch.nn.Sequential(torch.nn.Linear(15, 32), torch.nn.Tanh(), torch.nn.Linear(32, 9))
    longer = QUICK | {"batches": 8}
    result = dsmr.refine("hairpin", foreign, strategy=strategy, analysis="smc", **longer)
    assert result.summary["after"] > result.summary["before"] + 0.3
    assert (result.policy.sizes, result.policy.activation) == ((15, 32, 9), "tanh")


@pytest.mark.parametrize("guard", ["close", "reenter", "position"])
def test_the_binary_agent_runs_and_is_never_worse(guard):
    binary = {"goal_reward": 1, "crash_reward": 0, "standstill_reward": 0, "discount": 1}
    result = dsmr.refine("hairpin", loop_guard=guard, strategy="td", **binary, **THESIS)
    assert result.summary["after"] >= result.summary["before"]
    assert all(b["episode_reward"] == b["episode_goal_rate"] for b in result.record["batches"])


def test_a_perfect_policy_is_returned_unchanged(write):
    path = write("straight.track", "s..g")
    perfect = dsmr.repair(path, noise=0).policy
    result = dsmr.refine(path, perfect, strategy="prioritized", **QUICK)
    assert "gained nothing" in result.finding()
    assert fingerprint(result.policy) == fingerprint(perfect)
    assert (result.summary["after"], result.summary["changed"]) == (1, 0)


def test_each_budget_stops_a_run():
    reached = dsmr.train("tiny", until=0.75, episodes=4000, batches=50)
    assert min(reached.values()) >= 0.75
    assert len(reached.record["batches"]) < 50
    assert len(dsmr.train("tiny", seconds=1e-6, episodes=100).record["batches"]) == 1


def test_training_on_a_model_minimises_its_cost():
    model = dsmr.load_model("courier", "minutes", const="N=1")
    result = dsmr.train(model, batches=10)
    assert result.summary["after"] == pytest.approx(result.summary["optimal"], rel=0.05)
    everywhere = dsmr.load_model("courier", "safe", const="N=1", starts="true")
    assert dsmr.refine(everywhere, result.policy, strategy="gap", **QUICK).summary["gap"] < 0.01


def test_repair_closes_the_gap_on_ring(tmp_path):
    result = dsmr.repair(
        "ring", shipped("models/policies/ring.safetensors"), out=tmp_path, figures=()
    )
    saved = dsmr.check("ring", tmp_path, horizon=100, engine="exact", optimal=False).values()
    gaps = np.array([each.optimal for each in dsmr.optimal("ring").starts]) - saved
    assert gaps.mean() < 0.001
    assert gaps.max() < 0.01
    assert result.summary["after"] == pytest.approx(np.mean(saved))
    assert 0 < result.summary["changed"] < 1


def test_repair_closes_the_gap_of_a_network_that_stalls(reference):
    policy = dsmr.load_policy(reference / "racetrack/rare-maze.pth", activation="relu")
    repaired = dsmr.repair("maze", policy, noise=0.25).values()
    gaps = np.array([each.optimal for each in dsmr.optimal("maze", noise=0.25).starts]) - repaired
    assert gaps.mean() < 0.001
    assert gaps.max() < 0.01


def test_repair_on_resource_gathering(reference):
    def repaired(wanted):
        const = {"B": 200, "GOLD_TO_COLLECT": 15, "GEM_TO_COLLECT": 15}
        model = dsmr.load_model(reference / "qvbs/resource-gathering.jani", wanted, const=const)
        return dsmr.repair(model).summary["after"]

    assert repaired("expsteps") <= 1.01 * 193.8888889
    assert repaired("prgoldgem") >= 0.79


def test_training_meets_a_tight_deadline_from_one_start(reference):
    const = {"B": 200, "GOLD_TO_COLLECT": 15, "GEM_TO_COLLECT": 15}
    model = dsmr.load_model(reference / "qvbs/resource-gathering.jani", "prgoldgem", const=const)
    assert dsmr.train(model, until=0.78).after >= 0.78


def test_a_hopeless_start_does_not_stop_repair(write):
    text = """mdp module m s : [0..2];
      [win] s=0 -> (s'=1); [lose] s=0 -> (s'=2); [rest] s>0 -> true; endmodule"""
    model = dsmr.load_model(write("m.prism", text), "Tmin=? [F s=1]", starts="true")
    loser = {"weight": torch.zeros(3, 1), "bias": torch.tensor([0.0, 1.0, 0.0])}
    result = dsmr.repair(model, loser)
    assert ([each.before for each in result.starts], result.values()) == (
        [np.inf, np.inf],
        [1, np.inf],
    )
