"""Read a folder, archive, manifest or data set, or follow a folder or a camera."""

import time
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from srda.store.manifest import Checkpoint
from srda.store.packs import pictured
from srda.store.snapshot import Snapshot
from srda.store.store import Store
from srda.stream.chunks import Item, Position
from srda.stream.source import FETCH_IMAGES, Basket, Read, Source
from srda_producers.sources import Entry, open_source
from srda_producers.sources.entry import Refused
from srda_producers.sources.live import is_live, live_entries
from srda_schemas import Box, DeadLetter, LabelledImage, SrdaError, now

Name = tuple[str, str | None, str | None, Box | None]  # an entry's source, label, id and box
Reference = tuple[Name | None, Item]  # with a name, the item's image is yet to be read

_ONE_PROCESS = "a watched folder or a stream is read by one process; use --runner direct"


def open_files(source: Any, model: str, *, watch: bool = False, **options: Any) -> Source:
    """Whatever `open_source` reads or `live_entries` follows, as a job's source."""
    if is_live(source, watch, options.get("fps")):
        return LiveSource(live_entries(source, **options), Store(model))
    return FileSource(open_source(source, **options), Store(model))


class FileSource(Source):
    bounded = True

    def __init__(self, entries: list[Entry], store: Store) -> None:
        # A file in two classes gets the last label in the alphabet, so that one is read first.
        self.entries = sorted(entries, key=lambda entry: entry.label or "", reverse=True)
        self.labels: dict[str, str | None] = {}  # of the files read so far, by id
        self.unreadable: set[str] = set()  # the sources of the others
        self._known, self._timestamp = _Known(store), now()

    def start(self, checkpoint: Checkpoint) -> Position:
        self._known.load()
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
                entry = self._by_name.get(name) or Entry(name[0], Refused("it has been deleted"))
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
        return self._known.item(entry, record)._replace(outvoted=outvoted)


class LiveSource(Source):
    """It keeps no offsets: each run reads all that is there, and an image counts once."""

    bounded = False

    def __init__(self, batches: Generator[list[Entry]], store: Store) -> None:
        self._batches, self._known = batches, _Known(store)
        self._waiting: deque[Entry] = deque()

    def start(self, checkpoint: Checkpoint) -> Position:
        self._known.load()
        return Position({0: 0}, {0: 0})

    def read(self, position: Position, images: int) -> Read:
        if not self._waiting:
            batch = next(self._batches, None)
            self.bounded = batch is None  # a stream may end
            self._waiting += batch or ()
        basket = Basket(images)
        while self._waiting and not basket.full:
            entry = self._waiting.popleft()
            basket.add(self._known.item(entry, entry.record(now())))
        at = position.offsets[0] + len(basket.items)
        return Read(basket.items, Position({0: at}, {0: at + len(self._waiting)}))

    def assign(self, position: Position, images: int) -> NoReturn:
        raise SrdaError(_ONE_PROCESS)

    def fetch(self, assignment: Any, position: Position) -> NoReturn:
        raise SrdaError(_ONE_PROCESS)

    def close(self) -> None:
        self._batches.close()


class _Known:
    """Learning a folder again costs only its new images: the rest skip the backbone."""

    def __init__(self, store: Store) -> None:
        self._store, self._digests = store, np.empty(0, dtype="V16")

    def load(self) -> None:
        store = self._store
        self._digests = store.read(lambda manifest: _known_files(Snapshot(store, manifest)))

    def item(self, entry: Entry, record: LabelledImage | DeadLetter) -> Item:
        if isinstance(record, DeadLetter):
            return Item(record)
        if entry.id is None and len(self._digests) and (digest := record.digest):
            at = np.searchsorted(self._digests, np.void(digest))
            if at < len(self._digests) and bytes(self._digests[at]) == digest:
                return Item(replace(record, image=None), digest=digest, from_file=True)
        return Item(record, from_file=True)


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
    manifest = snapshot.manifest
    if manifest.pictures and manifest.backbone.network:  # learning a file again adds its picture
        known = known[pictured(snapshot.store, manifest, known)]
    return known[[bytes(digest).hex() not in other for digest in known]] if other else known
