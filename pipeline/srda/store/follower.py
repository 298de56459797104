"""Keep up with a model, reading only what each new snapshot changed."""

import math
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from srda.scoring.constants import USUAL_DISTANCES
from srda.scoring.copies import Fingerprints, fingerprints
from srda.stats.classes import Classes
from srda.stats.moments import Moments
from srda.stats.welford import Centre
from srda.store.manifest import NO_WEIGHT, ClassLine, Manifest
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
    drift: float  # the sum of the shares of its weight that each change has added or removed
    prints: Fingerprints  # of the rows in its file and its tail


class Follower:
    """Progress is kept class by class, so a read that collection interrupts is not wasted."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.seen: dict[str, Seen] = {}
        self.drift = 0.0  # the same as a class's, for the whole model
        self._begun = 0  # a new class's drift starts past that of any before it, of the same name
        self._turned: list[float] = []  # log2 of each weight that has changed and is not in `drift`

    def advance(self, manifest: Manifest) -> Classes:
        """The statistics, in the order of the manifest's counts."""
        snapshot, counts = Snapshot(self._store, manifest), manifest.counts
        snapshot.require_whole()
        pooled = snapshot.pooled_scatter()
        self._begun += 2
        for label in self.seen.keys() - counts.keys():
            self._turned.append(_weight(self.seen.pop(label).centre))
        grown: dict[str, int] = {}  # only their tails changed
        refiled: dict[str, int] = {}
        for label in counts:
            line, old = manifest.classes[label], self.seen.get(label)
            if old and old.history == manifest.history and _extends(line, old.line):
                if line != old.line:
                    grown[label] = old.ledger_rows if old.line.tail else line.tail_start
                continue
            refiled[label] = line.tail_start if line.tail else manifest.ledger_rows
        fresh = snapshot.signed(grown | refiled)
        tails = {
            label: fresh.get(label) or Signed.empty(snapshot.width) for label in grown | refiled
        }

        def see(label: str) -> tuple[Seen, float]:
            line, old, tail = manifest.classes[label], self.seen.get(label), tails[label]
            if old and label in grown:
                centre, prints = old.centre, old.prints
            else:
                centre, kept, _ = snapshot.moments(label, Signed.empty(snapshot.width)).parts()
                prints = Fingerprints(fingerprints(kept.vectors))
            centre = tail.moved(centre)
            pairs = zip(prints, tail, strict=True)
            prints = Fingerprints(*(np.vstack([a, fingerprints(b.vectors)]) for a, b in pairs))
            if old and label in grown:
                tail = Signed.join([old.tail, tail])
            turned = _weight(centre)
            if old and old.history == manifest.history and old.line.chunk <= line.chunk:
                # Format 1 kept no turnover, and there the change in weight is all that shows.
                turned = max(
                    _difference(line.turnover, old.line.turnover),
                    _difference(turned, _weight(old.centre)),
                )
            drift = (old.drift if old else self._begun) + _share(turned, _weight(centre))
            now = Seen(manifest.history, line, manifest.ledger_rows, centre, tail, drift, prints)
            return now, turned

        with ThreadPoolExecutor(_READERS) as pool:
            found = chain(map(see, grown), pool.map(see, refiled))
            for label, (now, turned) in zip(tails, found, strict=True):
                self.seen[label] = now
                self._turned.append(turned)
        pa.default_memory_pool().release_unused()  # or Arrow keeps what the tails were read in
        labels, seen = list(counts), [self.seen[label] for label in counts]
        if self._turned:
            whole = np.logaddexp2.reduce([_weight(each.centre) for each in seen])
            self.drift += _share(np.logaddexp2.reduce(self._turned), whole)
            self._turned = []

        def moments(k: int) -> Moments:
            return snapshot.moments(labels[k], seen[k].tail)

        network, centres = manifest.backbone.network, [each.centre for each in seen]
        usual = USUAL_DISTANCES.get((network.architecture, snapshot.width)) if network else None
        return Classes(centres, moments, pooled, trained=snapshot.trained, usual_distance=usual)


def _extends(new: ClassLine, old: ClassLine) -> bool:
    """Whether the class is what it was, with at most more rows in its tail.

    Equal files do not show that: a class that was forgotten and taught anew may have none twice.
    """
    same_tail = not old.tail or (new.tail >= old.tail and new.tail_start == old.tail_start)
    return new.file == old.file and new.chunk >= old.chunk and same_tail


# Under a half-life, weights grow without bound, so they are handled as their logarithms to base 2.


def _weight(centre: Centre) -> float:
    return centre.time + math.log2(centre.weight)


def _difference(a: float, b: float) -> float:
    rest = 1 - 2 ** -abs(a - b)
    return max(a, b) + math.log2(rest) if rest > 0 else NO_WEIGHT


def _share(part: float, whole: float) -> float:
    """Never quite zero, so that any change shows."""
    return float(2 ** np.clip(part - whole, -20, 0))
