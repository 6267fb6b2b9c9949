"""A Network in the form that torch trains."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch

from dsmr_formal.arrays import Array, Floats
from dsmr_formal.errors import InputError
from dsmr_formal.learning.scaling import folded, unfolded
from dsmr_formal.policies.network import Network
from dsmr_formal.policies.policy import PolicyInfo


class TorchNetwork(torch.nn.Module):
    """The same function as `network`, with parameters that act on (x - mean) / scale.

    A network's observation normalisation is not applied here, and is kept on the way back.
    """

    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(self, network: Network, mean: Array | None = None, scale: Array | None = None):
        super().__init__()
        self.original = network
        self.activate = getattr(torch.nn.functional, network.activation)
        mean = np.zeros(network.sizes[0]) if mean is None else mean
        scale = np.ones(network.sizes[0]) if scale is None else scale
        self.register_buffer("mean", _tensor(mean))
        self.register_buffer("scale", _tensor(scale))
        weight, bias = unfolded(network.weights[0], network.biases[0], mean, scale)
        weights, biases = [weight, *network.weights[1:]], [bias, *network.biases[1:]]
        self.weights = torch.nn.ParameterList(_tensor(weight) for weight in weights)
        self.biases = torch.nn.ParameterList(_tensor(bias) for bias in biases)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        x = (observations - self.mean) / self.scale
        for index, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = torch.nn.functional.linear(self.activate(x) if index else x, weight, bias)
        return x

    @torch.no_grad()
    def scores(self, observations: Array) -> Floats:
        """The outputs for many observations, in batches that stay in the processor's cache."""
        batches = torch.from_numpy(observations).to(self.mean.device).split(2048)
        return torch.cat([self(batch) for batch in batches]).cpu().numpy()

    def network(self, info: PolicyInfo) -> Network:
        """A copy over the raw inputs: the scaling is folded into the first layer."""
        weights = [_array(weight) for weight in self.weights]
        biases = [_array(bias) for bias in self.biases]
        weights[0], biases[0] = folded(weights[0], biases[0], _array(self.mean), _array(self.scale))
        return replace(self.original, weights=tuple(weights), biases=tuple(biases), info=info)


def random_network(
    sizes: Sequence[int], rng: np.random.Generator, mean: Array, scale: Array, info: PolicyInfo
) -> Network:
    """A ReLU network, drawn as torch.nn.Linear draws it, for inputs of that mean and scale."""
    weights: list[Floats] = []
    biases: list[Floats] = []
    for inputs, outputs in pairwise(sizes):
        reach = inputs**-0.5
        weights.append(rng.uniform(-reach, reach, (outputs, inputs)).astype(np.float32))
        biases.append(rng.uniform(-reach, reach, outputs).astype(np.float32))
    weights[0], biases[0] = folded(weights[0], biases[0], mean, scale)
    return Network(tuple(weights), tuple(biases), "relu", info)


def open_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0].split(". ")[0]
        raise InputError(f"`device={name!r}` cannot be used here: {cause}.") from None
    return device


@contextmanager
def training_mode() -> Iterator[None]:
    """Small networks gain little from threads, and the sums must not depend on their number.

    Gradients are on, whatever the caller has set.
    """
    from threadpoolctl import threadpool_limits

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, "blas"), torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(before)


def _tensor(array: Array) -> torch.Tensor:
    return torch.tensor(np.asarray(array), dtype=torch.float32)


def _array(tensor: torch.Tensor) -> Floats:
    return tensor.detach().cpu().numpy().copy()
