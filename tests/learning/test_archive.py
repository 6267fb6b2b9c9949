import numpy as np
import pytest

import dsmr_formal as dsmr
from dsmr_formal.learning.finite import archive as archives
from dsmr_formal.policies.network import Network
from dsmr_formal.policies.policy import PolicyInfo

# A wrong step, which is every other one of a random driver, goes back to the start.
LOCK = """mdp module m x : [0..30]; odd : bool;
  [a] x<30 -> 0.99:(x'=odd ? 0 : x+1) & (odd'=!odd) + 0.01:true;
  [b] x<30 -> (x'=odd ? x+1 : 0) & (odd'=false); endmodule"""
CLIFF = """mdp module m x : [0..60]; fallen : bool;
  [walk] !fallen & x<60 -> (x'=x+1); [jump] !fallen & x<60 -> (fallen'=true); endmodule"""


def linear(weight, bias):
    return Network((np.array(weight, "f4"),), (np.array(bias, "f4"),), "relu", PolicyInfo(""))


def test_it_restarts_where_a_policy_has_got_worse_and_stays_bounded(write, monkeypatch):
    monkeypatch.setattr(archives, "SIZE", 64)
    monkeypatch.setattr(archives, "RENEWED", 16)
    world = dsmr.load_model(write("cliff.prism", CLIFF), "Pmax=? [F x=60]")
    archive, rng = archives.Archive(world, 60), np.random.default_rng(0)
    walker = linear([[0, 0], [0, 0]], [1, 0])
    for _ in range(12):
        origins, chances = archive.steer(walker, np.ones(1), rng)
    assert len(np.unique(origins[1:], axis=0)) == len(origins) - 1 == 64
    middle = np.median(origins[:, 1])
    jumps_early = linear([[0, 1], [0, 0]], [0, middle])
    origins, chances = archive.steer(jumps_early, np.ones(1), rng)
    assert (chances.sum(), chances[0]) == pytest.approx((1, 0.7))
    spoilt = (origins[1:, 1] < middle) & (origins[1:, 0] == 0)
    assert chances[1:][spoilt].min() > 10 * chances[1:][~spoilt].max()


def test_it_opens_a_lock_that_episodes_from_the_start_do_not(write):
    world = dsmr.load_model(write("lock.prism", LOCK), "Pmax=? [F<=60 x=30]")
    budget = {"episodes": 300, "batches": 16, "episode_length": 12, "until": 0.9}
    assert dsmr.train(world, strategy="default", **budget).after < 0.5
    assert dsmr.train(world, **budget).after > 0.9


def test_it_takes_a_table_and_reports_on_the_real_start():
    rule = {"task": "FrozenLake-v1", "specification": "eventually obs == 15"}
    result = dsmr.train(**rule, strategy="archive", episodes=3000, batches=5)
    checked = dsmr.check(**rule, policy=result.policy, runs=10, workers=1)
    assert len(result.starts) == 1
    assert result.after == pytest.approx(1 - checked.violation.exact)
    assert result.after > 0.7
    with pytest.raises(dsmr.InputError, match="transition table"):
        dsmr.refine("cartpole", strategy="archive")
