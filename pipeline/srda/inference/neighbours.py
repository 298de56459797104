"""Find the learned images that are most like a query, from the embeddings in the ledger."""

import sys
from collections import defaultdict

import numpy as np
import pyarrow as pa

from srda.inference.vector_index import VectorIndex
from srda.ledger.names import Unknown, class_of
from srda.stats.rows import Array
from srda.store.manifest import Manifest
from srda.store.snapshot import Snapshot
from srda.store.store import Missing, Store
from srda.store.tables import HALF, fixed, signs_of
from srda_schemas import Similar, SrdaError

MAX_SIMILAR = 1000


def require_count(count: int) -> None:
    if not 0 <= count <= MAX_SIMILAR:
        raise SrdaError(f"ask for at most {MAX_SIMILAR:,} similar images, not {count}")


class Neighbours:
    """Holds nothing until it is first advanced, and then reads only the ledger's new rows.

    It is for one thread at a time.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._manifest: Manifest | None = None
        self._asked: tuple[str, int] | None = None
        self._clear(0, 0)

    def advance(self, manifest: Manifest) -> None:
        """To that snapshot or, if it has been collected meanwhile, to the newest."""
        if self._asked != (asked := (manifest.history, manifest.version)):
            self._asked = None
            try:
                self._advance(manifest)
            except Missing:
                self._store.read(self._advance)
            self._asked = asked

    def nearest(self, vector: Array, count: int, label: str | None = None) -> list[Similar]:
        """Best first. With a `label`, only images of that class."""
        assert self._manifest
        among = None
        if label is not None:
            among = np.fromiter(self._members[class_of(self._manifest, label)], np.intp)
        slots, cosines = self._index.nearest(vector, count, among)
        images = (self._images[slot] for slot in slots.tolist())
        return [
            Similar(id, name, source, round(cosine, 4))  # a byte for each value gives no more
            for (id, name, source), cosine in zip(images, cosines.tolist(), strict=True)
        ]

    def nearest_to(self, id: str, count: int, label: str | None = None) -> list[Similar]:
        """The same for a learned image, which is itself left out."""
        if id not in self._slots:
            raise Unknown(f"the model has no image with the id {id!r}")
        (vector,) = self._index.vectors(np.array([self._slots[id]]))
        return [each for each in self.nearest(vector, count + 1, label) if each.id != id][:count]

    def _advance(self, manifest: Manifest) -> None:
        old, snapshot = self._manifest, Snapshot(self._store, manifest)
        snapshot.require_ledger()
        self._manifest = None  # a read that fails leaves it to start again
        if not (old and _continues(manifest, old) and self._read(snapshot, old.ledger_rows)):
            self._clear(manifest.backbone.width, manifest.images)
            self._read(snapshot, 0)
        self._manifest = manifest

    def _clear(self, width: int, capacity: int) -> None:
        self._index = VectorIndex(width, capacity)
        self._slots: dict[str, int] = {}  # by id
        self._images: dict[int, tuple[str, str, str]] = {}  # by slot: id, label and source
        self._members: dict[str, set[int]] = defaultdict(set)  # slots by label

    def _read(self, snapshot: Snapshot, start: int) -> bool:
        """False if the counts show that a withdrawal was erased before it could be read."""
        for _, table in snapshot.ledger(start):
            self._apply(table, snapshot.width)
        pa.default_memory_pool().release_unused()
        counts = {label: len(slots) for label, slots in self._members.items() if slots}
        return counts == snapshot.manifest.counts

    def _apply(self, table: pa.Table, width: int) -> None:
        signs, ids = signs_of(table), table["id"].to_pylist()
        # An id's last signed row says whether it is in or out.
        last = {ids[at]: at for at in np.flatnonzero(signs).tolist()}
        gone = [self._slots.pop(id) for id in last.keys() & self._slots.keys()]
        for slot in gone:
            self._members[self._images.pop(slot)[1]].remove(slot)
        self._index.remove(gone)
        places = np.array([at for at in last.values() if signs[at] > 0], np.intp)
        table = table.select(["label", "source", "vector"]).take(places)
        slots = self._index.add(fixed(table["vector"], np.dtype((HALF, (width,))))).tolist()
        columns = places.tolist(), table["label"].to_pylist(), table["source"].to_pylist()
        for slot, at, label, source in zip(slots, *columns, strict=True):
            self._slots[ids[at]], self._images[slot] = (
                slot,
                (ids[at], sys.intern(label), source or ""),
            )
            self._members[label].add(slot)


def _continues(new: Manifest, old: Manifest) -> bool:
    """Whether its ledger is the old one with more rows. A forget blanks earlier ones."""
    forgets = any(edit.action == "forget" for edit in new.edits[len(old.edits) :])
    return new.history == old.history and new.version >= old.version and not forgets
