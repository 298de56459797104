"""From Kafka's messages to checked records, with their linked images fetched."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from srda.stream.chunks import Item
from srda.stream.links import AT_ONCE, Fetched, Links
from srda.stream.upstream import upstream_of
from srda_producers.config import KafkaConfig
from srda_producers.link_config import Link
from srda_schemas import BadRecord, DeadLetter, ImageRequest, Origin
from srda_schemas.headers import wants_json


class Decoder:
    def __init__(self, config: KafkaConfig, kind: type[Any]) -> None:
        self._codec, self._links = config.codec(kind), Links(config.links)

    def items(self, messages: Sequence[Any], topic_id: str) -> list[Item]:
        """For each message its record, or a dead letter."""
        return self.fetched([self.unfetched(message, topic_id) for message in messages])

    def unfetched(self, message: Any, topic_id: str) -> Item:
        origin, record = Origin(message.topic, topic_id, message.partition, message.offset), None
        headers = message.headers
        try:
            record = self._codec.decode(message.value, headers, _sent_at(message))
            if isinstance(record, ImageRequest):
                # Beside an image, a link is a field of the producer's own that has this name.
                record.link = None if record.content else record.link or None
                record.check(links=True)
        except BadRecord as error:
            source = record.source if record else ""
            record = DeadLetter(reason=str(error), source=source, origin=origin)
        return Item(record, origin, upstream=upstream_of(headers), wants_json=wants_json(headers))

    def fetched(self, items: list[Item]) -> list[Item]:
        """The same items, with each link replaced by its image."""
        done: list[Item] = []
        for start in range(0, len(items), AT_ONCE):
            some = items[start : start + AT_ONCE]
            files = self._links.fetch(filter(None, map(link_of, some)))
            done += (_filled(item, files) for item in some)
        return done


def link_of(item: Item) -> str | None:
    return item.record.link if isinstance(item.record, ImageRequest) else None


def _filled(item: Item, files: Fetched) -> Item:
    record = item.record
    if not (isinstance(record, ImageRequest) and record.link):
        return item
    with suppress(BadRecord):
        record.source = record.source or str(Link.parse(record.link))
    if isinstance(file := files[record.link], BadRecord):
        letter = DeadLetter(
            reason=str(file), source=record.source, id=record.id, origin=item.origin
        )
        return item._replace(record=letter)
    record.link, record.image = None, file
    return item


def _sent_at(message: Any) -> int:
    """In microseconds. Kafka counts milliseconds, so within one the offset gives the order."""
    return max(0, message.timestamp or 0) * 1000 + message.offset % 1000
