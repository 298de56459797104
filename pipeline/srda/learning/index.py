"""The standing of every id, in 73 bytes each."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from srda.learning.standing import Standing
from srda.maths.rows import Array
from srda.store.tables import fixed

_KEY = np.dtype("S16")  # sorts faster than V16, but loses trailing zeros when made into bytes
_NO_DIGEST = bytes(16)
# Labels are stored by number, since they may be long.
_FORMATS = ["i4", "i8", "i4", "i8", "i8", "V16", "?", "i8"]
_RECORD = np.dtype(list(zip(Standing._fields, _FORMATS, strict=True)))
_OPAQUE = np.dtype((np.void, _RECORD.itemsize))  # copied whole, not field by field


class _Run(NamedTuple):
    keys: Array  # sorted
    records: Array

    def find(self, keys: Array) -> tuple[Array, Array]:
        """Which of the keys are here, and where those are."""
        at = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        found = self.keys[at] == keys
        return found, at[found]


class Index:
    """A few sorted runs, each under a quarter of the one before. A key is in only one."""

    def __init__(self) -> None:
        self._runs: list[_Run] = []
        self._labels: list[str | None] = [None]
        self._numbers: dict[str | None, int] = {None: 0}

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Standing]:
        wanted = np.sort(np.array(keys, _KEY))  # neighbouring searches then share the cache
        return dict(pair for run in self._runs for pair in self._read(run, run.find(wanted)[1]))

    def first_met(self, keys: pa.ChunkedArray) -> Array:
        """A mask of the keys that are not known, and that stand only once among these."""
        unique, places, counts = np.unique(fixed(keys, _KEY), return_index=True, return_counts=True)
        for run in self._runs:
            counts += run.find(unique)[0]
        return np.isin(np.arange(len(keys)), places[counts == 1])

    def having(self, labels: Collection[str]) -> Iterator[tuple[bytes, Standing]]:
        """The ids with an image and one of these labels. It scans them all."""
        numbers = [self._numbers.get(label, -1) for label in labels]
        for run in self._runs:
            records = run.records.view(_RECORD)
            chosen = records["digest"] != np.void(_NO_DIGEST)
            chosen &= np.isin(records["plain"], numbers) | np.isin(records["fix"], numbers)
            places = np.flatnonzero(chosen)
            for start in range(0, len(places), 4096):
                yield from self._read(run, places[start : start + 4096])

    def drop(self, keys: Collection[bytes]) -> None:
        if keys:
            gone = np.array(list(keys), _KEY)
            runs = (_Run(*(np.delete(a, run.find(gone)[1]) for a in run)) for run in self._runs)
            self._runs = [run for run in runs if len(run.keys)]

    def replay(self, table: pa.Table) -> None:
        """Take in ledger rows, in which an id's last standing is its present one."""
        table = table.select(["key", *Standing._fields]).filter(table["plain_time"].is_valid())
        keys, last = np.unique(fixed(table["key"], _KEY)[::-1], return_index=True)
        records = self._records(table)[::-1][last]
        runs = self._runs
        for run in runs:
            found, at = run.find(keys)
            run.records[at] = records[found]
            keys, records = keys[~found], records[~found]
        if len(keys):
            runs.append(_Run(keys, records))
        while len(runs) > 1 and 4 * len(runs[-1].keys) > len(runs[-2].keys):
            small, large = runs.pop(), runs.pop()
            at = np.searchsorted(large.keys, small.keys)
            runs.append(_Run(*(np.insert(a, at, b) for a, b in zip(large, small, strict=True))))

    def _records(self, table: pa.Table) -> Array:
        records = np.empty(table.num_rows, _RECORD)
        for name in ("plain", "fix"):
            labels = table[name].unique()
            numbers = np.array([self._number(label) for label in labels.to_pylist()], np.int32)
            records[name] = numbers[pc.index_in(table[name], labels).to_numpy()]
        for name in ("plain_time", "fix_time", "image_time", "contested"):
            records[name] = table[name].to_numpy()
        records["digest"] = fixed(table["digest"].fill_null(_NO_DIGEST), _RECORD["digest"])
        records["vector_row"] = table["vector_row"].fill_null(-1).to_numpy()
        return records.view(_OPAQUE)

    def _read(self, run: _Run, places: Array) -> Iterator[tuple[bytes, Standing]]:
        labels, keys = self._labels, run.keys[places].view("V16").tolist()
        for key, record in zip(keys, run.records[places].view(_RECORD).tolist(), strict=True):
            plain, plain_time, fix, fix_time, image_time, digest, contested, row = record
            image = image_time, None if digest == _NO_DIGEST else digest
            rest = *image, contested, None if row < 0 else row
            yield key, Standing(labels[plain], plain_time, labels[fix], fix_time, *rest)

    def _number(self, label: str | None) -> int:
        if label not in self._numbers:
            self._numbers[label] = len(self._labels)
            self._labels.append(label)
        return self._numbers[label]
