import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dsmr_formal.learning.finite import policy_gradient
from dsmr_formal.learning.finite.averages import Averages
from dsmr_formal.learning.finite.episodes import STEP
from dsmr_formal.learning.finite.perceptron import Perceptron
from dsmr_formal.learning.torch_network import TorchNetwork
from dsmr_formal.policies.network import ACTIVATIONS, Network
from dsmr_formal.policies.policy import PolicyInfo


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("sizes", [(4, 3), (5, 17, 9, 3)])
def test_the_perceptron_learns_as_torch_does(activation, sizes):
    rng, info = np.random.default_rng(0), PolicyInfo("")
    weights = tuple(rng.normal(0, 0.4, shape) for shape in zip(sizes[1:], sizes, strict=False))
    network = Network(weights, tuple(rng.normal(size=n) for n in sizes[1:]), activation, info)
    scaling = rng.normal(size=sizes[0]), rng.uniform(0.5, 3, sizes[0])
    ours, theirs = Perceptron(network, *scaling), TorchNetwork(network, *scaling)
    adam = torch.optim.Adam(theirs.parameters(), 0.01)
    for count in (30, 7, 50, 50, 2):
        seen, wanted = (rng.normal(size=(count, n)).astype("f4") for n in (sizes[0], sizes[-1]))
        ours.descend(2 * (ours.forward(ours.inputs(seen)) - wanted), 0.01)
        adam.zero_grad()
        (theirs(torch.tensor(seen)) - torch.tensor(wanted)).square().sum().backward()
        adam.step()
    seen = rng.normal(size=(2500, sizes[0])).astype("f4")
    assert np.abs(theirs.scores(seen) - network.outputs(seen)).max() > 0.05
    np.testing.assert_allclose(ours.scores(seen), theirs.scores(seen), atol=1e-3)
    np.testing.assert_allclose(ours.network(info).outputs(seen), theirs.scores(seen), atol=1e-3)


@given(st.integers(0, 10**6))
def test_the_actors_slopes_are_those_of_the_clipped_objective(seed):
    rng = np.random.default_rng(seed)
    outputs = torch.tensor(rng.normal(size=(8, 4)), dtype=torch.float32, requires_grad=True)
    enabled, actions, gains = rng.random((8, 4)) < 0.6, rng.integers(4, size=8), rng.normal(size=8)
    enabled[range(8), actions] = True
    policy = torch.distributions.Categorical(
        logits=outputs.masked_fill(~torch.tensor(enabled), -1e9)
    )
    chances = policy.log_prob(torch.tensor(actions)).exp()
    before = chances.detach() * torch.tensor(rng.uniform(0.7, 1.5, 8))
    ratio, gain = chances / before, torch.tensor(gains)
    clipped = torch.minimum(ratio * gain, ratio.clamp(0.8, 1.2) * gain)
    (-clipped - 0.3 * policy.entropy()).mean().backward()
    softmax = policy_gradient.softmax(outputs.detach().numpy(), enabled)
    ours = policy_gradient.clipped_slopes(*softmax, actions, before.numpy(), gains, 0.3)
    np.testing.assert_allclose(ours, outputs.grad, atol=1e-5)


def test_averages_settle_on_the_values_of_what_was_seen():
    steps = np.array([(2, 0, 3, 0, 0), (3, 1, 0, 1, 0), (3, 1, 2, 0, 0), (3, 1, 1, -1, 0)], STEP)
    averages, q = Averages(4, 2), np.zeros((4, 2), np.float32)
    averages.add(steps[:2], np.array([1.0, 2.0]))
    averages.add(steps[1:], np.ones(3))
    averages.settle(q, 0.5)
    value = 0.4 / (1 - 0.2 * 0.25)  # Of five tries, three win, one loses and one comes back.
    np.testing.assert_allclose(q[2:], [[value / 2, 0], [0, value]], rtol=1e-5)
