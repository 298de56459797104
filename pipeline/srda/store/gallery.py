"""Browse the images that a model holds, and read their kept pictures, while it goes on learning."""

import json
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from srda.stats.rows import Array
from srda.store.manifest import Manifest
from srda.store.packs import Pictures
from srda.store.snapshot import Snapshot
from srda.store.store import Store
from srda.store.tables import LEDGER, signs_of
from srda_schemas import Box, DeadLetter, box_id, content_id

Result = TypeVar("Result")

_COLUMNS = ["id", "sign", "label", "time", "digest", "source", "metadata", "box"]
_NO_ROWS = LEDGER.empty_table().select(_COLUMNS).append_column("row", pa.array([], pa.int64()))
_MAX_PIECES = 32  # of the table, before they are copied into one
_BATCH = 512  # pictures in memory at a time


@dataclass
class Held:
    """An image that a class holds."""

    id: str
    label: str
    source: str
    metadata: dict[str, str]
    time: int  # when it first came
    box: Box | None  # the part of its file that it is
    pictured: bool


class Page(NamedTuple):
    images: list[Held]
    total: int  # on all the pages


class Gallery:
    """Follows the newest snapshot, unless it is given a `version`. Threads may share one.

    It keeps each image's ledger row in memory, without the vector, and reads only what has changed.
    """

    def __init__(self, store: Store, version: int | None = None) -> None:
        self._store, self._version, self._lock = store, version, threading.Lock()
        self._manifest: Manifest | None = None
        self._rows, self._pictures = _NO_ROWS, Pictures(store)

    def page(
        self, label: str | None = None, *, search: str = "", offset: int = 0, limit: int = 60
    ) -> Page:
        """Newest first. `search` is looked for in ids, sources and metadata, whatever its case."""
        rows = self._read(lambda rows, _: rows)
        chosen = signs_of(rows) > 0
        if label is not None:
            chosen &= _mask(pc.equal(rows["label"], label))
        if search:
            chosen[chosen] = _matching(rows.select(["id", "source", "metadata"]), chosen, search)
        places = np.flatnonzero(chosen)[::-1]
        return Page(self._held(rows.take(places[offset : offset + limit])), len(places))

    def covers(self) -> dict[str, str]:
        """By label, the id of the class's oldest image, or of its oldest that has a picture."""
        rows = self._read(lambda rows, _: rows.select(["label", "id", "digest", "sign"]))
        rows = rows.filter(signs_of(rows) > 0)
        rows = rows.take(np.argsort(~self._pictures.has(rows["digest"]), kind="stable"))
        labels = rows["label"].unique()
        ids = rows["id"].take(pc.index_in(labels, rows["label"]))
        return dict(zip(labels.to_pylist(), ids.to_pylist(), strict=True))

    def find(self, ids: Iterable[str]) -> dict[str, Held]:
        """Those that a class holds now."""
        rows = _with_ids(self._read(lambda rows, _: rows), ids)
        return {each.id: each for each in self._held(rows.filter(signs_of(rows) > 0))}

    def knows(self, id: str) -> bool:
        """Whether it has that image, in a class or retracted."""
        return bool(_with_ids(self._read(lambda rows, _: rows), [id]).num_rows)

    def ids_from(self, file: bytes) -> list[str]:
        """The images that are this file or a box in it, in a class or retracted."""
        rows, whole = self._read(lambda rows, _: rows), content_id(file)
        boxes = map(Box.of, rows["box"].drop_null().unique().to_pylist())
        own = [whole, *(box_id(whole, box) for box in boxes)]
        digests = pa.array(map(bytes.fromhex, own), pa.binary())
        # Behind `srda embed` the digest is the embedding's, and the default id is still the file's.
        same = pc.or_(pc.is_in(rows["digest"], digests), pc.is_in(rows["id"], pa.array(own)))
        return rows["id"].filter(same).to_pylist()

    def picture(self, id: str) -> bytes | None:
        """A retracted image still has its picture, and a forgotten one has none."""
        return dict(self._pictures_of([id])).get(id)

    def pictures(self, ids: Iterable[str] | None = None) -> Iterator[tuple[str, bytes]]:
        """Each of these ids, or of all that classes hold, that has a picture. In storage order."""
        rows = self._read(lambda rows, _: rows.select(["id", "digest", "sign"]))
        rows = rows.filter(signs_of(rows) > 0) if ids is None else _with_ids(rows, ids)
        ordered = rows["id"].take(np.argsort(self._pictures.places(rows["digest"]), kind="stable"))
        for start in range(0, len(ordered), _BATCH):
            yield from self._pictures_of(ordered[start : start + _BATCH].to_pylist())

    def rejected(self) -> list[DeadLetter]:
        """The dead letters, newest first, but for those of files that were mended and learned."""

        def read(rows: pa.Table, manifest: Manifest) -> list[DeadLetter]:
            letters = Snapshot(self._store, manifest).dead_letters()
            sources = pa.array({each.source for each in letters if each.source}, pa.string())
            rows = rows.select(["source", "time"]).filter(pc.is_in(rows["source"], sources))
            found = rows.group_by("source").aggregate([("time", "max"), ("time", "count")])
            learned = {each["source"]: each for each in found.to_pylist()}

            def mended(letter: DeadLetter) -> bool:
                same = learned.get(letter.source)
                # In a topic, a source that many images share is a camera's name and not a file's.
                is_file = same and (not letter.origin or same["time_count"] == 1)
                return bool(same and is_file and same["time_max"] > letter.timestamp)

            return [letter for letter in reversed(letters) if not mended(letter)]

        return self._read(read)

    def _pictures_of(self, ids: list[str]) -> list[tuple[str, bytes]]:
        def read(rows: pa.Table, manifest: Manifest) -> list[tuple[str, bytes]]:
            rows = _with_ids(rows.select(["id", "digest", "sign"]), ids)
            if manifest.erasing:  # an image that is in no class may be waiting to be erased
                rows = rows.filter(signs_of(rows) > 0)
            found = dict(self._pictures.read(rows["digest"]))
            pairs = {each["id"]: found.get(each["digest"]) for each in rows.to_pylist()}
            return [(id, picture) for id in ids if (picture := pairs.get(id))]

        return self._read(read)

    def _held(self, rows: pa.Table) -> list[Held]:
        pictured = self._pictures.has(rows["digest"]).tolist()
        return [
            Held(
                row["id"],
                row["label"],
                row["source"] or "",
                json.loads(row["metadata"] or "{}"),
                row["time"],
                Box.of(row["box"]) if row["box"] else None,
                has,
            )
            for row, has in zip(rows.to_pylist(), pictured, strict=True)
        ]

    def _read(self, use: Callable[[pa.Table, Manifest], Result]) -> Result:
        def read(manifest: Manifest) -> Result:
            with self._lock:
                old = self._manifest
                # Another thread may have brought a newer snapshot while this one waited.
                overtaken = (
                    old and old.history == manifest.history and old.version >= manifest.version
                )
                if not (old and overtaken):
                    self._advance(manifest)
                    old = self._manifest = manifest
                rows = self._rows
            return use(rows, old)

        return self._store.read(read, self._version)

    def _advance(self, manifest: Manifest) -> None:
        """Within one history, a ledger row never changes unless it is erased."""
        snapshot, old = Snapshot(self._store, manifest), self._manifest
        rows, end, known = _NO_ROWS, 0, set()
        if old and old.history == manifest.history:
            rows, end, known = self._rows, old.ledger_rows, set(old.segments)
        erased, new = [snapshot.blanking], [_NO_ROWS]
        for segment in manifest.segments:
            if segment not in known:
                numbers = np.arange(segment.start, segment.end)
                table = snapshot.segment(segment).select(_COLUMNS)
                table, named = table.append_column("row", [numbers]), _mask(table["id"].is_valid())
                erased.append(numbers[~named & (numbers < end)])
                # A copy, which lets go of the segment's file with its vectors.
                new.append(table.take(np.flatnonzero(named & (numbers >= end))))
        if len(gone := np.concatenate(erased)):
            rows = rows.filter(~np.isin(rows["row"].to_numpy(), gone))
        self._pictures.follow(manifest)
        self._rows = _extended(rows, pa.concat_tables(new))


def _extended(rows: pa.Table, new: pa.Table) -> pa.Table:
    """One row for each id, in the ledger's order."""
    if not new.num_rows:
        return rows
    touched = _mask(pc.is_in(rows["id"], new["id"]))
    new = _standing(pa.concat_tables([rows.filter(touched), new]))
    rows = pa.concat_tables([rows.filter(~touched) if touched.any() else rows, new])
    if (np.diff(rows["row"].to_numpy()) < 0).any():
        rows = rows.sort_by("row")
    return rows.combine_chunks() if rows["id"].num_chunks > _MAX_PIECES else rows


def _standing(rows: pa.Table) -> pa.Table:
    """Each id's row in its class or, if it has been retracted, the row that keeps its image."""
    signs, places = signs_of(rows), np.arange(rows.num_rows)
    ids = rows["id"].unique()
    owners = pc.index_in(rows["id"], ids).to_numpy()
    last, last_signed = np.full(len(ids), -1), np.full(len(ids), -1)
    np.maximum.at(last, owners, places)
    np.maximum.at(last_signed, owners[signs != 0], places[signs != 0])
    chosen = np.where((last_signed >= 0) & (signs[last_signed] > 0), last_signed, last)
    return rows.take(np.sort(chosen[signs[chosen] >= 0]))


def _matching(rows: pa.Table, chosen: Array, search: str) -> Array:
    """A mask of the chosen rows. Metadata is stored as JSON, which escapes some characters."""
    rows = rows if chosen.all() else rows.filter(chosen)
    plain = [(name, search) for name in rows.column_names]
    spellings = {search, search.lower(), search.upper(), search.title()}
    escaped = [("metadata", json.dumps(each)[1:-1]) for each in spellings]
    tests = plain + [each for each in escaped if "\\" in each[1]]
    found = (pc.match_substring(rows[name], text, ignore_case=True) for name, text in tests)
    return np.logical_or.reduce(list(map(_mask, found)))


def _with_ids(rows: pa.Table, ids: Iterable[str]) -> pa.Table:
    return rows.filter(pc.is_in(rows["id"], pa.array(list(ids), pa.string())))


def _mask(column: pa.ChunkedArray) -> Array:
    return column.fill_null(False).to_numpy()
