"""A close look at chosen pairs of a query and a class: its own covariance, and its examples."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from srda.scoring.examples import Sphere, log_distances
from srda.scoring.shapes import Dense, LowRank
from srda.scoring.shared_covariance import ClassModel, SharedCovariance
from srda.stats.rows import Array, groups

_SOLVED_AT_ONCE = 512  # pairs


class Task(NamedTuple):
    shape: Dense
    mean: Array  # (d,)
    rows: Array  # places among the queries


Device = Callable[[Array, Sequence[Task]], list[Array]]
"""From queries (n, d) and tasks to each task's distances, somewhere faster than here."""


class Measured(NamedTuple):
    """All (pairs,)."""

    distances: Array  # under the class's covariance
    nearest: Array  # the log distance to its nearest examples
    log_dets: Array  # of what the class adds to the shared covariance
    examples: Array  # how many it has
    coverage: Array


class Reranker:
    """Means and queries have had `origin` subtracted."""

    def __init__(
        self,
        shared: SharedCovariance,
        origin: Array,
        means: Array,
        model: Callable[[int], ClassModel],
        device: Device | None,
    ) -> None:
        self._shared, self._origin, self._means = shared, origin, means
        self._model, self._device = model, device

    def measure(
        self, queries: Array, white: Array, rows: Array, which: Array, pooled: Array
    ) -> Measured:
        """`rows` and `which` are the pairs, and `pooled` their distances under `shared`."""
        present, places = np.unique(which, return_inverse=True)
        distances, nearest = np.empty(len(which)), np.empty(len(which))
        projected: dict[Sphere, Array] = {}
        by_class, tasks, task_pairs = [], [], []
        near, near_pairs, waiting = [], [], 0
        for k, at in zip(present.tolist(), groups(places, len(present)), strict=True):
            (shape, examples), own = self._model(k), rows[at]
            assert examples
            # What a small class adds to its shared covariance holds on a newer one too.
            base = shape.shared if isinstance(shape, LowRank) else self._shared.factor
            by_class.append((shape.log_det - base.log_det, len(examples.points), examples.coverage))
            if self._device and isinstance(shape, Dense):
                tasks.append(Task(shape, self._means[k], own))
                task_pairs.append(at)
            else:
                centred = queries[own]
                centred -= self._means[k]
                distances[at] = shape.distances(centred, pooled[at])
            if examples.sphere not in projected:
                projected[examples.sphere] = self._project(queries, white, examples.sphere)
            near.append(examples.near(projected[examples.sphere][own]))
            near_pairs.append(at)
            if (waiting := waiting + len(at)) >= _SOLVED_AT_ONCE or k == present[-1]:
                nearest[np.concatenate(near_pairs)] = log_distances(near)
                near, near_pairs, waiting = [], [], 0
        if self._device and tasks:
            distances[np.concatenate(task_pairs)] = np.concatenate(self._device(queries, tasks))
        return Measured(distances, nearest, *np.array(by_class)[places].T)

    def _project(self, queries: Array, white: Array, sphere: Sphere) -> Array:
        """In a live head, a class's examples may be on an older sphere than the newest."""
        if sphere is self._shared.sphere and np.array_equal(sphere.origin, self._origin):
            return sphere.project(white)
        shifted = queries + (self._origin - sphere.origin).astype(queries.dtype)
        return sphere.project(sphere.factor.whiten(shifted))
