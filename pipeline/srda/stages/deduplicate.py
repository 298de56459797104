"""The deduplicate stage: put the chunks in order, and enter each in the ledger."""

from collections.abc import Iterator
from typing import NamedTuple

from srda.stages.ledger import Ledger
from srda.stages.messages import EmbeddedChunk, Filed
from srda.stages.protocols import ONE_KEY, Bag, Keyed, Metrics, Value, refill
from srda.store.manifest import Manifest
from srda.store.store import Store
from srda.store.tables import signs_of
from srda.stream.chunks import take_in_order


class Deduplicate:
    LEDGER: type[Ledger] = Ledger

    class State(NamedTuple):
        last: Value  # the number of the last chunk that was entered
        unpublished: Bag  # entries that the store may not have yet
        early: Bag  # chunks that overtook an earlier one

    def __init__(self, model: str, metrics: Metrics) -> None:
        self._store, self._metrics = Store(model), metrics
        self._ledger: Ledger | None = None
        self._seen: Manifest | None = None

    def ledger(self, state: State) -> Ledger:
        """Read again from the store and the state, if another instance has moved those on."""
        ledger, store = self._ledger, self._store
        if ledger is None or ledger.chunk != state.last.read():
            entries = list(state.unpublished.read())
            ledger = self._ledger = store.read(lambda found: self.LEDGER(store, found, entries))
            state.last.write(ledger.chunk)
        return ledger

    def process(self, chunk: EmbeddedChunk, state: State) -> Iterator[Keyed]:
        ledger = self.ledger(state)
        if chunk.stamp.chunk <= ledger.chunk:
            return
        if chunk.stamp.chunk > ledger.chunk + 1:
            state.early.add(chunk)
            return
        manifest = self._store.manifest()
        yield from self._newly_filed(manifest)
        if ledger.log.release(manifest.chunk):
            refill(state.unpublished, ledger.log.recent)
        waiting = {each.stamp.chunk: each for each in [*state.early.read(), chunk]}
        waited = len(waiting) > 1
        for each in take_in_order(waiting, ledger.chunk):
            entry, pieces = ledger.take(each)
            state.unpublished.add(entry)
            signs = signs_of(entry.table)
            self._metrics.count("rows_learned", int((signs > 0).sum()))
            self._metrics.count("rows_retracted", int((signs < 0).sum()))
            yield from ((piece.label, piece) for piece in pieces)
            yield ONE_KEY, entry
        if waited:
            refill(state.early, waiting.values())
        state.last.write(ledger.chunk)

    def _newly_filed(self, manifest: Manifest) -> Iterator[Keyed]:
        """Tell the accumulate stage which of its flushes are published. A lost one costs memory."""
        seen, self._seen = self._seen or manifest, manifest
        for label, line in manifest.classes.items():
            if line.file and int(line.file[:12]) > seen.version:
                yield label, Filed(label, manifest.chunk, line.file)
