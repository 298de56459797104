"""Choose the backbone for an `srda embed` that names none. A wrong one makes only dead letters."""

import logging
import time
from contextlib import closing, suppress

from kafka import TopicPartition

from srda.backbone.names import resolve
from srda.backbone.presets import PRESETS
from srda.backbone.spec import DEFAULT_BACKBONE, PAPER_BACKBONE, BackboneSpec
from srda.store.store import Location
from srda_producers.topic import CONNECT_SECONDS, Topic
from srda_schemas import BadRecord, LabelledImage, SrdaError

_RECENT = 100  # records at the end of each partition, among which to look for an embedding
_ADVICE = "name the model that reads them with --model, or its backbone with --backbone"

log = logging.getLogger(__name__)


def as_before(embeddings: str, kafka_config: Location | None) -> tuple[BackboneSpec, bool]:
    """The backbone of the output topic's newest embedding, and whether that has a picture.

    A topic that has never held a record gets the default.
    """
    with closing(Topic(embeddings, kafka_config)) as topic, topic.explaining():
        info = topic.describe()
        ends = topic.stable_offsets(info.partitions) if info else {}
        if not any(ends.values()):
            log.warning(
                "embedding with `%s`, as a new model does. A model with another backbone, such as "
                "%s, rejects these embeddings: %s",
                *(DEFAULT_BACKBONE, PAPER_BACKBONE, _ADVICE),
            )
            return resolve(DEFAULT_BACKBONE), True
        newest = _newest_embedding(topic, ends)
    if not (newest and newest.embedding):
        raise SrdaError(f"{topic} no longer shows which backbone made its embeddings; {_ADVICE}")
    id = newest.embedding.backbone
    for name in (PAPER_BACKBONE, *PRESETS):
        # Resolving a name may download its weights, so the architecture is compared first.
        timm_name = PRESETS[name].timm_name if name in PRESETS else name
        if id.startswith(timm_name.split(".")[0]) and (spec := resolve(name)).id == id:
            log.info("embedding with %s, which made the embeddings in %s", name, topic)
            return spec, newest.picture is not None
    raise SrdaError(f"{topic} holds embeddings from {id[:100]!r}; {_ADVICE}")


def _newest_embedding(topic: Topic, ends: dict[int, int]) -> LabelledImage | None:
    codec, firsts = topic.config.codec(LabelledImage), topic.first_offsets(list(ends))
    parts = {TopicPartition(topic.name, number): end for number, end in ends.items()}
    messages, deadline = [], time.monotonic() + 4 * CONNECT_SECONDS
    with closing(topic.consumer()) as consumer:
        consumer.assign(list(parts))
        for part, end in parts.items():
            consumer.seek(part, max(firsts[part.partition], end - _RECENT))
        while time.monotonic() < deadline and any(consumer.position(p) < parts[p] for p in parts):
            messages += [each for batch in consumer.poll(200).values() for each in batch]
    for message in sorted(messages, key=lambda each: (each.timestamp, each.offset), reverse=True):
        with suppress(BadRecord):
            if (record := codec.decode(message.value, message.headers)).embedding:
                return record
    return None
