from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dsmr_formal as dsmr
from dsmr_formal.learning.finite import judge
from dsmr_formal.learning.finite.conditioning import first_network
from dsmr_formal.learning.finite.ground import Ground
from dsmr_formal.learning.finite.lanes import played
from dsmr_formal.learning.finite.on_policy import OnPolicy
from dsmr_formal.learning.finite.perceptron import Perceptron
from dsmr_formal.learning.finite.stand_in import Fenced, Timeless, stand_in
from dsmr_formal.policies.network import Network, fingerprint
from dsmr_formal.policies.policy import PolicyInfo

# `t` only multiplies its states.
SHIFT = """mdp module m x : [0..9] init 5; t : [0..40];
  [left] t<40 & x>0 & x<9 -> 0.7:(x'=x-1) & (t'=t+1) + 0.3:(t'=t+1);
  [right] t<40 & x>0 & x<9 -> 0.7:(x'=x+1) & (t'=t+1) + 0.3:(t'=t+1); endmodule
  rewards "cost" [left] true : 1/3; [right] true : 0.7; endrewards"""


class Ladder(dsmr.World):
    """It has no end of states, and every run meets new ones. Only odd rungs take a jump well."""

    name, objective, max_states = "ladder", dsmr.Objective(), 1000
    variable_names, action_names = ("rung", "odd", "dust"), ("step", "jump")
    start_states = np.array([[0, 0, 0]])

    def expand(self, states, actions):
        rung, odd, dust = states.T
        up = [np.column_stack([rung + 1, 1 - odd, 5 * dust + more]) for more in range(5)]
        safe = np.where(actions == odd, 0.99, 0.7)[:, None]
        chances = np.hstack([safe.repeat(5, axis=1) / 5, 1 - safe])
        return dsmr.Expansion(np.stack([*up, 0 * states - 1], 1), chances, np.zeros(len(states)))

    def ends(self, states):
        return np.select([states[:, 0] < 0, states[:, 0] >= 12], [dsmr.CRASH, dsmr.GOAL], dsmr.ENDS)

    def features(self, states):
        return states[:, :2].astype("f4")


def ladder_value(policy):
    rungs = np.arange(12)
    right = policy.outputs(np.column_stack([rungs, rungs % 2])).argmax(axis=1) == rungs % 2
    return np.where(right, 0.99, 0.7).prod()


@pytest.mark.parametrize(
    "learn",
    [
        lambda: dsmr.train(Ladder(), batches=5),
        lambda: dsmr.train(Ladder(), preset="thesis", batches=3, episodes=500),
        lambda: dsmr.repair(Ladder(), batches=5),
    ],
    ids=["default", "thesis", "repair"],
)
def test_a_world_without_end_is_learnt_and_reported_on_fresh_runs(learn, monkeypatch):
    monkeypatch.setattr("dsmr_formal.api.finite_runs.OPTIMUM_SECONDS", 0.01)
    result = learn()
    assert ladder_value(result.policy) == pytest.approx(0.99**12)
    assert result.value.low < 0.99**12 < result.value.high
    assert (result.value.exact, result.summary["estimated"]) == (None, True)
    assert result.after == result.value.estimate != result.batches[-1]["best"]
    assert "about" in result.finding()


def test_luck_does_not_replace_a_given_policy(monkeypatch):
    monkeypatch.setattr(judge, "RUNS", 2000)
    ground, info, rng = Ground(Ladder()), PolicyInfo(""), np.random.default_rng(0)
    first = first_network(ground.features, 2, info, rng)
    for given_, replaced in ((True, False), (False, True)):
        picking = judge.Judge(ground, first, given_, 20, np.random.default_rng(1))
        for _ in range(12):
            picking.offer(first.with_info(info))
        assert (picking.best is not first) == replaced


@settings(max_examples=12)
@given(
    st.sampled_from(
        [
            "Pmax=? [F<=9 x=9]",
            "Pmin=? [G<=12 x>0]",
            "Pmax=? [x>2 U<=30 x=9]",
            'R{"cost"}min=? [C<=15]',
            'R{"cost"}max=? [F x=0 | x=9 | t=20]',
        ]
    ),
    st.integers(0, 100),
)
def test_simulated_results_have_the_exact_mean(tmp_path_factory, asked, seed):
    (file := tmp_path_factory.mktemp("shift") / "m.prism").write_text(SHIFT)
    world, rng = dsmr.load_model(file, asked), np.random.default_rng(seed)
    network = first_network(Ground(world).features, 2, PolicyInfo(""), rng)
    states, length = world.start_states.repeat(4000, axis=0), world.objective.horizon or 50
    values, _ = played(world, Perceptron(network).scores, states, length, rng)
    exact = dsmr.check(world, network, optimal=False).value.exact
    assert values.mean() == pytest.approx(exact, abs=5 * values.std() / 4000**0.5 + 2e-3)


def test_a_counter_is_left_out_of_a_stand_in_and_the_policy_ignores_it(write):
    def load(asked):
        return dsmr.load_model(write("m.prism", SHIFT), asked, max_states=100)

    safe = load("Pmin=? [F x=0 | x=9]")
    small = stand_in(Ground(safe))
    assert isinstance(small, Timeless)
    assert small.mdp.size == 2 + 8
    result = dsmr.repair(safe, batches=2)
    assert not result.policy.weights[0][:, 1].any()
    assert result.value.best_known == 0
    assert isinstance(stand_in(Ground(load("Pmax=? [t<20 U x=6]"))), Fenced)


def test_repair_takes_the_optimum_from_a_part(reference):
    model = dsmr.load_model(reference / "qvbs/tireworld.45.jani", "goal", max_states=20_000)
    result = dsmr.repair(model)
    assert (result.value.exact, result.summary["estimated"]) == (pytest.approx(0.936), False)


def test_a_map_that_is_not_built_is_refined_and_reported(tmp_path):
    poor = dsmr.train("hairpin", batches=0).policy
    options = {"max_states": 10_000, "batches": 4, "episodes": 8000, "figures": ()}
    result = dsmr.refine("hairpin", poor, strategy="prioritized", out=tmp_path, **options)
    assert result.after == pytest.approx(dsmr.check("hairpin", tmp_path, horizon=100).goal.exact)
    assert result.after > result.before + 0.3
    assert sum(result.replayed) == sum(row["steps"] for row in result.batches)
    assert dsmr.load_result(tmp_path).finding() == result.finding()
    kept = dsmr.refine("hairpin", dsmr.repair("hairpin").policy, **options | {"batches": 1})
    assert "gained nothing" in kept.finding()
    assert fingerprint(kept.policy) == fingerprint(dsmr.repair("hairpin").policy)


@pytest.mark.parametrize(
    "option", [{"strategy": "gap"}, {"strategy": "td"}, {"loop_guard": "close"}]
)
def test_what_needs_the_whole_world_is_refused(option):
    with pytest.raises(dsmr.InputError, match=r"needs the whole of hairpin.*max_states"):
        dsmr.refine("hairpin", max_states=10_000, **option)


def test_a_large_map_gets_its_horizon_from_its_longest_way(write):
    rows = ["s" + "." * 150, "x" * 150 + ".", "g" + "." * 150, "x" * 151, "." * 151]
    assert dsmr.load_map(write("long.track", "\n".join(rows))).longest_way() == 300


# The bold action is quick. Walking takes 1,000 steps, and `dust` makes its chain too large.
SLOW = """mdp module m x : [0..1000]; dust : [0..3]; end : [0..2];
  [walk] end=0 & x<1000 -> 0.7:(x'=x+1) & (dust'=mod(dust+1,4)) + 0.3:(x'=x+1);
  [walk] end=0 & x=1000 -> (end'=1);
  [bold] end=0 -> 1/3:(end'=1) + 2/3:(end'=2); endmodule"""


@pytest.mark.parametrize(("asked", "action"), [("Pmax=? [F end=1]", 0), ("Pmin=? [F end=1]", 1)])
def test_runs_that_are_cut_short_cost_no_good_policy(write, monkeypatch, asked, action):
    monkeypatch.setattr("dsmr_formal.api.finite_runs.OPTIMUM_SECONDS", 0.01)
    monkeypatch.setattr("dsmr_formal.api.finite_runs.MOST_FINAL_RUNS", 200)
    monkeypatch.setattr(judge, "RUNS", 400)
    world = dsmr.load_model(write("slow.prism", SLOW), asked, max_states=100)
    good = Network(
        (np.zeros((2, 3), "f4"),), (np.eye(2, dtype="f4")[action],), "relu", PolicyInfo("")
    )
    other = replace(good, biases=(1 - good.biases[0],))
    monkeypatch.setattr(OnPolicy, "network", lambda _, info: other.with_info(info))
    result = dsmr.refine(world, good, batches=1, episodes=10, episode_length=20)
    assert result.batches[0]["best"] == pytest.approx((1 - action) / 3, abs=0.1)
    assert result.batches[0]["cut"] == action
    assert fingerprint(result.policy) == fingerprint(good)
    assert "gained nothing" in result.finding()
