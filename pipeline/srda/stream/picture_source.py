"""Read a snapshot's ledger, row for row, with the kept picture of each vector that it still needs.

A rebuilt ledger keeps every row's number, so all that refers to a row stays true.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa

from srda.ledger.present import Present
from srda.store.manifest import Checkpoint, Manifest
from srda.store.packs import Pictures
from srda.store.snapshot import Snapshot
from srda.store.store import Store
from srda.store.tables import LEDGER
from srda.stream.chunks import Item, Position
from srda.stream.source import FETCH_IMAGES, MAX_CHUNK_RECORDS, Read, Source
from srda_schemas import ImageRequest, SrdaError


class PictureSource(Source):
    """A chunk holds ledger rows with no vectors, and an item for each digest among them."""

    bounded = True

    def __init__(self, model: str, version: int) -> None:
        store = Store(model)
        self.snapshot = Snapshot(store, store.manifest(version))
        self.pictures = Pictures(store)
        self.pictures.follow(self.snapshot.manifest)
        self._segment = lru_cache(maxsize=1)(self.snapshot.segment)

    @cached_property
    def present(self) -> Present:
        """Only the reader needs this pass over the whole ledger; its workers never make it."""
        return Present(self.snapshot, self.pictures)

    def require_pictures(self) -> None:
        missing: Counter[str] = self.present.without_picture
        if missing:
            classes = ", ".join(f"{n:,} of {label!r}" for label, n in missing.most_common(3))
            raise SrdaError(
                f"{missing.total():,} of the {self.snapshot.manifest.images:,} images in "
                f"{self.snapshot.store.location} have no kept picture ({classes}"
                f"{', …' * (len(missing) > 3)}); learn their files again with --pictures, or "
                "retract them"
            )

    def start(self, checkpoint: Checkpoint) -> Position:
        assert isinstance(checkpoint, Manifest)
        return Position({0: checkpoint.ledger_rows}, {0: self.snapshot.manifest.ledger_rows})

    def read(self, position: Position, images: int) -> Read:
        rows, after = self.assign(position, images)
        return Read([item for items in self.fetch(rows, after) for item in items], after, rows)

    def assign(self, position: Position, images: int) -> tuple[pa.Table, Position]:
        start = position.offsets[0]
        for segment in self.snapshot.manifest.segments:
            if segment.end > start:
                table = self._segment(segment).slice(start - segment.start, MAX_CHUNK_RECORDS)
                counts = self.present.needed[start : start + table.num_rows].cumsum()
                # A copy, since a slice would carry its whole segment to a worker.
                table = table.take(np.flatnonzero(counts <= images))
                after = replace(position, offsets={0: start + table.num_rows})
                return self.present.rows(table, start), after
        return LEDGER.empty_table(), position

    def fetch(self, assignment: pa.Table, position: Position) -> Iterator[list[Item]]:
        items = []
        for digest, picture in self.pictures.read(assignment["digest"].drop_null()):
            items.append(Item(ImageRequest(image=picture), digest=digest))
            if len(items) == FETCH_IMAGES:
                yield items
                items = []
        yield items
