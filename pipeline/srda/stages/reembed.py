"""The two steps in which a rebuild differs from learning. Accumulate and commit then follow."""

from collections.abc import Callable, Iterable

import pyarrow as pa

from srda.backbone.embedder import Embedder
from srda.stages.deduplicate import Deduplicate
from srda.stages.ledger import Ledger
from srda.stages.messages import EmbeddedChunk, Entry, Piece
from srda.stages.protocols import ONE_KEY, Keyed, Metrics
from srda.store.snapshot import Snapshot
from srda.store.tables import HALF, LEDGER
from srda.stream.chunks import Chunk
from srda_schemas import ImageRequest, SrdaError


class Reembed:
    """In place of the embed stage: give another model's ledger rows the vectors of its pictures."""

    def __init__(self, embedder: Callable[[], Embedder], metrics: Metrics) -> None:
        self._embedder, self._metrics = embedder(), metrics

    def process(self, parts: Iterable[Chunk]) -> Keyed:
        first, vectors = None, {}
        for part in parts:
            first = first or part
            requests = [item.record for item in part.items if isinstance(item.record, ImageRequest)]
            embedded, failures = self._embedder(requests)
            if failures:
                raise SrdaError(f"a kept picture cannot be embedded: {min(failures.values())}")
            for item, vector in zip(part.items, embedded.astype(HALF), strict=True):
                vectors[item.digest] = vector.tobytes()
        assert first
        rows = first.upserts if first.assignment is None else first.assignment
        column = [digest and vectors[digest] for digest in rows["digest"].to_pylist()]
        at = LEDGER.get_field_index("vector")
        rows = rows.set_column(at, LEDGER.field(at), pa.array(column, pa.binary()))
        self._metrics.count("records_embedded", len(vectors))
        return ONE_KEY, EmbeddedChunk(first.stamp._replace(records=rows.num_rows), rows)


class _CopiedLedger(Ledger):
    def _require(self, snapshot: Snapshot) -> None:
        """An unfinished copy, which all other writers refuse, is what this one continues."""

    def take(self, chunk: EmbeddedChunk) -> tuple[Entry, list[Piece]]:
        entry = Entry(chunk.stamp, self.log.end, chunk.upserts, 0, {}, self.edits.fields())
        lines, pieces, _ = self.partitioner.partition(entry, ())
        self.log.append(entry := entry._replace(classes=lines))
        self.chunk = entry.chunk
        return entry, pieces


class CopyRows(Deduplicate):
    """In place of the deduplicate stage: enter the rows in order, as they are."""

    LEDGER = _CopiedLedger
