"""How far a query is from a class's nearest examples, which suits a class with several looks.

The distance is to the plane through those examples, with a penalty for straying far from them:
the local hyperplane distance of Vincent and Bengio (2001).
"""

from typing import NamedTuple

import numpy as np

from srda.scoring.shapes import Dense, product, squared
from srda.stats.rows import Array

NEAREST = 16
_LIFT = 3.0  # in standard deviations; see `Sphere.project`
_FLOOR = 1e-3  # keeps a distance's logarithm finite
_GATHERED = 2**22  # numbers held at once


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


class Examples(NamedTuple):
    sphere: Sphere
    points: Array  # (m, d + 1)
    coverage: float  # their share of the examples that a class of this size could have

    def log_distances(self, queries: Array) -> Array:
        """The log of the squared distance (n,) of queries that are on the same sphere."""
        cosines = product(queries, self.points)
        count = min(NEAREST, len(self.points))
        nearest = np.argpartition(cosines, -count, axis=1)[:, -count:]
        cosines = np.take_along_axis(cosines, nearest, axis=1)
        # With D the differences from the query, this is DDᵀ + I.
        system = self._cosines_among(nearest) - cosines[:, :, None] - cosines[:, None, :]
        system += 1 + np.eye(count, dtype=system.dtype)
        total = np.linalg.solve(system, np.ones((count, 1), system.dtype)).sum(axis=(1, 2))
        return np.log(np.maximum(1 / total - 1 / count, 0) + _FLOOR)

    def _cosines_among(self, nearest: Array) -> Array:
        """For each query's examples (n, k), their cosines to one another (n, k, k)."""
        # One large product runs about four times as fast as many small ones.
        if len(self.points) ** 2 <= 4 * nearest.size * nearest.shape[1]:
            return product(self.points, self.points)[nearest[:, :, None], nearest[:, None, :]]
        blocks = -(-nearest.size * self.points.shape[1] // _GATHERED)
        gathered = (self.points[block] for block in np.array_split(nearest, blocks))
        return np.concatenate([points @ points.mT for points in gathered])
