"""The ledger stage: decide what is new, and turn it into signed rows."""

import json
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from srda.learning.claims import Claim, claims_of, learned_rows
from srda.learning.dealer import Dealer
from srda.learning.index import Index
from srda.learning.messages import EmbeddedChunk, Entry, Piece
from srda.learning.names import FORGOTTEN, Names
from srda.learning.pages import Pages
from srda.learning.standing import NEVER, NOTHING, Standing, digest_of
from srda.maths.rows import Rows
from srda.store.manifest import Manifest
from srda.store.snapshot import Snapshot
from srda.store.store import Store
from srda.store.tables import Row, by_class, signs_of, table_of
from srda_schemas import Codec, DeadLetter


class Ledger:
    """A snapshot's ledger, followed by entries that may not be published yet."""

    def __init__(self, store: Store, manifest: Manifest, entries: Iterable[Entry] = ()) -> None:
        snapshot = Snapshot(store, manifest)
        snapshot.require_ledger()
        self.chunk = manifest.chunk
        self.pages = Pages(store, manifest.ledger_rows)
        self.names = Names(manifest.events)
        self.index = Index()
        self._width, self._half_life = manifest.backbone.width, manifest.half_life
        self._erasing = manifest.erasing
        self._dealer = Dealer(manifest, self._rows_of)
        self._codec = Codec(DeadLetter)
        for _, table in snapshot.ledger():
            self.index.replay(table)
        for entry in sorted(entries, key=lambda entry: entry.chunk):
            if entry.chunk > self.chunk:
                self.index.replay(entry.table)
                self.index.drop(entry.dropped)
                self.names, self._erasing = Names(entry.events), entry.erasing
                self._dealer.lines.update(entry.classes)
                self.pages.append(entry)
                self.chunk = entry.chunk

    def take(self, chunk: EmbeddedChunk) -> tuple[Entry, list[Piece]]:
        """Enter the chunk that follows the last one."""
        # 1. Each id's new standing, and the claim that brought its image.
        before = self.names
        if chunk.events:
            self.names = Names([*before.events, *chunk.events])
        usual, claims = self._sorted(chunk.claims)
        rejects = {_reject_key(letter): letter for letter in chunk.rejects}
        olds = self.index.get([*(claim.key for claim in claims), *rejects])
        news: dict[bytes, tuple[Standing, Claim | None]] = {}
        for claim in claims:
            old, best = news.get(claim.key) or (olds.get(claim.key), None)
            new = old.join(claim.standing) if old else claim.standing
            news[claim.key] = new, claim if not (old and best) or new[4:6] != old[4:6] else best
        if chunk.events:
            for key, old in self.index.having(self.names.changed_since(before)):
                olds[key] = old
                news.setdefault(key, (old, None))

        # 2. The rows that lead from the old standings to the new.
        rows, standings = self._rows(olds, news, before)
        conflicts = sum(new.contested for new in standings.values())
        conflicts -= sum(olds[key].contested for key in olds.keys() & standings.keys())
        for key, letter in rejects.items():
            if key not in olds:  # a reject counts once too
                rows.append(_note(key, NOTHING, self._codec.encode(letter)))
        stamp, start = chunk.stamp, self.pages.end
        table = pa.concat_tables([table_of(rows), learned_rows(usual, start + len(rows))])
        entry = Entry(stamp, start, table.combine_chunks(), conflicts, self.names.events)
        self.index.replay(entry.table)
        self.pages.append(entry)

        # 3. Erase forgotten images, once nothing is left to read that could still relabel one.
        touched: set[str] = set()
        if self._erasing and not stamp.position.backlog:
            entry, touched = self._erase(entry)
        # 4. Give each class its rows.
        lines, pieces, repool = self._dealer.deal(entry, touched)
        entry = entry._replace(classes=lines, repool=repool, erasing=self._erasing)
        self.pages.recent[-1], self.chunk = entry, stamp.chunk
        return entry, pieces

    def _sorted(self, claims: pa.Table) -> tuple[pa.Table, list[Claim]]:
        """The new images under plain labels, about which there is nothing to decide; the rest."""
        special = pa.array([None, *self.names.special()], pa.string())
        usual = self.index.first_met(claims["key"])
        usual &= claims["vector"].is_valid().to_numpy() & (claims["fix_time"].to_numpy() == NEVER)
        usual &= ~(claims["contested"].to_numpy() | pc.is_in(claims["plain"], special).to_numpy())
        return claims if usual.all() else claims.filter(usual), claims_of(claims.filter(~usual))

    def _rows(
        self,
        olds: dict[bytes, Standing],
        news: dict[bytes, tuple[Standing, Claim | None]],
        before: Names,
    ) -> tuple[list[Row], dict[bytes, Standing]]:
        moves, wanted = [], set()
        for key, (new, claim) in news.items():
            old = olds.get(key, NOTHING)
            if new.digest != old.digest and not (claim and claim.vector):
                new = Standing(*new[:4], *old[4:6], *new[6:])  # it was skipped as known, wrongly
            was, now = before.label_of(old) if old.digest else None, self.names.label_of(new)
            same = new.digest == old.digest and (not self._half_life or new[4] == old[4])
            moved = new.digest is not None and not (same and was == now)
            if moved or new != old:
                moves.append((key, old, new, claim, was, now, moved))
                if moved and old.vector_row is not None:
                    wanted.add(old.vector_row)
        found = (Row(**fields) for fields in self.pages.take(wanted).to_pylist())
        stored = dict(zip(sorted(wanted), found, strict=True))

        rows: list[Row] = []
        standings = {}
        for key, old, new, claim, was, now, moved in moves:
            if not moved:
                standings[key] = new
                rows.append(_note(key, new))
                continue
            image: Row | Claim | None = claim
            vector = claim.vector if claim else None
            if old.vector_row is not None:
                # The stored vector, never a new one: only it cancels exactly what was learned.
                kept = stored[old.vector_row]
                if was:
                    rows.append(Row(key, kept.id, -1, was, kept.vector, kept.time))
                if new.digest == old.digest:
                    vector, image = kept.vector, kept if new[4] == old[4] else claim
            assert image
            self._erasing |= now == FORGOTTEN
            standings[key] = new = Standing(*new[:7], self.pages.end + len(rows))
            head = (key, image.id, int(bool(now)), now or None, vector, new.image_time)
            rows.append(Row._make((*head, image.source, image.metadata, None, *new)))
        return rows, standings

    def _erase(self, entry: Entry) -> tuple[Entry, set[str]]:
        """Choose the rows to blank. Also gives the classes whose tails they may be in."""
        forgotten = self.names.forgotten()
        gone = dict(self.index.having(forgotten))
        gone = {key: each for key, each in gone.items() if self.names.label_of(each) == FORGOTTEN}
        keys, labels = pa.array(list(gone), pa.binary()), pa.array(list(forgotten), pa.string())
        erased, touched = [], set()
        for start, table in self.pages:
            mask = pc.is_in(table["key"], keys).to_numpy().copy()
            # Rows that a forgotten class once held, and that no id needs any longer.
            past = np.flatnonzero(pc.is_in(table["label"], labels).to_numpy() & ~mask)
            owners = table["key"].take(past).to_pylist()
            current = {each.vector_row for each in self.index.get(owners).values()}
            mask[[at for at in past.tolist() if start + at not in current]] = True
            touched |= set(table["label"].filter(mask & (signs_of(table) != 0)).to_pylist())
            erased += (start + np.flatnonzero(mask)).tolist()
        # An id that had other labels too keeps its standing, lest a replay of one revive it.
        stubs = {key: each.without_image() for key, each in gone.items() if each.contested}
        more = table_of([_note(key, each) for key, each in stubs.items()])
        self.index.drop(gone)
        self.index.replay(more)
        self._erasing = False
        self.pages.end += more.num_rows
        table = pa.concat_tables([entry.table, more])
        entry = entry._replace(table=table, erased=erased, dropped=list(gone.keys() - stubs.keys()))
        self.pages.recent[-1] = entry
        return entry, touched

    def _rows_of(self, names: Collection[str]) -> dict[str, Rows]:
        """All the rows that these classes hold."""
        labels = set().union(*map(self.names.spellings, names))
        standings = (each for _, each in self.index.having(labels))
        numbers = [s.vector_row or 0 for s in standings if self.names.label_of(s) in names]
        found = by_class(self.pages.take(numbers), self._width, self._half_life)
        return {label: rows for label, _, rows, _ in found}


def _note(key: bytes, standing: Standing, dead_letter: bytes | None = None) -> Row:
    """A row that changes no statistics."""
    return Row(key, None, 0, None, None, None, None, None, dead_letter, *standing)


def _reject_key(letter: DeadLetter) -> bytes:
    at = letter.origin
    what = [at.topic_id, at.partition, at.offset] if at else [letter.source, letter.id]
    return digest_of(b"\xff" + json.dumps(what).encode())  # no id's UTF-8 begins so
