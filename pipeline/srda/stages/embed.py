"""The embed stage, which runs in parallel: replace a chunk's pixels by vectors, rounded once."""

import json
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import pyarrow as pa

from srda.backbone.embedder import Embedder
from srda.ledger.image_state import digest_of
from srda.ledger.outcomes import Outcome
from srda.ledger.upserts import Upsert, change_text, upserts_table
from srda.stages.messages import EmbeddedChunk
from srda.stages.protocols import ONE_KEY, Keyed, Metrics
from srda.store.claims import Claim, Kind, Via
from srda.store.packs import PACK_BYTES
from srda.store.store import Store
from srda.store.tables import HALF
from srda.stream.chunks import Chunk, Item
from srda_schemas import DeadLetter, LabelledImage, Origin, now

if TYPE_CHECKING:  # a direct change needs no Kafka client
    from srda.stream.sink import Sink

# A record dated further ahead would beat every real one, or under a half-life outweigh them all.
MAX_AHEAD_SECONDS = 3600
MIN_AHEAD_SECONDS = 60


class Embed:
    def __init__(
        self,
        embedder: Callable[[], Embedder],
        half_life: float | None,
        rejects: "Callable[[], Sink] | None",
        metrics: Metrics,
        *,
        pictures: str | None = None,
    ) -> None:
        """`pictures` is the model to write them to, if it keeps them."""
        self._store = Store(pictures) if pictures else None
        self._embedder, self._rejects = embedder(), rejects() if rejects else None
        self._half_life, self._metrics = half_life, metrics

    def process(self, parts: Iterable[Chunk]) -> Keyed:
        start, store = time.perf_counter(), self._store
        done: list[EmbeddedChunk] = []
        records = held = 0
        for part in parts:
            done.append(embed_chunk(part, self._embedder, self._half_life, pictures=bool(store)))
            records += len(part.items) + len(part.upserts)
            held += sum(map(len, done[-1].pictures.values()))
            if store and held >= PACK_BYTES:
                done, held = [EmbeddedChunk.join(done).packed(store)], 0
        whole = EmbeddedChunk.join(done)._replace(stamp=done[0].stamp._replace(records=records))
        whole = whole.packed(store) if store else whole
        self._metrics.time("embed", time.perf_counter() - start)
        vectors = whole.upserts["vector"]
        self._metrics.count("records_embedded", len(vectors) - vectors.null_count)
        self._metrics.count("records_rejected", len(whole.rejects))
        if self._rejects:
            self._rejects.deliver(whole.rejects)
        return ONE_KEY, whole


def embed_chunk(
    chunk: Chunk, embedder: Embedder, half_life: float | None, *, pictures: bool = False
) -> EmbeddedChunk:
    """Each item becomes an upsert, with its small picture if `pictures`, an edit or a reject."""
    ahead = max(MIN_AHEAD_SECONDS, min(MAX_AHEAD_SECONDS, half_life or MAX_AHEAD_SECONDS))
    latest = now() + ahead * 1e6
    rejects = [item.record for item in chunk.items if isinstance(item.record, DeadLetter)]
    good = [(item.record, item) for item in chunk.items if isinstance(item.record, LabelledImage)]
    records = [record for record, _ in good]
    vectors, failures, small = (
        embedder.with_pictures(records) if pictures else (*embedder(records), {})
    )
    halves = vectors.astype(HALF)
    upserts, edits, refusals, kept = [], [], [], {}
    for at, (record, item) in enumerate(good):
        if record.timestamp > latest and not (record.about_class and record.change):
            failures[at] = f"it is dated over {ahead:g} s ahead; timestamps are in microseconds"
        if at in failures:
            reason, id = failures[at], record.identity
            rejects.append(
                DeadLetter(reason=reason, source=record.source, id=id, origin=item.origin)
            )
            if record.change:
                refusals.append((record.change, Outcome("refused", reason=reason)))
        elif record.about_class:
            edits.append(item)
        else:
            upserts.append(upsert := _upsert(record, item, halves[at].tobytes()))
            if upsert.claim.digest and at in small:
                kept[upsert.claim.digest] = small[at]
    table = pa.concat_tables([chunk.upserts, upserts_table(upserts)])
    return EmbeddedChunk(chunk.stamp, table, edits, rejects, refusals, kept)


def _upsert(record: LabelledImage, item: Item, vector: bytes) -> Upsert:
    content, digest, change, label = record.content, record.digest, record.change, record.label
    id = record.id or (digest.hex() if digest else record.identity)  # hashing a file once is enough
    kind = Kind.TAUGHT if change else Kind.PLAIN
    if record.correction:
        kind = Kind.RELABELLED if change and change.history and not content else Kind.CORRECTED
    elif item.outvoted:
        kind, label = Kind.IMAGE, None
    claim = Claim(
        kind,
        label,
        record.timestamp,
        digest or item.digest,
        Via.LOCAL if item.from_file or (change and not item.origin) else Via.RECORD,
        *_place(item.origin),
        *_place(item.upstream),
    )
    return Upsert(
        digest_of(id.encode()),
        id,
        None if content is None else vector,
        record.source,
        json.dumps(record.metadata) if record.metadata else None,
        change_text(change),
        item.outvoted,
        claim,
        str(record.box) if record.box else None,
    )


def _place(origin: Origin | None) -> tuple[str | None, int, int]:
    return (origin.topic_id, origin.partition, origin.offset) if origin else (None, 0, 0)
