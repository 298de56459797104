"""Recognise a query that is a learned image itself, so that a corrected image keeps its label.

Its class may be nowhere near the shortlist, so all classes are searched, by short fingerprints.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from srda.scoring.shapes import product, signs
from srda.stats.rows import Array

MIN_WIDTH = 32  # among fewer features, different rows come as near by chance
NEARNESS = 0.01  # of the squared distance from a typical row to its class's mean
_LENGTH = 16


class Fingerprints(NamedTuple):
    """Of a class's rows. One that was taken out again stands in both."""

    added: Array
    removed: Array = np.empty((0, _LENGTH), np.float32)


def fingerprints(vectors: Array) -> Array:
    """Random projections (n, 16), which keep squared distances on average."""
    if not len(vectors):
        return np.empty((0, _LENGTH), np.float32)
    return product(vectors.astype(np.float32), _directions(vectors.shape[1]))


@lru_cache(maxsize=4)
def _directions(width: int) -> Array:
    return signs(_LENGTH, width) / np.float32(_LENGTH**0.5)


class Copies:
    def __init__(self, classes: Sequence[Fingerprints], width: int, variance: float) -> None:
        self._parts = [part for each in classes for part in each]
        self._ends = np.cumsum([len(part) for part in self._parts])
        self._radius = (NEARNESS * width * variance) ** 0.5

    @cached_property
    def tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(np.concatenate(self._parts), balanced_tree=False, compact_nodes=False)

    def classes(self, queries: Array) -> Array:
        """The class (n,) of the row that each query is a copy of, or -1."""
        found, prints = np.full(len(queries), -1), fingerprints(queries)
        distances, _ = self.tree.query(prints, distance_upper_bound=self._radius)
        for at in np.flatnonzero(np.isfinite(distances)).tolist():
            # A moved row is found thrice: added to its old class, removed, and added to the new.
            nearest = self.tree.query_ball_point(prints[at], distances[at] + 0.01 * self._radius)
            classes, removed = np.divmod(np.searchsorted(self._ends, nearest, "right"), 2)
            holders = np.flatnonzero(np.bincount(classes, 1 - 2 * removed) > 0)
            if len(holders) == 1:
                found[at] = holders[0]
        return found
