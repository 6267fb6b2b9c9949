"""The World contract, for every kind of world, and the Policy contract in each."""

import numpy as np
import pytest

import dsmr_formal as dsmr
from dsmr_formal.checking.finite.deciding import decider
from dsmr_formal.checking.finite.sampling import sample
from dsmr_formal.description import Description
from dsmr_formal.kinds import KINDS
from dsmr_formal.markov import exploration
from dsmr_formal.markov.values import values
from dsmr_formal.models.asking import asking
from dsmr_formal.wrappers.clock import with_clock


class Bridge(dsmr.World):
    """Planks 0 to 4. Running gains two and may fall, and the last plank must be walked."""

    name, objective = "bridge", dsmr.Objective()
    variable_names, action_names = ("plank", "fallen", "unused"), ("walk", "run")
    start_states = np.array([[0, 0, 7], [1, 0, 7], [5, 0, 7]])

    def enabled(self, states):
        return np.stack([states[:, 0] < 9, states[:, 0] < 4], axis=1)

    def expand(self, states, actions):
        onwards, fallen = states + np.outer(actions + 1, [1, 0, 0]), states + np.array([0, 1, 0])
        risk = np.where(actions, 1 / 3, 0.1)
        chances = np.stack([1 - risk, risk, 0 * risk], axis=1)
        return dsmr.Expansion(np.stack([onwards, fallen, -states], 1), chances, np.zeros(len(risk)))

    def ends(self, states):
        return np.select([states[:, 1] > 0, states[:, 0] >= 5], [dsmr.CRASH, dsmr.GOAL], dsmr.ENDS)


WORLDS = {
    "map": lambda: KINDS["map"].code.load("hairpin", {"noise": 0.3}),
    "map without noise": lambda: KINDS["map"].code.load("tiny", {"noise": 0}),
    "model": lambda: dsmr.load_model("courier", "safe", const={"N": 1}),
    "model with rewards": lambda: dsmr.load_model("courier", "Rmin=? [C<=12]", const={"N": 1}),
    "world": Bridge,
    "clock": lambda: with_clock(dsmr.load_model("courier", 'Pmax=? [F<=14 "done"]', const="N=1")),
    "memory": lambda: dsmr.load_model("courier", 'Pmax=? [F{"minutes"}<=30 "done"]', const="N=1"),
    "property": lambda: asking(Bridge(), ['Pmax=? [F>=2 "goal"]'], None)[0],
}


@pytest.fixture(params=WORLDS.values(), ids=WORLDS)
def world(request):
    return request.param()


def habit(world):
    inputs = min(len(world.variable_names), len(world.input_names()))
    weights = np.random.default_rng(0).normal(size=(inputs, len(world.action_names)))
    return dsmr.load_policy(lambda seen: np.sin(seen[:, : len(weights)] @ weights))


class Uniform(dsmr.Policy):
    def act(self, observations, enabled):
        return dsmr.Distribution(enabled / enabled.sum(axis=1, keepdims=True))


def by_state(model, owners):
    """Each choice's reward and outcomes, in a form that does not depend on the numbering."""
    names = ["goal", "crash", *map(tuple, model.states[2:].tolist())]
    rows = model.transitions.tolil()
    return {
        (names[owner], model.actions[choice]): (
            model.rewards[choice],
            {
                names[to]: round(p, 12)
                for to, p in zip(rows.rows[choice], rows.data[choice], strict=True)
            },
        )
        for choice, owner in enumerate(owners)
        if owner >= 2
    }, [names[start] for start in model.starts]


def test_every_finite_kind_is_here():
    assert {make().kind for make in WORLDS.values()} == KINDS.keys() - {"task"} | {"world"}


def test_its_own_mdp_and_chain_are_those_that_expand_gives(world):
    derived = exploration.whole_mdp(world, world.max_states)
    assert by_state(derived, derived.owners) == by_state(world.mdp, world.mdp.owners)
    assert derived.transitions.sum(axis=1) == pytest.approx(1)
    decide = decider(world, habit(world))
    chains = (
        exploration.policy_chain(world, decide, world.max_states, world.start_states),
        world.chain(decide),
        derived.explore(decide)[0],
    )
    first, *others = (by_state(chain, range(chain.size)) for chain in chains)
    assert others == [first, first]


@pytest.mark.parametrize("randomized", [False, True])
def test_sampled_runs_agree_with_the_exact_value(world, randomized):
    world = world if world.objective.horizon else world.within(12)
    decide = decider(world, dsmr.load_policy(Uniform()) if randomized else habit(world))
    chain = world.chain(decide)
    tally = sample(world, decide, -(-20_000 // len(chain.starts)), 0, threads=False)
    found = tally.reward if world.objective.kind == "reward" else tally.goal
    exact = values(chain, world.objective)[chain.starts].mean()
    assert found.mean() / tally.runs == pytest.approx(exact, abs=0.012, rel=0.02)


def test_every_command_takes_it_and_its_results_open_again(world, tmp_path):
    assert Description.read(dsmr.optimal(world).subject).name == world.name
    checked, uniform = dsmr.check(world, habit(world)), dsmr.check(world, Uniform())
    small = {"batches": 1, "figures": (), "out": tmp_path / "run"}
    results = [checked, uniform, dsmr.compare(checked, uniform), dsmr.explain(world, habit(world))]
    results += [dsmr.train(world, episodes=50, batches=1), dsmr.repair(world, **small)]
    for number, result in enumerate(results):
        result.save(tmp_path / str(number), figures=())
        assert str(dsmr.load_result(tmp_path / str(number))) == str(result)
    assert dsmr.check(world, tmp_path / "run").gap >= 0
    assert dsmr.export(world, tmp_path / "world.drn")[0].read_text().startswith("@type: MDP")


def test_values_on_the_bridge_by_hand():
    assert dsmr.optimal(Bridge()).optimal == pytest.approx((0.9**5 + 0.9**4 + 1) / 3)
    running = dsmr.check(Bridge(), lambda seen: np.tile([0, 1], (len(seen), 1)))
    assert running.values() == pytest.approx([4 / 9 * 0.9, 4 / 9, 1])
    assert running.masked.states == 1
    known = [0.9, 1]
    for _ in range(4):
        known.insert(0, 0.45 * known[0] + known[1] / 3)
    assert dsmr.check(Bridge(), Uniform()).values() == pytest.approx([*known[:2], 1])


@pytest.mark.parametrize(
    "answer",
    [
        lambda enabled: dsmr.Distribution(np.full(enabled.shape, 0.5)),
        lambda enabled: dsmr.Distribution(enabled * 0.7),
        lambda enabled: dsmr.Choice(np.full(len(enabled), 2)),
        lambda enabled: np.zeros(len(enabled)),
    ],
)
def test_an_answer_outside_the_contract_is_refused(answer):
    class Broken(dsmr.Policy):
        def act(self, observations, enabled):
            return answer(enabled)

    with pytest.raises(dsmr.InputError, match="Broken must give"):
        dsmr.check(Bridge(), Broken())


def test_a_wrapper_keeps_what_the_policy_was_trained_on():
    trained = dsmr.train("tiny", noise=0.2, batches=1, episodes=50).policy
    scaled = dsmr.load_policy(trained, normalization=(np.zeros(15), np.ones(15)))
    for wrapped in dsmr.PolicyWrapper(trained), scaled, dsmr.PolicyWrapper(scaled), trained.outputs:
        result = dsmr.check("tiny", wrapped)
        assert (result.subject["noise"], result.goal) == (0.2, dsmr.check("tiny", trained).goal)


class Gamble(dsmr.World):
    name, variable_names, action_names = "gamble", ("coins",), ("one", "two")

    def __init__(self, **changes):
        self.objective, self.start_states = dsmr.Objective(), np.array([[2]])
        vars(self).update({"chances": (0.4, 0.6), "step": 1, "reward": 0} | changes)

    def expand(self, states, actions):
        successors = states[:, None] + np.outer(actions + 1, [self.step, -1])[:, :, None]
        chances = np.tile(self.chances, (len(states), 1))
        return dsmr.Expansion(successors, chances, np.full(len(states), self.reward))

    def ends(self, states):
        return np.select([states[:, 0] >= 4, states[:, 0] <= 0], [dsmr.GOAL, dsmr.CRASH], dsmr.ENDS)


def timid(coins):
    return np.zeros(len(coins))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"step": 0.5}, "whole numbers"),
        ({"chances": (1.2, -0.2)}, "no distribution"),
        ({"chances": (0.4, 0.5)}, "no distribution"),
        ({"chances": (np.nan, 1)}, "no distribution"),
        ({"chances": (1,)}, "the shapes"),
        ({"start_states": [2]}, "rows of whole numbers"),
        ({"reward": 1}, "must be 0"),
        ({"reward": -1, "objective": dsmr.Objective("reward", False)}, "need a `horizon`"),
    ],
)
def test_a_world_that_breaks_the_contract_is_refused(changes, message):
    for command in dsmr.optimal, lambda world: dsmr.check(world, timid, optimal=False):
        with pytest.raises(dsmr.InputError, match=message):
            command(Gamble(**changes))


def test_a_changed_world_is_solved_again_and_is_not_compared_with_its_former_self():
    world = Gamble()
    before = dsmr.check(world, timid)
    world.chances = np.float64(0.3), 0.7
    after = dsmr.check(world, timid)
    assert (before.value.exact, after.optimal) == pytest.approx((4 / 13, 0.3))
    with pytest.raises(dsmr.InputError, match="differ in their optimum"):
        dsmr.compare(before, after)
