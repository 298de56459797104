"""The ledger's rows, as Arrow tables."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from safetensors import numpy as safetensors

from srda.stats.moments import Moments
from srda.stats.rows import Array, Rows, group_keys, groups
from srda.stats.welford import Centre
from srda.store.claims import CLAIM, Claim
from srda.store.format_1 import upgraded_segment


class Row(NamedTuple):
    """A ledger row: an id's state after a record, the withdrawal of its vector, or a note."""

    key: bytes | None  # a digest of the id; null, like all else, once the row is erased
    id: str | None = None
    sign: int | None = 0  # +1 learns `vector` under `label`, -1 retracts it, 0 does neither
    label: str | None = None
    vector: bytes | None = None  # little-endian float16
    time: int | None = None  # when the image first came
    digest: bytes | None = None  # of the image
    source: str | None = None
    metadata: str | None = None  # a JSON object
    box: str | None = None  # left,top,right,bottom: the part of its file that the image is
    dead_letter: bytes | None = None  # Avro, single-object encoding
    receipt: str | None = None  # a JSON object
    # The id's state. Null in a withdrawal.
    claims: Sequence[Claim] | None = None
    contested: bool | None = None


_TYPES = {"sign": pa.int8(), "time": pa.int64(), "claims": pa.list_(CLAIM), "contested": pa.bool_()}
_TYPES |= dict.fromkeys(["key", "vector", "dead_letter", "digest"], pa.binary())
LEDGER = pa.schema((name, _TYPES.get(name, pa.string())) for name in Row._fields)
HALF = np.dtype("<f2")


class Signed(NamedTuple):
    """Rows that change one class. Learning all before retracting any gives the same result."""

    added: Rows
    removed: Rows

    @classmethod
    def join(cls, parts: list["Signed"]) -> "Signed":
        return cls(*(Rows.join(each) for each in zip(*parts, strict=True)))

    @classmethod
    def empty(cls, width: int) -> "Signed":
        return cls(Rows.empty(width), Rows.empty(width))

    @property
    def size(self) -> int:
        return len(self.added) + len(self.removed)

    def onto(self, moments: Moments) -> Moments:
        moments.update(self.added)
        moments.revert(self.removed)
        return moments

    def moved(self, centre: Centre) -> Centre:
        return centre.update(self.added)[0].revert(self.removed)[0]


def table_of(rows: Sequence[tuple[Any, ...]], schema: pa.Schema = LEDGER) -> pa.Table:
    columns = zip(*rows, strict=True) if rows else [[]] * len(schema)
    return pa.Table.from_arrays([list(column) for column in columns], schema=schema)


def table_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, LEDGER) as writer:
        writer.write_table(table.combine_chunks())
    return sink.getvalue().to_pybytes()


def table_from(data: bytes) -> pa.Table:
    table = pa.ipc.open_file(data).read_all()
    if "claims" not in table.column_names:
        table = upgraded_segment(table)
    if table.schema == LEDGER:
        return table
    # A column that was added since the segment was written is all null.
    nulls = {field.name: pa.nulls(table.num_rows, field.type) for field in LEDGER}
    return pa.table(nulls | dict(zip(table.column_names, table.columns, strict=True)), LEDGER)


def blanked(table: pa.Table, erased: Array) -> pa.Table:
    """With the rows of this mask all null. They keep their places, since rows go by number."""
    return table.take(pa.array(np.arange(table.num_rows), mask=erased)) if erased.any() else table


def signs_of(table: pa.Table) -> Array:
    return table["sign"].fill_null(0).to_numpy()


def fixed(column: pa.ChunkedArray, dtype: np.dtype) -> Array:
    """A binary column in which every value is one item of this type, without a copy if it can."""
    parts = []
    for values in filter(len, column.chunks):  # one Arrow array could hold only 2 GB
        _, offsets, data = values.buffers()
        first, last = np.frombuffer(offsets, np.int32)[[values.offset, values.offset + len(values)]]
        parts.append(np.frombuffer(data[first:last], dtype))
    return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, dtype), *parts])


def rows_of(table: pa.Table, width: int, half_life: float | None) -> Rows:
    """Of a table in which every row has a vector."""
    vectors = fixed(table["vector"], np.dtype((HALF, (width,))))
    times = table["time"].to_numpy() / (half_life * 1e6) if half_life else np.zeros(len(vectors))
    return Rows(vectors, times, _groups(table["metadata"]))


def _groups(metadata: pa.ChunkedArray) -> Array | None:
    """The key of each row's `group`. Most models have none, and their metadata is not parsed."""
    texts = metadata.filter(pc.match_substring(metadata, '"group"')).unique()
    keys = group_keys(json.loads(text).get("group") for text in texts.to_pylist())
    if keys is None:
        return None
    return np.r_[keys, np.uint64(0)][pc.index_in(metadata, texts).fill_null(-1).to_numpy()]


def by_class(
    table: pa.Table, width: int, half_life: float | None
) -> Iterator[tuple[str, Array, Rows, Array]]:
    """Each label with its signed rows: their places in the table, the rows and their signs."""
    signs = signs_of(table)
    places = np.flatnonzero(signs)
    if len(places):
        signed = table.select(["label", "vector", "time", "metadata"])
        signed = signed if len(places) == len(signs) else signed.take(places)
        rows, labels = rows_of(signed, width, half_life), signed["label"].combine_chunks()
        coded = labels.dictionary_encode()
        which = groups(coded.indices.to_numpy(), len(coded.dictionary))
        for label, at in zip(coded.dictionary.to_pylist(), which, strict=True):
            yield label, places[at], rows[at], signs[places[at]]


def split(rows: Rows, signs: Array) -> Signed:
    if signs.min(initial=1) > 0:
        return Signed(rows, rows[:0])
    return Signed(rows[signs > 0], rows[signs < 0])


def numbers_bytes(numbers: Array, tensor: str = "rows") -> bytes:
    return safetensors.save({tensor: numbers})


def numbers_from(data: bytes, tensor: str = "rows") -> Array:
    return safetensors.load(data)[tensor]
