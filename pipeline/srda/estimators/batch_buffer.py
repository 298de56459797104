"""Labelled rows on their way to their classes."""

from typing import Any

import numpy as np

from srda.stats.rows import Rows, groups

ROWS_A_CLASS = 32  # handing a class one row costs about as much as handing it this many
MIN_ROWS = 2048  # BLAS is faster on long batches
MAX_VALUES = 2**23


class BatchBuffer:
    """Small or shuffled batches wait here, so that a class gets its rows in few parts."""

    def __init__(self) -> None:
        self._labels: list[Any] = []
        self._parts: list[Rows] = []
        self.names: dict[Any, None] = {}

    def add(self, labels: list[Any], rows: Rows) -> dict[Any, Rows]:
        """Gives all that waited, once there is enough. The caller's vectors are never held."""
        self._labels += labels
        self.names |= dict.fromkeys(labels)
        enough = max(ROWS_A_CLASS * len(self.names), MIN_ROWS)
        if len(self._labels) < min(enough, MAX_VALUES // rows.vectors.shape[1]):
            self._parts.append(Rows(rows.vectors.copy(), rows.times, rows.groups))
            return {}
        self._parts.append(rows)
        return self.drain()

    def drain(self) -> dict[Any, Rows]:
        labels, parts = self._labels, self._parts
        self._labels, self._parts, self.names = [], [], {}
        return by_label(labels, Rows.join(parts)) if parts else {}


def by_label(labels: list[Any], rows: Rows) -> dict[Any, Rows]:
    """Copies of the rows."""
    codes = {label: code for code, label in enumerate(dict.fromkeys(labels))}
    which = np.fromiter(map(codes.__getitem__, labels), np.intp, len(labels))
    return {label: rows[at] for label, at in zip(codes, groups(which, len(codes)), strict=True)}
