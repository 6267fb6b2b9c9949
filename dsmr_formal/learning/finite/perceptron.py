"""A layered network that learns by Adam, with its gradient written out.

On networks this small, torch spends most of a step on bookkeeping. Here all parameters are one
array, and a step is a few matrix products into arrays that are kept.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import expit, ndtr

from dsmr_formal.arrays import Array, Floats
from dsmr_formal.compiled import kernel
from dsmr_formal.learning.scaling import folded, unfolded
from dsmr_formal.policies.network import ACTIVATIONS, Network
from dsmr_formal.policies.policy import PolicyInfo

MOMENTUM, MEMORY = 0.9, 0.999
CACHED = 1024
"""So many observations at a time stay in the processor's cache."""
SLOPES: dict[str, Callable[[Floats], Array]] = {
    "tanh": lambda x: 1 - np.tanh(x) ** 2,
    "sigmoid": lambda x: expit(x) * expit(-x),
    "leaky_relu": lambda x: np.where(x > 0, 1, 0.01),
    "elu": lambda x: np.exp(np.minimum(x, 0)),
    "silu": lambda x: expit(x) * (1 + x * expit(-x)),
    "gelu": lambda x: ndtr(x) + x * np.exp(-x * x / 2) / np.sqrt(2 * np.pi),
}


class Perceptron:
    """The same function as `network`, with parameters that act on (x - mean) / scale.

    A `fresh` network's random weights are taken as those parameters. A layer is an
    (inputs + 1, outputs) matrix in `parameters`, with the bias as its last row.
    """

    def __init__(
        self,
        network: Network,
        mean: Array | float = 0,
        scale: Array | float = 1,
        fresh: bool = False,
    ) -> None:
        self._original = network
        self._mean, self._scale = (np.full(network.sizes[0], x, np.float32) for x in (mean, scale))
        first, *others = zip(network.weights, network.biases, strict=True)
        first = first if fresh else unfolded(*first, self._mean, self._scale)
        flat = flattened([first, *others])
        self.parameters, self._gradient = _aligned(len(flat)), _aligned(len(flat))
        self.parameters[:], self._moments, self._steps = flat, np.zeros((2, len(flat)), "f4"), 0
        self._layers = [(x[:-1], x[-1]) for x in self._cut(self.parameters)]
        self._gradients = [(x[:-1], x[-1]) for x in self._cut(self._gradient)]
        self._turned = [_aligned(*weight.T.shape) for weight, _ in self._layers]
        self._sums: list[Floats] = []
        self._slopes: list[Floats] = []
        self._room, self._seen = [(_aligned(0), _aligned(0))], [_aligned(0)]

    def _cut(self, flat: Floats) -> list[Floats]:
        shapes = [(n + 1, m) for n, m in pairwise(self._original.sizes)]
        parts = np.split(flat, np.cumsum([n * m for n, m in shapes])[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    def inputs(self, features: Array) -> Floats:
        return _single((features - self._mean) / self._scale)

    def forward(self, inputs: Floats) -> Floats:
        """The outputs. They and what `descend` needs are kept until the next call."""
        if len(inputs) > len(self._room[0][0]):
            units = self._original.sizes[1:]
            self._room = [(_aligned(len(inputs), n), _aligned(len(inputs), n)) for n in units]
        if len(inputs) != len(self._seen[0]):
            self._sums = [sums[: len(inputs)] for sums, _ in self._room]
            self._slopes = [slopes[: len(inputs)] for _, slopes in self._room]
        activation, self._seen = self._original.activation, [inputs]
        for (weight, bias), sums in zip(self._layers, self._sums, strict=True):
            np.dot(self._seen[-1], weight, sums)
            rectifies = activation == "relu" and sums is not self._sums[-1]
            _shift(sums, bias, 0.0 if rectifies else -np.inf)
            plain = rectifies or sums is self._sums[-1]
            self._seen.append(sums if plain else _single(ACTIVATIONS[activation](sums)))
        return self._seen[-1]

    def outputs(self, inputs: Floats) -> Floats:
        """For any number of inputs."""
        outputs = np.empty((len(inputs), self._original.sizes[-1]), np.float32)
        for first in range(0, len(inputs), CACHED):
            outputs[first : first + CACHED] = self.forward(inputs[first : first + CACHED])
        return outputs

    def scores(self, features: Array) -> Floats:
        return self.outputs(self.inputs(features))

    def descend(self, slopes: Floats, rate: float) -> None:
        """One step. `slopes` are the loss's derivatives by the outputs of the last `forward`."""
        activation, passed = self._original.activation, None
        for index in reversed(range(len(self._layers))):
            by_weight, by_bias = self._gradients[index]
            _gate(slopes, passed, by_bias)
            np.dot(self._seen[index].T, slopes, by_weight)
            if index:
                self._turned[index][:] = self._layers[index][0].T
                slopes = np.dot(slopes, self._turned[index], self._slopes[index - 1])
                if activation == "relu":
                    passed = self._seen[index]
                else:
                    slopes *= SLOPES[activation](self._sums[index - 1])
        self._steps += 1
        rate *= (1 - MEMORY**self._steps) ** 0.5 / (1 - MOMENTUM**self._steps)
        _adam(self.parameters, self._gradient, self._moments, rate)

    def network(self, info: PolicyInfo) -> Network:
        """A copy over the raw inputs."""
        first, *others = ((weight.T.copy(), bias.copy()) for weight, bias in self._layers)
        weights, biases = zip(folded(*first, self._mean, self._scale), *others, strict=True)
        return replace(self._original, weights=weights, biases=biases, info=info)

    def snapshot(self) -> list[Any]:
        return [self.parameters, self._moments, self._mean, self._scale, self._steps]

    def restore(self, snapshot: list[Any]) -> None:
        self.parameters[:], self._moments[:], self._mean, self._scale, self._steps = snapshot


def flattened(layers: Sequence[tuple[Floats, Floats]]) -> Floats:
    """The (outputs, inputs) weights and the biases, in the order of `parameters`."""
    return np.concatenate([np.column_stack(layer).T.ravel() for layer in layers])


def _single(array: Array) -> Floats:
    return np.asarray(array, np.float32)


def _aligned(*shape: int) -> Floats:
    """An array that begins with a cache line, which BLAS reads faster."""
    room = np.empty(math.prod(shape) + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)


@kernel
def _shift(sums: Array, bias: Array, least: float) -> None:
    for i in range(len(sums)):
        row = sums[i]
        for j in range(len(row)):
            total = row[j] + bias[j]
            row[j] = np.float32(least) if total < np.float32(least) else total


@kernel
def _gate(slopes: Array, passed: Array | None, totals: Array) -> None:
    """Clears the slopes of ReLU units that have not `passed` anything, and sums each column."""
    totals[:] = 0
    for i in range(len(slopes)):
        row = slopes[i]
        for j in range(len(row)):
            if passed is not None:
                row[j] = row[j] if passed[i, j] > 0 else np.float32(0)
            totals[j] += row[j]


@kernel
def _adam(parameters: Array, gradient: Array, moments: Array, rate: float) -> None:
    mean, square, f32 = moments[0], moments[1], np.float32
    for i in range(len(parameters)):
        # A dead unit's moments would fade into the denormal numbers, which are very slow.
        mean[i] += f32(1 - MOMENTUM) * (gradient[i] + f32(1e-25) - mean[i])
        square[i] += f32(1 - MEMORY) * (gradient[i] * gradient[i] + f32(1e-25) - square[i])
        parameters[i] -= f32(rate) * mean[i] / (np.sqrt(square[i]) + f32(1e-8))
