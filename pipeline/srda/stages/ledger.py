"""Decide what is new in a chunk, and turn that into signed rows for its classes."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from srda.ledger.batch import Batch
from srda.ledger.erasure import erasure
from srda.ledger.image_state import ImageState, decide, digest_of
from srda.ledger.index import Index
from srda.ledger.names import Names
from srda.ledger.outcomes import Outcome, receipt_key, receipt_row
from srda.ledger.routine import Routine
from srda.ledger.upserts import change_of, upserts_of
from srda.stages.edit_queue import EditQueue
from srda.stages.log_reader import LogReader
from srda.stages.messages import EmbeddedChunk, Entry, Piece
from srda.stages.partitioner import Partitioner
from srda.stats.rows import Array, Rows
from srda.store.manifest import Manifest
from srda.store.packs import short
from srda.store.snapshot import Snapshot
from srda.store.store import Store
from srda.store.tables import Row, by_class, table_of
from srda_schemas import Change, Codec, DeadLetter, Origin

MAX_CLASSES = 50_000  # over twice ImageNet-21k. More is a producer that sends ids as labels


class Ledger:
    """A snapshot's ledger, followed by entries that may not be published yet."""

    ONE_CLASS_TOO_MANY = Outcome(
        "refused", reason=f"its label would be one past the limit of {MAX_CLASSES:,} classes"
    )

    def __init__(self, store: Store, manifest: Manifest, entries: Iterable[Entry] = ()) -> None:
        self._require(snapshot := Snapshot(store, manifest))
        self.chunk = manifest.chunk
        self.log = LogReader(store, manifest.ledger_rows)
        self.edits = EditQueue(manifest)
        self.index = Index()
        # By number, for the last chunk. Any other upsert was new or, in a topic, a repeat.
        self.outcomes: dict[int, Outcome] = {}
        self._width, self._half_life = manifest.backbone.width, manifest.half_life
        self.partitioner = Partitioner(manifest, self._rows_of)
        self._codec = Codec(DeadLetter)
        for _, table in snapshot.ledger():
            self.index.replay(table)
        for entry in sorted(entries, key=lambda entry: entry.chunk):
            if entry.chunk > self.chunk:
                self.index.replay(entry.table)
                self.edits.restore(entry.edits)
                self.partitioner.lines.update(entry.classes)
                self.log.append(entry)
                self.chunk = entry.chunk

    def _require(self, snapshot: Snapshot) -> None:
        snapshot.require_ledger()

    @property
    def names(self) -> Names:
        return self.edits.names

    def states(self, labels: Collection[str]) -> Iterator[ImageState]:
        return (state for _, state in self.index.having(labels))

    def take(self, chunk: EmbeddedChunk) -> tuple[Entry, list[Piece]]:
        """Enter the chunk that follows the last one."""
        stamp, before = chunk.stamp, self.names
        batch = Batch(before, self.edits.settled_chunk)
        self.edits.receive(chunk, self._is_known)
        # 1. Add each record's claim to its id's state.
        allowed = self.within_class_limit(chunk.upserts)
        quiet = allowed & (not self.edits.any_due(stamp))
        routine = Routine(chunk.upserts, quiet, self.index, before, self.edits.settled_chunk)
        changes = self._add(
            batch, chunk, np.flatnonzero(allowed & ~routine.new & ~routine.repeated)
        )

        # 2. Apply the edits whose turn has come, and look again at the ids that they may reach.
        def states(labels: Collection[str]) -> Iterator[ImageState]:
            yield from (touched := batch.states()).values()
            yield from (state for key, state in self.index.having(labels) if key not in touched)

        receipts, rejects = self.edits.apply(stamp, states)
        if self.names is not before:
            batch.touch(self.index.having(self.names.changed_since(before)))

        # 3. Say what became of each record.
        self.outcomes = dict(batch.outcomes(self.names))
        self.outcomes |= dict.fromkeys(np.flatnonzero(~allowed).tolist(), self.ONE_CLASS_TOO_MANY)
        tally = Counter(outcome.status for outcome in self.outcomes.values())
        tally.update(learned=int(routine.new.sum()), known=int(routine.repeated.sum()))
        receipts += [(change, self.outcomes[number]) for number, change in changes.items()]
        refusals = list(chunk.refusals)
        for letter, change, number in self._refused(chunk):
            rejects.append(letter)
            if change and not allowed[number]:
                refusals.append((change, self.outcomes[number]))

        # 4. The rows that lead from the old states to the new, then the notes.
        start = self.log.end
        rows = batch.rows(self.names, start, self.log.take, aging=bool(self._half_life))
        rows += self._dead_letters([*chunk.rejects, *rejects])
        if stamp.position.topic_id:  # whoever writes directly is told directly
            rows += (receipt_row(*each) for each in receipts)
            # These may be sent again once the cause is mended, so the index does not learn of them.
            rows += (receipt_row(*each)._replace(claims=None) for each in refusals)
        table = pa.concat_tables([table_of(rows), routine.rows(stamp.chunk, start + len(rows))])
        self.edits.erasing |= batch.buried
        entry = Entry(
            stamp, start, table.combine_chunks(), batch.conflicts, tally, self.edits.fields()
        )
        if chunk.packs:
            entry = entry._replace(packs=chunk.packs, digests=_digests(chunk, routine, batch))
        self.index.replay(entry.table)
        self.log.append(entry)

        # 5. Erase forgotten images, once nothing is left to read that could still relabel one.
        touched: set[str] = set()
        if self.edits.finish(stamp):
            erased, stubs, touched = erasure(self.log.backwards(), self.index, self.names)
            self.index.replay(more := table_of(stubs))
            self.log.end += more.num_rows
            entry = entry._replace(table=pa.concat_tables([entry.table, more]), erased=erased)
            self.log.recent[-1] = entry
        # 6. Give each class its rows.
        lines, pieces, repool = self.partitioner.partition(entry, touched, chunk.rebuilt)
        entry = entry._replace(classes=lines, repool=repool, edits=self.edits.fields())
        self.log.recent[-1], self.chunk = entry, stamp.chunk
        return entry, pieces

    def within_class_limit(self, upserts: pa.Table) -> Array:
        """A mask of the upserts whose labels the model has room for."""
        lines = self.partitioner.lines
        if len(lines) + upserts.num_rows <= MAX_CLASSES:
            return np.ones(upserts.num_rows, bool)
        held = {name for name, line in lines.items() if line.images}
        labels = upserts["label"].drop_null().unique().to_pylist()
        new = [label for label in labels if self.names.name(label) not in held]
        over = pa.array(new[max(0, MAX_CLASSES - len(held)) :], pa.string())
        return ~pc.is_in(upserts["label"], over).to_numpy()

    def _add(self, batch: Batch, chunk: EmbeddedChunk, numbers: Array) -> dict[int, Change]:
        """Enter the upserts of these numbers. Gives the changes that are owed a receipt."""
        upserts = upserts_of(chunk.upserts.take(numbers), chunk.stamp.chunk)
        changes = [change_of(upsert) for upsert in upserts]
        keys = [receipt_key(change.id, change.part) for change in changes if change]
        found = self.index.get([*(upsert.key for upsert in upserts), *keys])
        batch.touch((upsert.key, found[upsert.key]) for upsert in upserts if upsert.key in found)
        done, owed = set(found), {}
        for number, upsert, change in zip(numbers.tolist(), upserts, changes, strict=True):
            if not change:
                batch.add(number, upsert, None)
            elif (key := receipt_key(change.id, change.part)) not in done:
                claim = upsert.claim
                cut = self.edits.cut(change, claim.time, chunk.stamp, claim.partition, claim.offset)
                batch.add(number, upsert, cut)
                done.add(key)
                owed[number] = change
        return owed

    def _refused(self, chunk: EmbeddedChunk) -> Iterator[tuple[DeadLetter, Change | None, int]]:
        """For each refused upsert: its dead letter, its change and its number."""
        numbers = [number for number, each in self.outcomes.items() if each.status == "refused"]
        upserts = upserts_of(chunk.upserts.take(np.array(numbers, np.int64)), chunk.stamp.chunk)
        for number, upsert in zip(numbers, upserts, strict=True):
            at, reason = upsert.claim, self.outcomes[number].reason or ""
            letter = DeadLetter(reason=reason, source=upsert.source or "", id=upsert.id)
            if at.topic:
                topic = chunk.stamp.position.topic or ""
                letter.origin = Origin(topic, at.topic, at.partition, at.offset)
            yield letter, change_of(upsert), number

    def _is_known(self, key: bytes) -> bool:
        return bool(self.index.get([key]))

    def _dead_letters(self, letters: list[DeadLetter]) -> list[Row]:
        """A reject counts once too."""
        by_key = {_reject_key(letter): letter for letter in letters}
        known = self.index.get(list(by_key))
        return [
            Row(key, dead_letter=self._codec.encode(letter), claims=(), contested=False)
            for key, letter in by_key.items()
            if key not in known
        ]

    def _rows_of(self, names: Collection[str]) -> dict[str, Rows]:
        """All the rows that these classes hold."""
        labels = set().union(*map(self.names.labels_of, names))
        verdicts = (decide(state.claims, self.names) for state in self.states(labels))
        numbers = [v.first_image.row for v in verdicts if v.first_image and v.label in names]
        found = by_class(self.log.take(numbers), self._width, self._half_life)
        return {label: rows for label, _, rows, _ in found}


def _digests(chunk: EmbeddedChunk, routine: Routine, batch: Batch) -> Array:
    """Of the chunk's images that the ledger holds. No erasure would reach another's picture."""
    claims = (claim for state in batch.states().values() for claim in state.claims)
    plain = chunk.upserts["digest"].filter(routine.new | routine.repeated)
    return np.r_[short(plain), short(claim.digest for claim in claims if claim.digest)]


def _reject_key(letter: DeadLetter) -> bytes:
    at = letter.origin
    what = [at.topic_id, at.partition, at.offset] if at else [letter.source, letter.id]
    return digest_of(b"\xff" + json.dumps(what).encode())  # no id's UTF-8 begins so
