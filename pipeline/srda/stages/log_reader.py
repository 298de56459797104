"""The ledger's rows by number: those in the store, then those that are not published yet."""

from collections.abc import Collection, Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa

from srda.stages.messages import Entry
from srda.store.manifest import Manifest
from srda.store.store import Store
from srda.store.tables import LEDGER, table_from


class LogReader:
    def __init__(self, store: Store, end: int) -> None:
        self.end = end
        self.recent: list[Entry] = []
        self._store = store
        self._segment = lru_cache(maxsize=2)(lambda name: table_from(store.file(name)))

    def append(self, entry: Entry) -> None:
        self.recent.append(entry)
        self.end += entry.table.num_rows

    def release(self, published: int) -> bool:
        """Drop the entries up to that chunk, once they are half of those held. True if it did."""
        waiting = [entry for entry in self.recent if entry.chunk > published]
        if not self.recent or 2 * len(waiting) > len(self.recent):
            return False
        self.recent = waiting
        return True

    def take(self, numbers: Collection[int]) -> pa.Table:
        """Those rows, in ascending order. Each page is read once."""
        wanted = np.array(sorted(numbers), dtype=np.int64)
        parts, done = [LEDGER.empty_table()], 0
        while done < len(wanted):
            start, table = self._page(int(wanted[done]))
            until = int(np.searchsorted(wanted, start + table.num_rows))
            parts.append(table.take(wanted[done:until] - start))
            done = until
        return pa.concat_tables(parts)

    def backwards(self) -> Iterator[tuple[int, pa.Table]]:
        """All rows, a page at a time from the last, each with the number of its first."""
        end = self.end
        while end:
            start, table = self._page(end - 1)
            yield start, table.slice(0, end - start)
            end = start

    def _page(self, number: int) -> tuple[int, pa.Table]:
        def published(manifest: Manifest) -> tuple[int, pa.Table]:
            segment = next(each for each in manifest.segments if each.end > number)
            return segment.start, self._segment(segment.file)

        for entry in self.recent:
            if entry.start <= number < entry.start + entry.table.num_rows:
                return entry.start, entry.table
        return self._store.read(published)
