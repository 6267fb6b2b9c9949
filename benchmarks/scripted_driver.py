"""A careful driver for large maps, as a batch function of the features."""

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import csgraph

from dsmr_formal.racetrack.dynamics import ACCELERATIONS, IDLE


def scripted_driver(track, speed=2):
    """Follows the way to the goal that keeps clear of walls, at up to `speed` cells a step."""
    wall = np.pad(track.tiles("x"), 1, constant_values=True)
    clearance = ndimage.distance_transform_cdt(~wall).ravel()
    cells = np.flatnonzero(~wall)
    moves = np.delete(ACCELERATIONS, IDLE, axis=0)
    sources = np.repeat(cells, len(moves))
    targets = (cells[:, None] + moves @ [wall.shape[1], 1]).ravel()
    lengths = np.tile(np.hypot(*moves.T), len(cells))
    costs = lengths * (1 + 200 / np.maximum(clearance[targets], 1e-3) ** 2)
    backwards = sparse.csr_array((costs, (targets, sources)), shape=(wall.size, wall.size))
    goals = np.flatnonzero(np.pad(track.tiles("g"), 1))
    following = csgraph.dijkstra(backwards, indices=goals, min_only=True, return_predecessors=True)[
        1
    ]
    here, there = np.indices(wall.shape), np.divmod(following.reshape(wall.shape), wall.shape[1])
    pace = np.where(clearance.reshape(wall.shape) > 5 * speed, speed, 1)
    wanted = np.moveaxis((there - here) * pace, 0, -1)[1:-1, 1:-1]

    def driver(features):
        states = features[:, :4].astype(int)
        push = np.sign(wanted[states[:, 0], states[:, 1]] - states[:, 2:])
        return (push + 1) @ [1, 3]

    return driver
