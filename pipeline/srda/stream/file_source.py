"""Read a folder, archive, manifest or data set."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from srda.store.manifest import Checkpoint
from srda.store.snapshot import Snapshot
from srda.store.store import Store
from srda.stream.chunks import Item, Position
from srda.stream.source import FETCH_IMAGES, Basket, Read, Source
from srda_producers.sources import Entry, open_source
from srda_producers.sources.entry import refused
from srda_schemas import Box, LabelledImage, now

Name = tuple[str, str | None, str | None, Box | None]  # an entry's source, label, id and box
Reference = tuple[Name | None, Item]  # with a name, the item's image is yet to be read


def open_files(source: Any, model: str, **options: Any) -> Source:
    """Whatever `open_source` reads, as a job's source."""
    return FileSource(open_source(source, **options), Store(model))


class FileSource(Source):
    bounded = True

    def __init__(self, entries: list[Entry], store: Store) -> None:
        # A file in two classes gets the last label in the alphabet, so that one is read first.
        self.entries = sorted(entries, key=lambda entry: entry.label or "", reverse=True)
        self.labels: dict[str, str | None] = {}  # of the files read so far, by id
        self.unreadable: set[str] = set()  # the sources of the others
        self._store, self._timestamp = store, now()
        self._known = np.empty(0, dtype="V16")

    def start(self, checkpoint: Checkpoint) -> Position:
        store = self._store
        self._known = store.read(lambda manifest: _known_files(Snapshot(store, manifest)))
        return Position({0: 0}, {0: len(self.entries)})

    def read(self, position: Position, images: int) -> Read:
        basket, at = Basket(images), position.offsets[0]
        deadline = time.monotonic() + 1
        while at < len(self.entries) and not basket.full and time.monotonic() < deadline:
            basket.add(self._item(self.entries[at]))
            at += 1
        return Read(basket.items, replace(position, offsets={0: at}))

    def assign(self, position: Position, images: int) -> tuple[list[Reference], Position]:
        """The reader must look into each file, but a worker reads its bytes for itself."""
        items, after, _ = self.read(position, images)
        entries = self.entries[position.offsets[0] : after.offsets[0]]
        return [
            (_name(entry), item._replace(record=replace(item.record, image=None)))
            if isinstance(item.record, LabelledImage) and item.record.image is not None
            else (None, item)
            for entry, item in zip(entries, items, strict=True)
        ], after

    def fetch(self, assignment: list[Reference], position: Position) -> Iterator[list[Item]]:
        basket = Basket(FETCH_IMAGES)
        for name, item in assignment:
            if name:
                entry = self._by_name.get(name) or Entry(name[0], refused("it has been deleted"))
                item = item._replace(record=entry.record(item.record.timestamp))
            basket.add(item)
            if basket.full:
                yield basket.items
                basket = Basket(FETCH_IMAGES)
        yield basket.items

    @cached_property
    def _by_name(self) -> dict[Name, Entry]:
        return {_name(entry): entry for entry in self.entries}

    def _item(self, entry: Entry) -> Item:
        record = entry.record(self._timestamp)
        if not isinstance(record, LabelledImage):
            self.unreadable.add(record.source)
            return Item(record)
        outvoted = self.labels.setdefault(record.identity, record.label) != record.label
        item = Item(record, from_file=True, outvoted=outvoted)
        # Learning a folder again costs only its new images: the rest skip the backbone.
        if entry.id is None and len(self._known) and (digest := record.digest):
            at = np.searchsorted(self._known, np.void(digest))
            if at < len(self._known) and bytes(self._known[at]) == digest:
                return item._replace(record=replace(record, image=None), digest=digest)
        return item


def _name(entry: Entry) -> Name:
    return entry.source, entry.label, entry.id, entry.box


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
