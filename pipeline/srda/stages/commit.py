"""The commit stage: keep the pooled scatter, and publish the chunks that are complete."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from srda.inference.inbox_queue import InboxQueue
from srda.stages.messages import Delta, Entry
from srda.stages.packer import Packer
from srda.stages.protocols import Bag, Keyed, Metrics, Value, refill
from srda.stats.classes import pool
from srda.stats.rows import Array
from srda.stats.welford import Scatter
from srda.store.file_names import file_name
from srda.store.manifest import ClassLine, Manifest, Segment
from srda.store.retention import Retention
from srda.store.snapshot import Snapshot, segment_of
from srda.store.statistics import scatter_bytes
from srda.store.store import REWRITE_BYTES, Store
from srda.store.tables import blanked, numbers_bytes, table_from
from srda.stream.chunks import advanced, take_in_order
from srda_schemas import SrdaError, now

# A segment this long, or this large, is rewritten only to erase.
SEALED_ROWS = 8192
SEALED_BYTES = 2**23

Part = Entry | Delta

log = logging.getLogger(__name__)


class Commit:
    class State(NamedTuple):
        taken: Value  # how many parts it has been sent
        waiting: Bag  # the parts of chunks that are not yet published

    def __init__(self, model: str, metrics: Metrics) -> None:
        self._store, self._metrics = Store(model), metrics
        self._taken = -1

    def process(self, part: Part, state: State) -> Iterator[Keyed]:
        taken = state.taken.read() or 0
        if taken != self._taken:  # this instance is new, or another has moved the state on
            self._store.read(self._begin)
            for each in state.waiting.read():
                self._add(each)
        self._taken = -1
        self._add(part)
        start = time.perf_counter()
        if entries := take_in_order(self._entries, self.manifest.chunk, self._is_complete):
            self._publish(entries)
            self._metrics.time("publish", time.perf_counter() - start)
            deltas = (delta for chunk in self._deltas.values() for delta in chunk.values())
            refill(state.waiting, [*self._entries.values(), *deltas])
        else:
            state.waiting.add(part)
        self._taken = taken + 1
        state.taken.write(self._taken)
        return iter(())

    def _begin(self, manifest: Manifest) -> None:
        self.manifest, self._retention = manifest, Retention(self._store, manifest.version)
        self._pooled: Scatter = Snapshot(self._store, manifest).pooled_scatter()
        self._entries: dict[int, Entry] = {}
        self._deltas: dict[int, dict[str, Delta]] = defaultdict(dict)
        self._files: dict[str, bytes] = {}
        self._packer = Packer(self._store)

    def _add(self, part: Part) -> None:
        """In any order, and any number of times."""
        if part.chunk <= self.manifest.chunk:
            return
        if isinstance(part, Entry):
            self._entries[part.chunk] = part
        else:
            self._deltas[part.chunk][part.label] = part

    def _is_complete(self, entry: Entry) -> bool:
        return len(self._deltas[entry.chunk]) == len(entry.classes)

    def _publish(self, entries: list[Entry]) -> None:
        """As one snapshot."""
        old, last = self.manifest, entries[-1]
        if not last.stamp.follows(old):
            raise self._store.overtaken()
        erased = np.array([number for entry in entries for number in entry.erased], np.int64)
        erased = np.union1d(erased, Snapshot(self._store, old).blanking)
        outcomes = sum((Counter(entry.outcomes) for entry in entries), Counter(old.outcomes))

        # 1. The classes, the ledger and its pictures, and the offsets that they account for.
        update = advanced(old, [entry.stamp for entry in entries]) | {
            "time": now(),
            "undo": old.undo if old.run == last.stamp.run else old.version,
            "conflicts": old.conflicts + sum(entry.conflicts for entry in entries),
            "outcomes": dict(outcomes),
            **last.edits,
            "classes": self._classes(entries),
            "segments": self._segments(pa.concat_tables([each.table for each in entries]), erased),
            "packs": (packs := self._packer.added(old, entries)),
            "sweeping": old.sweeping or bool(len(erased) and packs),
        }
        manifest = old.model_copy(update=update)
        # 2. The pooled scatter.
        if any(entry.repool for entry in entries):
            snapshot = Snapshot(self._store, manifest, self._files)
            self._pooled = pool(map(snapshot.moments, manifest.counts), snapshot.width)
        if any(entry.classes for entry in entries):
            pooled = self._keep("pooled", "safetensors", scatter_bytes(self._pooled))
            manifest = manifest.model_copy(update={"pooled": pooled})
        # 3. One commit for all.
        if len(erased):
            self._commit_erasing(manifest, erased)
        else:
            self._commit(manifest, erases=False)
        # 4. The pictures of what has been erased.
        if self.manifest.sweeping:
            for swept in self._packer.sweep(self.manifest):
                self._commit(swept, erases=True)
        # 5. The inbox's images of a class that has been forgotten.
        if _forgets(manifest) > _forgets(old):
            self._tidy_inbox()

    def _tidy_inbox(self) -> None:
        """They are hidden already, so a failure here does not stop the stream."""
        try:
            InboxQueue(self._store).tidy()
        except (SrdaError, OSError) as error:
            log.warning("`srda compact` must erase the inbox's forgotten images: %s", error)

    def _commit(self, manifest: Manifest, *, erases: bool) -> None:
        self._store.commit(manifest, self._files, frees=erases)
        self.manifest, self._files = manifest, {}
        self._retention.published(manifest, erased=erases)

    def _commit_erasing(self, manifest: Manifest, erased: Array) -> None:
        """Rewrite the older segments that hold these rows, a few in each snapshot.

        A shuffled class is in every segment, and a full disk has no room for a second ledger.
        """
        while len(erased):
            segments, room = list(manifest.segments), REWRITE_BYTES
            for at, segment in enumerate(segments):
                within = (segment.start <= erased) & (erased < segment.end)
                if within.any() and room > 0:
                    if segment.file not in self._files:  # else it is new, and blanked already
                        room -= len(data := self._store.file(segment.file))
                        segments[at] = self._segment(segment.start, table_from(data), erased)
                    erased = erased[~within]
            version = self.manifest.version + 1
            left = (
                self._keep("blanking", "safetensors", numbers_bytes(erased))
                if len(erased)
                else None
            )
            update = {"version": version, "undo": version, "segments": segments, "blanking": left}
            self._commit(manifest := manifest.model_copy(update=update), erases=True)

    def _classes(self, entries: list[Entry]) -> dict[str, ClassLine]:
        """A class has a new file only if it was flushed."""
        classes, flushed = dict(self.manifest.classes), {}
        for entry in entries:
            for label, delta in self._deltas.pop(entry.chunk).items():
                self._pooled.add(delta.added)
                self._pooled.add(delta.removed, -1)
                line = entry.classes[label]
                if not line.tail:
                    flushed[label] = delta.file
                elif label in classes:
                    line = line._replace(file=classes[label].file)
                classes[label] = line
        for label, data in flushed.items():
            file = self._keep("class", "safetensors", data) if data else None
            classes[label] = classes[label]._replace(file=file)
        return classes

    def _segments(self, table: pa.Table, erased: Array) -> list[Segment]:
        """Absorb the last segments while they are small, so that few files are ever unsealed."""
        segments = list(self.manifest.segments)
        while (
            segments
            and segments[-1].rows < min(SEALED_ROWS, 2 * table.num_rows)
            and segments[-1].size < SEALED_BYTES
        ):
            table = pa.concat_tables([table_from(self._store.file(segments.pop().file)), table])
        # Whoever reads or erases one row pays for its whole segment, so a large table is cut.
        parts = max(1, table.nbytes // (2 * SEALED_BYTES))
        for rows in filter(len, np.array_split(np.arange(table.num_rows), parts)):
            start = segments[-1].end if segments else 0
            segments.append(self._segment(start, table.slice(rows[0], len(rows)), erased))
        return segments

    def _segment(self, start: int, table: pa.Table, erased: Array) -> Segment:
        table = blanked(table, np.isin(start + np.arange(table.num_rows), erased))
        segment, data = segment_of(table, start, self.manifest.version + 1)
        self._files[segment.file] = data
        return segment

    def _keep(self, kind: str, suffix: str, data: bytes) -> str:
        self._files[name := file_name(self.manifest.version + 1, kind, suffix, data)] = data
        return name


def _forgets(manifest: Manifest) -> int:
    return sum(edit.action == "forget" for edit in manifest.edits)
