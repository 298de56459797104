"""Turn a topic of images into a topic of embeddings, as one member of a consumer group."""

import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from kafka import errors

from srda.backbone.embedder import Embedder
from srda.store.store import Location
from srda.store.tables import HALF
from srda.stream.chunks import Item
from srda.stream.decoder import Decoder
from srda.stream.sink import Sink
from srda.stream.upstream import upstream_header
from srda_producers.outage import OUTAGE_ERRORS, Outage, Stopped, stopping_when
from srda_producers.publisher import encoded
from srda_producers.topic import CONNECT_SECONDS, Topic
from srda_schemas import BadRecord, Embedding, LabelledImage, SrdaError
from srda_schemas.codec import SCHEMA_HEADER

BATCH_IMAGES = 64  # a thread
SESSION_SECONDS = 6  # how soon a dead member's partitions move; a broker allows no less

_REBALANCING = errors.RebalanceInProgressError, errors.UnknownMemberIdError


def embed_topic(
    images: str,
    embeddings: str,
    embedder: Embedder,
    *,
    group: str | None = None,
    kafka_config: Location | None = None,
    accept_gap: bool = False,
    pictures: bool = True,
    stop: threading.Event,
) -> Iterator[int]:
    """Gives the size of each batch once it is confirmed. After a crash some are sent again.

    With `pictures`, each embedding carries the small picture that a model keeps.
    It waits out an outage of either topic's broker, until `stop` is set.
    """
    if embedder.spec.network is None or images == embeddings:
        raise SrdaError("embedding needs a backbone that takes images, and two different topics")
    embedder.images_per_second()  # load it before joining: a silent member is thrown out
    with (
        closing(Topic(images, kafka_config)) as topic,
        Sink(embeddings, kafka_config) as out,
    ):
        topic.create()
        decoder, outage = Decoder(topic.config, LabelledImage), Outage(str(topic))
        consumer = topic.consumer(
            group_id=group or f"srda-embed-{embeddings.rpartition('/')[2]}",
            session_timeout_ms=SESSION_SECONDS * 1000,
            heartbeat_interval_ms=500,
        )
        with closing(consumer), topic.explaining(), suppress(Stopped):
            consumer.subscribe([topic.name])
            while not stop.is_set():
                messages = _poll(consumer, BATCH_IMAGES * embedder.threads, accept_gap)
                with stopping_when(stop.is_set):
                    # Also when idle, since a poll does not tell a quiet topic from an outage.
                    topic_id, tombstones = outage.wait_out(partial(_survey, topic, messages))
                    if not messages:
                        continue
                    values = _embedded(decoder.items(messages, topic_id), embedder, pictures)
                    _pass_on(messages, values, tombstones, topic_id, out)
                # If this fails, the batch may be repeated, and the ledger then drops it.
                with suppress(errors.CommitFailedError, *_REBALANCING, *OUTAGE_ERRORS):
                    consumer.commit(timeout_ms=CONNECT_SECONDS * 1000)
                yield len(messages)


def _survey(topic: Topic, messages: list[Any]) -> tuple[str, list[bool]]:
    """The topic's id, and which of its messages are tombstones."""
    if (info := topic.describe()) is None:
        raise SrdaError(f"{topic} was deleted, with any records not yet embedded")
    return info.id, [topic.is_tombstone(message) for message in messages]


def _poll(consumer: Any, count: int, accept_gap: bool) -> list[Any]:
    try:
        return [each for part in consumer.poll(300, max_records=count).values() for each in part]
    except errors.NoOffsetForPartitionError:
        with suppress(*OUTAGE_ERRORS):  # the next poll comes here again
            for part in consumer.assignment():
                if consumer.committed(part, timeout_ms=CONNECT_SECONDS * 1000) is None:
                    consumer.seek_to_beginning(part)
    except errors.OffsetOutOfRangeError as error:
        part, offset = next(iter(error.args[0].items()))
        if not accept_gap:
            raise SrdaError(
                f"offset {offset} of {part.topic} partition {part.partition} expired before it was "
                "embedded; to go on without those records, run this once with --accept-gap"
            ) from error
        consumer.seek_to_beginning(part)
    except OUTAGE_ERRORS:
        pass  # the survey that follows says so, and waits
    return []


def _embedded(items: list[Item], embedder: Embedder, pictures: bool) -> dict[int, bytes]:
    """New values, by place in the batch. The rest are for the learner to reject.

    A record with no image is written anew too, since its time may be known only from this topic.
    """
    records = {
        at: r for at, item in enumerate(items) if isinstance(r := item.record, LabelledImage)
    }
    images = {at: record for at, record in records.items() if record.image is not None}
    batch = list(images.values())
    vectors, failures, kept = embedder.with_pictures(batch) if pictures else (*embedder(batch), {})
    for row, (at, record) in enumerate(images.items()):
        if row in failures:
            del records[at]
            continue
        embedding = Embedding(embedder.spec.id, vectors[row].astype(HALF).tobytes(), "float16")
        records[at] = replace(
            record, id=record.identity, image=None, embedding=embedding, picture=kept.get(row)
        )
    values = {}
    for at, record in records.items():
        with suppress(BadRecord):  # it no longer fits in a message, so the learner embeds it
            values[at] = encoded(record)
    return values


def _pass_on(
    messages: list[Any],
    values: dict[int, bytes],
    tombstones: list[bool],
    topic_id: str,
    out: Sink,
) -> None:
    for at, message in enumerate(messages):
        # A null that was no tombstone must not become one, so it goes on as an empty value.
        value: bytes | None = message.value or b""
        headers = message.headers
        if at in values:  # written anew, under srda's own schema
            value, headers = values[at], [each for each in headers if each[0] != SCHEMA_HEADER]
        elif tombstones[at]:
            if not out.compacted():  # it would delete nothing there, and be rejected
                continue
            value = None
        upstream = upstream_header(topic_id, message.partition, message.offset)
        key = upstream[1] if message.key is None else message.key  # a compacted topic needs one
        # A partition's records stay in one partition and in order, which edits rely on.
        out.forward(value, key, [*headers, upstream], message.partition, message.timestamp)
    out.flush()
