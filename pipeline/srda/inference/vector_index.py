"""Nearest neighbours by cosine, among vectors that come and go.

Scanning every vector in float32 is limited by the speed of memory. So each is kept twice, both
small: as one bit for each of its coordinates in a rotated frame, which is scanned to make a
shortlist, and as one byte for each value, which ranks the shortlist. Neither needs training.
"""

import numpy as np
from scipy.fft import dct, next_fast_len

from srda.stats.rows import Array

SHORTLIST = 2000  # vectors, plus this many for each neighbour that is asked for:
SHORTLIST_EACH = 10
EXACT_VALUES = 2**23  # so few values are all scanned as bytes, and no bits are made
_MIN_BITS = 512
_BLOCK = 512  # rows that are turned to float32 at once, and still fit the processor's cache


class VectorIndex:
    """Each vector has a numbered slot, which is used again once it is removed.

    >>> index = VectorIndex(2)
    >>> index.add(np.array([[1.0, 0.0], [0.0, 2.0], [3.0, 4.0]]))
    array([0, 1, 2])
    >>> index.remove([1])
    >>> slots, cosines = index.nearest(np.array([0.0, 1.0]), 5)
    >>> print(slots, cosines.round(2))
    [2 0] [0.8 0. ]
    """

    def __init__(self, width: int, capacity: int = 0) -> None:
        self._codes = np.zeros((capacity, width), np.int8)
        self._scales = np.zeros(capacity, np.float32)  # a code times its scale is a unit vector
        self._used = np.zeros(capacity, bool)
        self._bits: _Bits | None = None

    def add(self, vectors: Array) -> Array:
        """The slots (n,) of vectors (n, d)."""
        if (lacking := len(vectors) - int((~self._used).sum())) > 0:
            self._grow(max(lacking, len(self._used) // 4))
        slots = np.flatnonzero(~self._used)[: len(vectors)]
        for start in range(0, len(slots), _BLOCK):
            at, block = slots[start : start + _BLOCK], vectors[start : start + _BLOCK]
            block = block.astype(np.float32)
            block *= 127 / np.abs(block).max(axis=1, keepdims=True).clip(1e-30)
            self._codes[at] = np.rint(block, out=block)
            self._scales[at] = 1 / np.linalg.norm(block, axis=1).clip(1)
        self._used[slots] = True
        if self._bits and not self._bits.suits(len(slots)):
            self._bits = None
        if self._bits:
            self._encode(self._bits, slots)
        return slots

    def remove(self, slots: list[int]) -> None:
        self._used[slots], self._codes[slots] = False, 0

    def vectors(self, slots: Array) -> Array:
        """Of length 1, in float32."""
        return self._codes[slots] * self._scales[slots, None]

    def nearest(self, query: Array, count: int, among: Array | None = None) -> tuple[Array, Array]:
        """Slots and their cosines to a query (d,), best first. `among` limits the slots."""
        query = query.astype(np.float32)
        query /= max(float(np.linalg.norm(query)), 1e-30)
        slots = np.flatnonzero(self._used) if among is None else among
        shortlist = SHORTLIST + SHORTLIST_EACH * count
        if len(slots) > max(shortlist, EXACT_VALUES // len(query)):
            distances = self._encoded().distances(query)[slots]
            slots = slots[np.argpartition(distances, shortlist)[:shortlist]]
        cosines = self._scales[slots]
        for start in range(0, len(slots), _BLOCK):
            block = self._codes[slots[start : start + _BLOCK]].astype(np.float32)
            cosines[start : start + _BLOCK] *= np.einsum("nd,d->n", block, query)
        best = np.argsort(-cosines, kind="stable")[:count]
        return slots[best], cosines[best].clip(-1, 1)

    def _grow(self, more: int) -> None:
        self._codes = np.pad(self._codes, ((0, more), (0, 0)))
        self._scales, self._used = np.pad(self._scales, (0, more)), np.pad(self._used, (0, more))
        if self._bits:
            self._bits.grow(more)

    def _encoded(self) -> "_Bits":
        if self._bits is None:
            slots = np.flatnonzero(self._used)
            centre = self.vectors(slots[:: -(-len(slots) // 2000)]).mean(axis=0)
            self._bits = _Bits(centre, len(self._used), len(slots))
            self._encode(self._bits, slots)
        return self._bits

    def _encode(self, bits: "_Bits", slots: Array) -> None:
        for start in range(0, len(slots), _BLOCK):
            bits.put(at := slots[start : start + _BLOCK], self.vectors(at))


class _Bits:
    """On which side of many planes through their centre the vectors lie.

    The share of planes that part two vectors estimates the angle between them, as seen from the
    centre. With both distances from the centre, that gives the distance between the two.
    """

    def __init__(self, centre: Array, capacity: int, size: int) -> None:
        self._centre, self._room = centre, size
        words = next_fast_len(-(-max(len(centre), _MIN_BITS) // 64), real=True)
        self._count = 64 * words
        self._words = np.zeros((words, capacity), np.uint64)  # a word's row is scanned at once
        self._radii = np.zeros(capacity, np.float32)
        # Random signs and then a cosine transform rotate a vector in d log d steps.
        self._signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), len(centre))
        self._cosines = np.cos(np.linspace(0, np.pi, self._count + 1, dtype=np.float32))

    def suits(self, added: int) -> bool:
        """False once as many have been added as there were, since the centre may have moved."""
        self._room -= added
        return self._room > 0

    def grow(self, more: int) -> None:
        self._words = np.pad(self._words, ((0, 0), (0, more)))
        self._radii = np.pad(self._radii, (0, more))

    def put(self, slots: Array, vectors: Array) -> None:
        self._words[:, slots], self._radii[slots] = self._sides(vectors)

    def distances(self, query: Array) -> Array:
        """Of every slot: estimates of the squared distance, less a constant."""
        words, radius = self._sides(query[None])
        parted = np.bitwise_count(self._words ^ words).sum(axis=0, dtype=np.uint16)
        return self._radii * (self._radii - 2 * radius * self._cosines.take(parted))

    def _sides(self, vectors: Array) -> tuple[Array, Array]:
        centred = vectors - self._centre
        sides = np.packbits(dct(centred * self._signs, n=self._count) > 0, axis=1)
        return sides.view(np.uint64).T, np.linalg.norm(centred, axis=1)
