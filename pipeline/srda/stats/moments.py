"""All that is kept about one class."""

from collections import defaultdict
from typing import Self

import numpy as np

from srda.stats.rows import Array, Rows
from srda.stats.welford import Centre, Residuals, Scatter

KEPT_ROWS = 2816
SAMPLE_ROWS = 2048  # fewer, so that a retraction leaves the sample as if the row had never come
_MIN_SCATTER_ROWS = 40


class Moments:
    """A class's count, mean and scatter, and a sample of its rows.

    While its rows are smaller than a scatter, there is no scatter. `kept` holds all rows up to
    KEPT_ROWS, and then a sample. They are the class's examples, and scores are calibrated on them.

    >>> a, b = (Moments.of(Rows.of(np.array(x))) for x in ([[0.0], [2.0]], [[4.0]]))
    >>> (a + b).centre.mean, (a + b).lower()
    (array([2.]), array([[8.]]))
    """

    def __init__(self, centre: Centre, kept: Rows, scatter: Scatter | None = None) -> None:
        self.width = len(centre.mean)
        self._centre, self._kept, self._scatter = centre, kept, scatter
        self._waiting: list[Rows] = []
        self._waiting_rows = 0
        self._candidates: list[Rows] = []  # in the centre and the scatter, and not yet in `kept`

    @classmethod
    def empty(cls, width: int) -> Self:
        return cls(Centre.empty(width), Rows.empty(width))

    @classmethod
    def of(cls, rows: Rows) -> Self:
        moments = cls.empty(rows.vectors.shape[1])
        moments.update(rows)
        return moments

    @property
    def centre(self) -> Centre:
        self._absorb()
        return self._centre

    def parts(self) -> tuple[Centre, Rows, Scatter | None]:
        self._absorb()
        self._trim()
        return self._centre, self._kept, self._scatter

    def update(self, rows: Rows) -> None:
        """The rows are held, not copied, until there are enough for an efficient product."""
        if len(rows):
            self._waiting.append(rows)
            self._waiting_rows += len(rows)
            if self._waiting_rows >= self.width:
                self._absorb()

    def revert(self, rows: Rows) -> None:
        """Take out rows that were added. Raises ValueError, changing nothing, if some were not."""
        if not len(rows):
            return
        centre, kept, scatter = self.parts()
        rest = _without(kept, rows)
        if len(rest) == centre.size - len(rows):
            self._centre = Centre.empty(self.width).update(rest)[0]
            self._scatter = None
        elif scatter and len(rest) < centre.size - len(rows):
            self._centre, residuals = centre.revert(rows)
            scatter.add(residuals, -1)
        else:
            raise ValueError("some of these rows were never learned under this label")
        self._kept = rest

    def residuals(self) -> Residuals | None:
        """R such that the scatter is RᵀR, if the class is small."""
        _, kept, scatter = self.parts()
        return None if scatter else Centre.empty(self.width).update(kept)[1]

    def add_to(self, total: Scatter) -> None:
        if residuals := self.residuals():
            total.add(residuals)
        elif self._scatter:
            total.include(self._scatter)

    def lower(self) -> Array:
        """The scatter's lower triangle as a new matrix, weighted as at the centre's time."""
        centre, _, scatter = self.parts()
        if scatter is None:
            self.add_to(scatter := Scatter(self.width, time=centre.time))
        lower = scatter.lower()
        return lower if scatter.time == centre.time else lower * 2 ** (scatter.time - centre.time)

    def sample(self) -> Rows:
        """The same rows, in the same order, whenever the class holds the same images."""
        kept = self.parts()[1]
        return kept[_sample_order(kept)[:SAMPLE_ROWS]]

    def copy(self) -> "Moments":
        centre, kept, scatter = self.parts()
        return Moments(centre, kept, scatter.copy() if scatter else None)

    def __add__(self, other: "Moments") -> "Moments":
        """Chan's formula."""
        (a, kept, dense), (b, more, other_dense) = self.parts(), other.parts()
        if not (dense and other_dense):
            total = (self if dense else other).copy()
            total.update(more if dense else kept)
            return total
        time = max(a.time, b.time)
        (n, nn), (m, mm) = (
            (c.weight * 2 ** (c.time - time), c.squares * 4 ** (c.time - time)) for c in (a, b)
        )
        shift = b.mean - a.mean
        scatter = dense.copy()
        scatter.include(other_dense)
        scatter.add(Residuals(shift[None] * (n * m / (n + m)) ** 0.5, time))
        centre = Centre(a.size + b.size, a.mean + shift * (m / (n + m)), n + m, nn + mm, time)
        return Moments(centre, _lowest(Rows.join([kept, more])), scatter)

    def _absorb(self) -> None:
        """Add the waiting rows to the centre and the scatter."""
        if not self._waiting_rows:
            return
        rows, first = Rows.join(self._waiting), not self._centre.size
        self._waiting, self._waiting_rows = [], 0
        self._centre, residuals = self._centre.update(rows)
        self._candidates.append(rows)
        if self._scatter:
            self._scatter.add(residuals)
        elif self._centre.size > max(_MIN_SCATTER_ROWS, self.width // 2):
            whole = Rows.join([self._kept, *self._candidates])
            self._scatter = Scatter(self.width, time=self._centre.time)
            self._scatter.add(residuals if first else Centre.empty(self.width).update(whole)[1])
        # Choosing the sample reads every kept row, so it waits for about as many new ones.
        if sum(map(len, self._candidates)) >= KEPT_ROWS:
            self._trim()

    def _trim(self) -> None:
        if self._candidates:
            rows, self._candidates = Rows.join([self._kept, *self._candidates]), []
            self._kept = _lowest(rows) if self._scatter else rows


def _lowest(rows: Rows) -> Rows:
    return rows[_sample_order(rows)[:KEPT_ROWS]] if len(rows) > KEPT_ROWS else rows


def _sample_order(rows: Rows) -> Array:
    """A shuffle that depends only on the rows. Under a half-life, heavier ones tend to come first.

    It is Efraimidis and Spirakis's weighted sampling, with each row's key as its random number.
    """
    keys = rows.keys()
    waits = -np.log1p((keys >> np.uint64(11)) * -(2.0**-53))
    return np.lexsort((keys, np.log2(waits + 1e-300) - rows.times))


def _without(rows: Rows, gone: Rows) -> Rows:
    places = defaultdict(list)
    for at, identity in enumerate(zip(rows.keys().tolist(), rows.times.tolist(), strict=True)):
        places[identity].append(at)
    stays = np.ones(len(rows), bool)
    for identity in zip(gone.keys().tolist(), gone.times.tolist(), strict=True):
        if places.get(identity):
            stays[places[identity].pop()] = False
    return rows[stays]
