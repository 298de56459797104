"""Give each class its rows of a chunk, and decide which are flushed or built again."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np

from srda.scoring.shapes import squared
from srda.stages.edit_queue import erasure_waits
from srda.stages.messages import Entry, Piece
from srda.stats.rows import Rows
from srda.store.manifest import NO_WEIGHT, ClassLine, Manifest
from srda.store.statistics import class_file_bytes
from srda.store.tables import Signed, by_class, split

MIN_TAIL_WINDOW = 8192
CATCHING_UP_PATIENCE = 8  # a tail may then grow this much longer, since flushes cost most
MAX_TAIL_BYTES = 2**31  # but no further than this over all classes, since tails are in memory
MAX_FLUSH_BYTES = 2**27  # of class files from one chunk, which are in memory until its commit
# A class that has lost this much of its mass is built again from its rows. That refills its
# sample, and sheds the rounding that a retracted outlier or a much newer image leaves behind.
REBUILD_LOSS = -math.log2(0.8)
REPOOL_LOSS = 16.0  # in bits


class Partitioner:
    def __init__(
        self, manifest: Manifest, rows_of: Callable[[Collection[str]], dict[str, Rows]]
    ) -> None:
        self.lines = dict(manifest.classes)
        self._width, self._half_life = manifest.backbone.width, manifest.half_life
        self._rows_of = rows_of

    def partition(
        self, entry: Entry, must_flush: Collection[str], rebuilt: Collection[str] = ()
    ) -> tuple[dict[str, ClassLine], list[Piece], bool]:
        """The changed classes' lines, their pieces, and whether to sum the pooled scatter anew."""
        groups = by_class(entry.table, self._width, self._half_life)
        own = {label: (int(at[0]), split(rows, signs)) for label, at, rows, signs in groups}
        due = self._due(entry, {label: rows.size for label, (_, rows) in own.items()})
        due |= {label for label in must_flush if label in self.lines and self.lines[label].tail}
        own |= dict.fromkeys(
            sorted(due.union(rebuilt) - own.keys()), (0, Signed.empty(self._width))
        )

        lines, pieces, losses = {}, {}, dict.fromkeys(rebuilt, 0.0)
        for label, (first, rows) in own.items():
            line = self.lines.get(label) or ClassLine(mass=NO_WEIGHT, peak=NO_WEIGHT)
            images = line.images + len(rows.added) - len(rows.removed)
            mass = mass_of(rows.added, line.mass)
            peak = max(line.peak, mass)
            if len(rows.removed):
                left = -math.expm1(min(mass_of(rows.removed) - mass, 0) * math.log(2))
                mass = mass + math.log2(left) if left > 0 and images else NO_WEIGHT
                if peak - mass > REBUILD_LOSS:
                    losses[label] = peak - mass
            tail = line.tail + rows.size
            flush = label in due or label in losses or label in must_flush
            start = line.tail_start if line.tail else entry.start + first
            span = (0, 0) if flush else (start, tail)
            times = np.concatenate([rows.added.times, rows.removed.times])
            turnover = float(np.logaddexp2.reduce(times, initial=line.turnover))
            lines[label] = ClassLine(images, entry.chunk, None, *span, mass, peak, turnover)
            pieces[label] = Piece(label, entry.chunk, line.chunk, rows, flush, None)

        remaining = {label for label in losses if lines[label].images}
        wholes = self._rows_of(remaining) if remaining else {}
        for label in losses:
            whole = wholes.get(label, Rows.empty(self._width))
            lines[label] = lines[label]._replace(mass=mass_of(whole), peak=mass_of(whole))
            pieces[label] = pieces[label]._replace(whole=whole)
            if label in rebuilt:  # its examples are new, so readers must not let it lag
                turnover = np.logaddexp2.reduce(whole.times, initial=lines[label].turnover)
                lines[label] = lines[label]._replace(turnover=float(turnover))
        self.lines.update(lines)
        return lines, list(pieces.values()), max(losses.values(), default=0) > REPOOL_LOSS

    def _due(self, entry: Entry, new_rows: dict[str, int]) -> set[str]:
        """The classes to flush with this chunk, the longest tails first."""
        enough = _flush_rows(self._width)
        if entry.stamp.position.catching_up:
            room = MAX_TAIL_BYTES // (2 * self._width * max(len(self.lines), 1))
            enough = max(enough, min(CATCHING_UP_PATIENCE * enough, room))
        tails = Counter({label: line.tail for label, line in self.lines.items() if line.tail})
        # Readers need the ledger back to the oldest tail, so a quiet class is flushed in the end.
        horizon = entry.start - max(MIN_TAIL_WINDOW, enough * len(self.lines))
        quiet = {label for label in tails if self.lines[label].tail_start < horizon}
        tails.update(new_rows)
        due = {
            label: self.lines.get(label, ClassLine()).images + new_rows.get(label, 0)
            for label, tail in tails.most_common()
            if tail >= enough or label in quiet
        }
        # If one group is too little for the stream, tails grow until each flush takes enough rows.
        return set(next(flush_groups(due, self._width), ()))


def flush_groups(images: Mapping[str, int], width: int) -> Iterator[list[str]]:
    """These classes in turn, as many at a time as may have their files in memory together."""
    group: list[str] = []
    size = 0
    for label, count in images.items():
        own = class_file_bytes(width, count)
        if group and size + own > MAX_FLUSH_BYTES:
            yield group
            group, size = [], 0
        group.append(label)
        size += own
    if group:
        yield group


def work_waits(manifest: Manifest) -> bool:
    """Whether a chunk is needed, even an empty one, for flushes or erasure that are left over."""
    longest = max((line.tail for line in manifest.classes.values()), default=0)
    unflushed = not manifest.backlog and longest >= _flush_rows(manifest.backbone.width)
    return unflushed or erasure_waits(manifest)


def _flush_rows(width: int) -> int:
    return max(1, width // 2)


def mass_of(rows: Rows, besides: float = NO_WEIGHT) -> float:
    masses = rows.times + np.log2(squared(rows.vectors.astype(np.float64)) + 1e-12)
    return float(np.logaddexp2.reduce(masses, initial=besides))
