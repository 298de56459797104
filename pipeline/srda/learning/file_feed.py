"""Read a folder, archive, manifest or data set."""

import time
from dataclasses import replace

import numpy as np

from srda.learning.feed import Basket, Feed, Read
from srda.learning.messages import Item, Position
from srda.learning.standing import digest_of
from srda.store.manifest import Mark
from srda.store.snapshot import Snapshot
from srda.store.store import Store
from srda_producers.sources import Entry
from srda_schemas import LabelledImage, now


class FileFeed(Feed):
    bounded = True

    def __init__(self, entries: list[Entry], store: Store) -> None:
        self._entries, self._store = entries, store
        # One time for all, so that a file in two classes gets the same label in any order.
        self._timestamp = now()
        self._known = np.empty(0, dtype="V16")

    def start(self, mark: Mark) -> Position:
        store = self._store
        self._known = store.read(lambda manifest: _known_files(Snapshot(store, manifest)))
        return Position({0: 0}, {0: len(self._entries)})

    def read(self, position: Position, images: int) -> Read:
        basket, at = Basket(images), position.offsets[0]
        deadline = time.monotonic() + 1
        while at < len(self._entries) and not basket.full and time.monotonic() < deadline:
            basket.add(self._item(self._entries[at]))
            at += 1
        return Read(basket.items, replace(position, offsets={0: at}))

    def _item(self, entry: Entry) -> Item:
        record = entry.record(self._timestamp)
        # Learning a folder again costs only its new images: the rest skip the backbone.
        if isinstance(record, LabelledImage) and entry.id is None and len(self._known):
            digest = digest_of(record.content or b"")
            at = np.searchsorted(self._known, np.void(digest))
            if at < len(self._known) and bytes(self._known[at]) == digest:
                return Item(replace(record, image=None), digest=digest)
        return Item(record)


def _known_files(snapshot: Snapshot) -> np.ndarray:
    """Sorted digests of the files whose id is their digest, and has never had another vector."""
    own, other = bytearray(), set()
    for _, table in snapshot.ledger():
        for id, digest in zip(table["id"].to_pylist(), table["digest"].to_pylist(), strict=True):
            if digest and id == digest.hex():
                own += digest
            elif digest and id and len(id) == 32:
                other.add(id)
    known = np.unique(np.frombuffer(own, dtype="V16"))
    return known[[bytes(digest).hex() not in other for digest in known]] if other else known
