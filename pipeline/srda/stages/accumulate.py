"""The accumulate stage: one class's count, mean and scatter, kept in the engine's state.

A scatter is 3.7 MB at d = 960, and engines rewrite a value whole. So new rows move only the mean
and wait in a bag, the class's tail, until a flush adds them all to the scatter.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from srda.stages.messages import Delta, Entry, Filed, Piece
from srda.stages.protocols import Bag, Keyed, Metrics, Value, refill
from srda.stats.moments import Moments
from srda.stats.rows import Rows
from srda.stats.welford import Centre
from srda.store.snapshot import Snapshot
from srda.store.statistics import moments_bytes, moments_from
from srda.store.store import Store
from srda.store.tables import HALF, Signed

# Not the deduplicate stage's key, so that an engine can give the two stages to different workers.
COMMIT_KEY = "commit"


class _Progress(NamedTuple):
    chunk: int  # the last that changed the class
    waiting: bool  # whether any piece is early
    stored: str | None  # the class's file, if that of its last flush is known to be in the store
    centre: Centre
    flush: int = 0  # the chunk of this run's last flush

    @classmethod
    def of(cls, packed: tuple[Any, ...]) -> "_Progress":
        chunk, waiting, stored, flush, size, mean, *weights = packed
        return cls(chunk, waiting, stored, Centre(size, np.frombuffer(mean), *weights), flush)

    def packed(self) -> tuple[object, ...]:
        """As plain bytes and numbers, which engines encode fastest."""
        size, mean, *weights = self.centre
        return self.chunk, self.waiting, self.stored, self.flush, size, mean.tobytes(), *weights


class Accumulate:
    class State(NamedTuple):
        progress: Value
        flushed: Value  # the file of the class's last flush, until it is in the store
        tail: Bag  # signed rows since the last flush
        early: Bag  # pieces that overtook an earlier one

    def __init__(self, model: str, metrics: Metrics) -> None:
        self._store, self._metrics = Store(model), metrics
        self._seed: Snapshot | None = None

    def process(self, message: Piece | Entry | Filed, state: State) -> Iterator[Keyed]:
        """Apply a piece, and any that waited for it, each once and in order."""
        if isinstance(message, Entry):  # it passes through, because a Flatten stalls locally
            yield COMMIT_KEY, message
            return
        if isinstance(message, Filed):
            _release(message, state)
            return
        progress = self._progress(message.label, state)
        if message.chunk <= progress.chunk:
            return
        pieces = {each.after: each for each in state.early.read()} if progress.waiting else {}
        pieces[message.after] = message
        while piece := pieces.pop(progress.chunk, None):
            centre, added = progress.centre.update(piece.rows.added)
            centre, removed = centre.revert(piece.rows.removed)
            _append(state.tail, piece.rows)
            progress, file = progress._replace(chunk=piece.chunk, centre=centre), None
            if piece.flush:
                moments = (
                    Moments.of(piece.whole)
                    if piece.whole is not None
                    else self._sum(progress, state)
                )
                file = moments_bytes(moments) if moments.centre.size else None
                state.flushed.write(file) if file else state.flushed.clear()
                state.tail.clear()
                progress = progress._replace(stored=None, centre=moments.centre, flush=piece.chunk)
                self._metrics.count("class_flushes", 1)
            yield COMMIT_KEY, Delta(piece.label, piece.chunk, added, removed, file)
        if progress.waiting or pieces:
            refill(state.early, pieces.values())
        state.progress.write(progress._replace(waiting=bool(pieces)).packed())

    def _progress(self, label: str, state: State) -> _Progress:
        if packed := state.progress.read():
            return _Progress.of(packed)
        # Start from the store. No snapshot can be ahead of a class that this run has not seen.
        store = self._store
        self._seed = seed = self._seed or store.read(
            lambda found: Snapshot(store, found).with_tails()
        )
        progress = _Progress(0, False, None, Centre.empty(seed.width))
        if line := seed.manifest.classes.get(label):
            progress = _Progress(line.chunk, False, line.file, seed.centre(label))
        if tail := seed.tails.get(label):
            _append(state.tail, tail)
        state.progress.write(progress.packed())
        return progress

    def _sum(self, progress: _Progress, state: State) -> Moments:
        """The last flush's moments, with the tail's rows."""
        width = len(progress.centre.mean)
        columns = [b"".join(each) for each in zip(*state.tail.read(), strict=True)]
        added, removed = _rows(width, *columns[:3]), _rows(width, *columns[3:])
        file = self._store.file(progress.stored) if progress.stored else state.flushed.read()
        return Signed(added, removed).onto(moments_from(file) if file else Moments.empty(width))


def _release(filed: Filed, state: Accumulate.State) -> None:
    """Drop the state's copy of a file. For a thousand classes, those would be gigabytes."""
    packed = state.progress.read()
    if packed and 0 < (progress := _Progress.of(packed)).flush <= filed.chunk:
        state.progress.write(progress._replace(stored=filed.file).packed())
        state.flushed.clear()


def _append(tail: Bag, rows: Signed) -> None:
    arrays = (array for each in rows for array in (each.vectors, each.times, each.all_groups()))
    tail.add(tuple(array.tobytes() for array in arrays))


def _rows(width: int, vectors: bytes, times: bytes, groups: bytes) -> Rows:
    keys = np.frombuffer(groups, np.uint64)
    halves = np.frombuffer(vectors, HALF).reshape(-1, width)
    return Rows(halves, np.frombuffer(times), keys if keys.any() else None)
