"""How far a query is from a class's nearest examples, which suits a class with several looks.

The distance is to the plane through those examples, with a penalty for straying far from them:
the local hyperplane distance of Vincent and Bengio (2001).
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from srda.scoring.shapes import Dense, product, squared
from srda.stats.rows import Array

NEAREST = 16
_LIFT = 3.0  # in standard deviations; see `Sphere.project`
_FLOOR = 1e-3  # keeps a distance's logarithm finite
_FEW = 128  # examples, whose cosines to one another are worth keeping
_GATHERED = 256  # queries whose examples are copied at once


class Sphere:
    """Where examples are compared: whitened by a shared covariance, and of unit length."""

    def __init__(self, factor: Dense, origin: Array) -> None:
        self.factor, self.origin = factor, origin

    @staticmethod
    def project(white: Array) -> Array:
        """Whitened rows (n, d) to unit ones (n, d + 1).

        Length says little among many features, but much among a few. One more coordinate, the
        same for all rows, keeps it in the second case and hardly matters in the first.
        """
        lifted = np.empty((len(white), white.shape[1] + 1), white.dtype)
        lifted[:, :-1], lifted[:, -1] = white, _LIFT
        lifted /= np.sqrt(squared(lifted))[:, None]
        return lifted


class Neighbourhoods(NamedTuple):
    """For each of n queries, its k nearest examples in one class."""

    cosines: Array  # (n, k): to the query
    among: Array  # (n, k, k) or, if they are all of the class's, (k, k): to one another


class Examples:
    """`coverage` is their share of the examples that a class of this size could have."""

    def __init__(self, sphere: Sphere, points: Array, coverage: float) -> None:
        self.sphere, self.points, self.coverage = sphere, points, coverage

    def near(self, queries: Array) -> Neighbourhoods:
        """The queries must be on the same sphere."""
        cosines, count = product(queries, self.points), len(self.points)
        if count <= NEAREST:
            return Neighbourhoods(cosines, self._all_cosines)
        nearest = cosines.argpartition(-NEAREST, axis=1)[:, -NEAREST:]
        # One large product runs about four times as fast as many small ones.
        if count <= _FEW or count**2 <= 4 * len(queries) * NEAREST**2:
            every = self._all_cosines if count <= _FEW else product(self.points, self.points)
            among = every[nearest[:, :, None], nearest[:, None, :]]
        else:
            starts = range(0, len(queries), _GATHERED)
            gathered = (self.points[nearest[at : at + _GATHERED]] for at in starts)
            among = np.concatenate([points @ points.mT for points in gathered])
        return Neighbourhoods(cosines[np.arange(len(queries))[:, None], nearest], among)

    @cached_property
    def _all_cosines(self) -> Array:
        return product(self.points, self.points)


def log_distances(found: Sequence[Neighbourhoods]) -> Array:
    """The log of each query's squared distance to its plane. Many classes share one solve."""
    total, start, dtype = sum(len(each.cosines) for each in found), 0, found[0].cosines.dtype
    systems, used = np.zeros((total, NEAREST, NEAREST), dtype), np.zeros((total, NEAREST, 1), dtype)
    for cosines, among in found:
        rows, count = slice(start, start := start + len(cosines)), cosines.shape[1]
        # With D the examples' differences from the query, this is DDᵀ.
        systems[rows, :count, :count] = among + 1 - cosines[:, :, None] - cosines[:, None, :]
        used[rows, :count] = 1
    systems += np.eye(NEAREST, dtype=dtype)
    sums, counts = np.linalg.solve(systems, used).sum(axis=(1, 2)), used.sum(axis=(1, 2))
    return np.log(np.maximum(1 / sums - 1 / counts, 0) + _FLOOR)
