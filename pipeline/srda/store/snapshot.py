"""Read the statistics and the ledger of one snapshot."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa

from srda.stats.classes import Classes
from srda.stats.moments import Moments
from srda.stats.rows import Array
from srda.stats.welford import Centre, Scatter
from srda.store.file_names import file_name
from srda.store.manifest import Manifest, Segment
from srda.store.statistics import centre_from, moments_from, scatter_from
from srda.store.store import Store
from srda.store.tables import (
    Signed,
    blanked,
    by_class,
    numbers_from,
    split,
    table_bytes,
    table_from,
)
from srda_schemas import Codec, DeadLetter, SrdaError


class Snapshot:
    """Reads lazily. `unwritten` are files of a snapshot that is yet to be committed."""

    def __init__(
        self, store: Store, manifest: Manifest, unwritten: Mapping[str, bytes] = {}
    ) -> None:
        self.store, self.manifest = store, manifest
        self.width = manifest.backbone.width
        self._unwritten = unwritten

    def pooled_scatter(self) -> Scatter:
        name = self.manifest.pooled
        return scatter_from(self.file(name), self.width) if name else Scatter(self.width)

    def moments(self, label: str, tail: Signed | None = None) -> Moments:
        name = self.manifest.classes[label].file
        moments = moments_from(self.file(name)) if name else Moments.empty(self.width)
        return (tail or self._tail(label)).onto(moments)

    def centre(self, label: str, tail: Signed | None = None) -> Centre:
        name = self.manifest.classes[label].file
        centre = centre_from(self.file(name)) if name else Centre.empty(self.width)
        return (tail or self._tail(label)).moved(centre)

    def classes(self) -> Classes:
        """All in memory, in the order of the manifest's counts."""
        self.require_whole()
        if not self.manifest.images:
            raise self.store.untaught()
        found = [self.moments(label) for label in self.manifest.counts]
        centres = [each.centre for each in found]
        return Classes(centres, found.__getitem__, self.pooled_scatter(), trained=self.trained)

    @cached_property
    def tails(self) -> dict[str, Signed]:
        """By class, the rows that its file does not hold yet."""
        lines = self.manifest.classes.items()
        return self.signed({label: line.tail_start for label, line in lines if line.tail})

    def with_tails(self) -> "Snapshot":
        """Read the tails now. A class that has not changed since can then be read at any time."""
        self.tails  # noqa: B018
        return self

    def signed(self, starts: Mapping[str, int]) -> dict[str, Signed]:
        """For each of these classes, its signed rows from that ledger row on."""
        parts = defaultdict(list)
        for start, table in self.ledger(min(starts.values(), default=self.manifest.ledger_rows)):
            for label, places, rows, signs in by_class(table, self.width, self.manifest.half_life):
                if label in starts:
                    first = int(np.searchsorted(places, starts[label] - start))
                    if first < len(places):
                        parts[label].append(split(rows[first:], signs[first:]))
        return {label: Signed.join(parts.pop(label)) for label in list(parts)}

    def ledger(self, start: int = 0) -> Iterator[tuple[int, pa.Table]]:
        """The rows from `start` on, a segment at a time, each with the number of its first."""
        for segment in self.manifest.segments:
            if segment.end > start:
                first = max(start, segment.start)
                yield first, self.segment(segment).slice(first - segment.start)

    def numbered(self, numbers: Array) -> Iterator[pa.Table]:
        """The ledger rows with these ascending numbers, a segment at a time."""
        for start, table in self.ledger():
            yield table.take(
                numbers[(start <= numbers) & (numbers < start + table.num_rows)] - start
            )

    def segment(self, segment: Segment) -> pa.Table:
        erased = np.isin(np.arange(segment.start, segment.end), self.blanking)
        return blanked(table_from(self.file(segment.file)), erased)

    @cached_property
    def blanking(self) -> Array:
        """The numbers of rows that are erased, though their segment is yet to be rewritten."""
        name = self.manifest.blanking
        return numbers_from(self.file(name)) if name else np.empty(0, np.int64)

    @cached_property
    def trained(self) -> Array:
        """The keys of the vectors of the images that an adapted backbone was trained on."""
        name = self.manifest.trained
        return numbers_from(self.file(name), "keys") if name else np.empty(0, np.uint64)

    def require_whole(self) -> None:
        if self.manifest.rebuilding:
            raise SrdaError(
                f"{self.store.location} is not yet whole; run its `srda rebuild` or `srda adapt` "
                "again to finish it"
            )

    def require_ledger(self) -> None:
        self.require_whole()
        if self.manifest.images and not self.manifest.segments:
            raise SrdaError(
                f"{self.store.location} was exported for serving and has no ledger; "
                "use the model that it came from"
            )

    def dead_letters(self, after: int = 0) -> list[DeadLetter]:
        """Oldest first, leaving out the first `after`."""
        codec = Codec(DeadLetter)
        letters: list[DeadLetter] = []
        for segment in self.manifest.segments:
            if segment.rejected > after:
                column = table_from(self.file(segment.file))["dead_letter"].drop_null()
                letters += map(codec.decode, column[after:].to_pylist())
            after = max(0, after - segment.rejected)
        return letters

    def file(self, name: str) -> bytes:
        return self._unwritten.get(name) or self.store.file(name)

    def _tail(self, label: str) -> Signed:
        return self.tails.get(label) or Signed.empty(self.width)


def segment_of(table: pa.Table, start: int, version: int) -> tuple[Segment, bytes]:
    """A manifest's entry for these ledger rows, and their file."""
    data, rows = table_bytes(table), table.num_rows
    letters, receipts = (rows - table[name].null_count for name in ("dead_letter", "receipt"))
    name = file_name(version, "ledger", "arrow", data)
    return Segment(name, start, rows, letters, receipts, len(data)), data
