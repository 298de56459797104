"""Feature vectors with their times and groups."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True, slots=True)
class Rows:
    """A row's weight is 2 ** time, so times are in half-lives, and all zero if there is none."""

    vectors: Array  # (n, d)
    times: Array  # (n,) float64
    # (n,) from `group_keys`: rows that their user says belong together. None if there are none.
    groups: Array | None = None

    @classmethod
    def of(cls, vectors: Array) -> Self:
        return cls(vectors, np.zeros(len(vectors)))

    @classmethod
    def empty(cls, width: int) -> Self:
        return cls.of(np.empty((0, width), np.float16))

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        full = [part for part in parts if len(part)] or parts[:1]
        if len(full) == 1:
            return full[0]
        grouped = any(part.groups is not None for part in full)
        return cls(
            np.concatenate([part.vectors for part in full]),
            np.concatenate([part.times for part in full]),
            np.concatenate([part.all_groups() for part in full]) if grouped else None,
        )

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, which: Any) -> "Rows":
        groups = None if self.groups is None else self.groups[which]
        return Rows(self.vectors[which], self.times[which], groups)

    def all_groups(self) -> Array:
        """Each row's group (n,), with 0 for a row in none."""
        return np.zeros(len(self), np.uint64) if self.groups is None else self.groups

    def keys(self) -> Array:
        """A 64-bit hash of each row's values: an order that does not depend on arrival."""
        bits = np.ascontiguousarray(self.vectors, dtype=np.float32).view(np.uint32)
        return np.einsum("nd,d->n", bits, _multipliers(bits.shape[1]))


@lru_cache(maxsize=4)
def _multipliers(width: int) -> Array:
    # A bit generator's raw stream, unlike its distributions, is the same in every NumPy release.
    return np.random.PCG64(0).random_raw(width) | np.uint64(1)


def group_keys(names: Iterable[object]) -> Array | None:
    """A 64-bit hash of each group's name, and 0 for None or "". None if no row has a group.

    >>> keys = group_keys(["shelf", None, "shelf"])
    >>> bool(keys[0] == keys[2] != 0), int(keys[1]), group_keys([None])
    (True, 0, None)
    """
    keys = np.array([0 if name in (None, "") else _key(str(name)) for name in names], np.uint64)
    return keys if keys.any() else None


def _key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:8]) | 1


def groups(which: Array, count: int) -> list[Array]:
    """For each value from 0 to count - 1, where it stands in `which`.

    >>> groups(np.array([1, 0, 1]), 3)
    [array([1]), array([0, 2]), array([], dtype=int64)]
    """
    ends = np.bincount(which, minlength=count).cumsum().tolist()
    order = np.argsort(which.astype(np.min_scalar_type(count)), kind="stable")  # a radix sort
    return [order[start:end] for start, end in zip([0, *ends], ends, strict=False)]
