"""The parallel stage: replace a chunk's pixels by vectors, rounded once and for all."""

import json
from typing import Any

import pyarrow as pa

from srda.backbone.embedder import Embedder
from srda.learning.claims import claims_table
from srda.learning.messages import Chunk, EmbeddedChunk, Item
from srda.learning.standing import NEVER, digest_of
from srda.store.manifest import Event
from srda.store.tables import HALF
from srda_schemas import DeadLetter, LabelledImage, now

# A record dated further ahead would beat every real one, or under a half-life outweigh them all.
MAX_AHEAD_SECONDS = 3600
MIN_AHEAD_SECONDS = 60


def embed_chunk(chunk: Chunk, embedder: Embedder, half_life: float | None) -> EmbeddedChunk:
    claims, events, rejects = embed_items(chunk.items, embedder, half_life)
    return EmbeddedChunk(chunk.stamp, pa.concat_tables([chunk.claims, claims]), events, rejects)


def embed_items(
    items: list[Item], embedder: Embedder, half_life: float | None
) -> tuple[pa.Table, list[Event], list[DeadLetter]]:
    """Each item gives one of the three."""
    ahead = max(MIN_AHEAD_SECONDS, min(MAX_AHEAD_SECONDS, half_life or MAX_AHEAD_SECONDS))
    latest = now() + ahead * 1e6
    rejects = [item.record for item in items if isinstance(item.record, DeadLetter)]
    good = [(item.record, item) for item in items if isinstance(item.record, LabelledImage)]
    vectors, failures = embedder([record for record, _ in good])
    halves = vectors.astype(HALF)
    claims, events = [], []
    for at, (record, item) in enumerate(good):
        id, source, content, time = record.identity, record.source, record.content, record.timestamp
        if time > latest:
            failures[at] = f"it is dated over {ahead:g} s ahead; timestamps are in microseconds"
        if at in failures:
            rejects.append(
                DeadLetter(reason=failures[at], source=source, id=id, origin=item.origin)
            )
        elif record.about_class:
            events.append(Event(time, record.label or "", record.rename_to))
        else:
            digest, vector = item.digest, None
            if content is not None:
                digest, vector = digest_of(content), halves[at].tobytes()
            image_time = time if digest else NEVER
            labels: tuple[Any, ...] = record.label, time, None, NEVER
            if record.correction:
                labels = None, NEVER, record.label, time
            metadata = json.dumps(record.metadata) if record.metadata else None
            key = digest_of(id.encode())
            claims.append((key, id, vector, source, metadata, *labels, image_time, digest, False))
    return claims_table(claims), events, rejects
