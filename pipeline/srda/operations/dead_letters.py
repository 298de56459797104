"""List the dead letters in a topic, and send their records again."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from typing import Any

from kafka import TopicPartition, errors

from srda.store.manifest import Checkpoint
from srda.store.store import Location
from srda.stream.kafka_source import KafkaSource
from srda_producers.publisher import Publisher
from srda_producers.topic import Topic
from srda_schemas import DeadLetter


def read_topic(url: str, config: Location | None) -> Iterator[DeadLetter]:
    """Each once, although a job that recovers writes some again."""
    seen = set()
    source = KafkaSource(
        url, config, DeadLetter, until_caught_up=True, accept_gap=False, patient=False
    )
    with closing(source):
        position = source.start(Checkpoint())
        while position.backlog:
            items, position, _ = source.read(position, 1)
            for letter, *_ in items:
                if isinstance(letter, DeadLetter) and (text := str(letter)) not in seen:
                    seen.add(text)
                    yield letter


def replay(letters: Iterable[DeadLetter], url: str, config: Location | None) -> int:
    """Append to a topic a copy of each of its rejected records. Gives how many it found."""
    with closing(Topic(url, config)) as topic, topic.explaining():
        info, wanted = topic.describe(), defaultdict(set)
        ids = [info.id, *topic.former_ids()] if info else []
        for at in (letter.origin for letter in letters):
            if at and at.topic == topic.name and at.topic_id in ids:
                wanted[TopicPartition(topic.name, at.partition)].add(at.offset)
        if not wanted:
            return 0
        with closing(topic.consumer()) as consumer, Publisher(url, config=config) as out:
            for partition, offsets in wanted.items():
                for message in _fetch(consumer, partition, offsets):
                    # A JSON record may be dated by Kafka's time, and must not become the newest.
                    record = message.value, message.key, message.headers
                    out.forward(*record, message.partition, message.timestamp)
            topic.describe()  # a broker that has gone would look like records that have expired
        return out.confirmed


def _fetch(consumer: Any, partition: TopicPartition, offsets: set[int]) -> Iterator[Any]:
    """Those that have neither expired nor been compacted away."""
    consumer.assign([partition])
    reached = 0
    for offset in sorted(offsets):
        if offset >= reached:
            consumer.seek(partition, offset)
            with suppress(errors.OffsetOutOfRangeError):
                for message in consumer.poll(5000).get(partition, []):
                    reached = message.offset + 1
                    if message.offset in offsets:
                        yield message
