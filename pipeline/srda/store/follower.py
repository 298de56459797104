"""Keep up with a model, reading only what each new snapshot changed."""

from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from srda.maths.classes import Classes
from srda.maths.moments import Moments
from srda.maths.running import Centre
from srda.store.manifest import ClassLine, Manifest
from srda.store.snapshot import Snapshot
from srda.store.store import Store
from srda.store.tables import Signed

_READERS = 4  # reading a class's file and checking it need no GIL


class Seen(NamedTuple):
    """A class as of some snapshot. Its scatter stays in the store."""

    history: str
    line: ClassLine
    ledger_rows: int
    centre: Centre
    tail: Signed
    changes: int  # rows added or removed since it was first seen


class Follower:
    """Progress is kept class by class, so a read that collection interrupts is not wasted."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.seen: dict[str, Seen] = {}
        self.changes = 0

    def advance(self, manifest: Manifest) -> Classes:
        """The statistics, in the order of the manifest's counts."""
        snapshot, counts = Snapshot(self._store, manifest), manifest.counts
        pooled = snapshot.pooled_scatter()
        for label in self.seen.keys() - counts.keys():
            self.changes += self.seen.pop(label).centre.size
        grown: dict[str, int] = {}  # only their tails changed
        refiled: dict[str, int] = {}
        for label in counts:
            line, old = manifest.classes[label], self.seen.get(label)
            if old and old.history == manifest.history and old.line.chunk <= line.chunk:
                if old.line.file == line.file and line != old.line:
                    grown[label] = old.ledger_rows if old.line.tail else line.tail_start
                if old.line.file == line.file:
                    continue
            refiled[label] = line.tail_start if line.tail else manifest.ledger_rows
        fresh = snapshot.signed(grown | refiled)
        tails = {
            label: fresh.get(label) or Signed.empty(snapshot.width) for label in grown | refiled
        }

        def see(label: str) -> tuple[Seen, int]:
            line, old, tail = manifest.classes[label], self.seen.get(label), tails[label]
            if old and label in grown:
                changes, centre = tail.size, tail.moved(old.centre)
                tail = Signed.join([old.tail, tail])
            else:
                centre = snapshot.centre(label, tail)
                changes = abs(centre.size - (old.centre.size if old else 0)) + 1  # at least
            total = changes + (old.changes if old else 0)
            return Seen(manifest.history, line, manifest.ledger_rows, centre, tail, total), changes

        with ThreadPoolExecutor(_READERS) as pool:
            found = chain(map(see, grown), pool.map(see, refiled))
            for label, (now, changes) in zip(tails, found, strict=True):
                self.seen[label] = now
                self.changes += changes
        pa.default_memory_pool().release_unused()  # or Arrow keeps what the tails were read in
        labels, seen = list(counts), [self.seen[label] for label in counts]

        def moments(k: int) -> Moments:
            return snapshot.moments(labels[k], seen[k].tail)

        return Classes([each.centre for each in seen], moments, pooled)
