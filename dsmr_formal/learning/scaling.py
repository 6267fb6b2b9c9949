"""Moves the scaling of a network's inputs into its first layer, and out again."""

import numpy as np

from dsmr_formal.arrays import Array, Floats


def folded(weight: Floats, bias: Floats, mean: Array, scale: Array) -> tuple[Floats, Floats]:
    """From a layer over (x - mean) / scale to one over x."""
    raw = weight.astype(np.float64) / scale
    return raw.astype(np.float32), (bias - raw @ mean).astype(np.float32)


def unfolded(weight: Floats, bias: Floats, mean: Array, scale: Array) -> tuple[Floats, Floats]:
    raw = weight.astype(np.float64)
    return raw * scale, bias + raw @ mean
