"""Read a topic from the offsets in the model, and never skip a record silently."""

import logging
import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Any

from kafka import TopicPartition, errors

from srda.store.manifest import Checkpoint
from srda.store.store import Location
from srda.stream.chunks import Item, Position
from srda.stream.decoder import Decoder, link_of
from srda.stream.links import AT_ONCE
from srda.stream.source import FETCH_IMAGES, Basket, Read, Source
from srda_producers.outage import GIVE_UP_SECONDS, OUTAGE_ERRORS, Outage
from srda_producers.topic import Topic, TopicInfo
from srda_schemas import DeadLetter, ImageRequest, LabelledImage, SrdaError

GATHER_SECONDS = 0.2  # a trickle is published at most this often
CATCHING_UP_SECONDS = 1.0  # and this often while catching up
FETCH_BYTES = 2**21  # fits the socket's buffer, and so arrives while the last is parsed
IDLE_SECONDS = 0.5
LOOK_SECONDS = 0.05  # between looks at an idle topic's ends
SAMPLE_SECONDS = 5.0  # between looks at what kind of record a backlog holds
EMBEDDINGS_AN_IMAGE = 32  # an embedding is this much less work for a worker

Ranges = dict[int, tuple[int, int]]  # by partition, the first offset and the one after the last

log = logging.getLogger(__name__)
_GO_ON = "to go on without them, run this once with --accept-gap"


class KafkaSource(Source):
    """While the broker is away, `read` gives empty chunks and `start` waits.

    That goes on for ever if the source is `patient`; `stopping_when` can cut `start` short.
    """

    def __init__(
        self,
        url: str,
        config: Location | None,
        kind: type[Any],
        until_caught_up: bool,
        accept_gap: bool,
        patient: bool = True,
    ) -> None:
        self.bounded = until_caught_up
        self._accept_gap = accept_gap
        self._topic = topic = Topic(url, config)
        self._outage = Outage(str(topic), math.inf if patient else GIVE_UP_SECONDS)
        self._decoder = Decoder(topic.config, kind)
        if not until_caught_up:
            topic.create()  # the learner may well start before the first producer
        with topic.explaining():
            if topic.describe() is None:
                topic.close()
                raise SrdaError(f"{url} does not exist; `srda produce` creates it")
        self._consumer = topic.consumer(FETCH_BYTES)
        self._fetched: dict[int, deque[Any]] = {}  # by partition, and not yet in a chunk
        self._at: Position | None = None
        self._turn, self._sampled, self._weight = 0, -math.inf, 1
        self._leaderless, self._burst_at = False, -math.inf

    def start(self, checkpoint: Checkpoint) -> Position:
        with self._topic.explaining():
            return self._outage.wait_out(partial(self._start, checkpoint))

    def read(self, position: Position, images: int) -> Read:
        read = Read([], position)
        with self._topic.explaining(), self._outage.attempt():
            read = self._read(position, images, False)
            if self._leaderless:  # an outage too, though the other partitions go on
                raise errors.LeaderNotAvailableError("a partition has no leader")
        return read

    def assign(self, position: Position, images: int) -> tuple[Ranges, Position]:
        with self._topic.explaining(), self._outage.attempt():
            position = self._awaited(position)
            if position.catching_up and time.monotonic() > self._sampled + SAMPLE_SECONDS:
                self._weight, self._sampled = self._sample(position), time.monotonic()
            # From as few partitions as will do, since each costs a worker a seek; in turn.
            parts, self._turn = deque(sorted(position.offsets)), self._turn + 1
            parts.rotate(-self._turn)
            ranges, room = {}, images * self._weight if position.catching_up else images
            room = min(room, max(images, position.backlog // 2))
            for part in parts:
                first = position.offsets[part]
                if (count := min(room, position.ends.get(part, 0) - first)) > 0:
                    ranges[part], room = (first, first + count), room - count
            passed = {part: end for part, (_, end) in ranges.items()}
            return ranges, replace(position, offsets=position.offsets | passed)
        return {}, position

    def fetch(self, assignment: Ranges, position: Position) -> Iterator[list[Item]]:
        at = replace(
            position,
            offsets={part: first for part, (first, _) in assignment.items()},
            ends={part: end for part, (_, end) in assignment.items()},
        )
        while at.backlog:
            with self._topic.explaining():
                items, at, _ = self._outage.wait_out(partial(self._read, at, FETCH_IMAGES, True))
            yield items

    def close(self) -> None:
        self._consumer.close()
        self._topic.close()

    def _start(self, checkpoint: Checkpoint) -> Position:
        info, name = self._describe(), self._topic.name
        seen = checkpoint.topics.get(info.id)
        if not seen and (
            namesakes := {id for id, old in checkpoint.topics.items() if old.name == name}
        ):
            former = self._topic.former_ids()
            if namesakes <= set(former):
                seen = checkpoint.topics[min(namesakes, key=former.index)]
            elif not self._accept_gap:
                raise self._made_again()
        offsets = self._topic.first_offsets(info.partitions)
        ends = self._topic.stable_offsets(info.partitions)
        if seen:
            for part, first in offsets.items():
                wanted = seen.offsets.get(part, 0)
                if first <= wanted <= ends[part]:
                    offsets[part] = wanted
                elif not self._accept_gap:
                    raise self._gap(part, wanted)
        elif expired := sum(offsets.values()):
            log.warning("the first %d offsets of %s have expired; learning the rest", expired, name)
        return Position(offsets, ends, info.id, name, first_ends=ends)

    def _read(self, position: Position, images: int, exact: bool) -> Read:
        """If `exact`, no further than the position's ends."""
        if position != self._at or (exact and self._at and self._at.ends != position.ends):
            self._seek(position)
        self._at = None  # if the broker goes meanwhile, the next read seeks back
        items = self._gather(position, images, exact)
        # Fetches name the topic, not its id: only this shows that they came from the same one.
        added = self._new_partitions(position)
        self._at = after = self._advanced(position)
        if exact:
            return Read(items, after)
        return Read(items, replace(self._with_ends(after), offsets=after.offsets | added))

    def _gather(self, position: Position, images: int, exact: bool) -> list[Item]:
        basket, deadline = Basket(images), time.monotonic() + IDLE_SECONDS
        while not basket.full and (wait := deadline - time.monotonic()) > 0:
            if not any(self._fetched.values()):
                stops = exact or self.bounded or position.catching_up
                if stops and not self._advanced(position).backlog:
                    break
                self._poll(position, wait)
            if not basket.items and any(self._fetched.values()):
                patience = CATCHING_UP_SECONDS if exact or position.catching_up else GATHER_SECONDS
                deadline = time.monotonic() + patience
            for part, messages in self._fetched.items():
                while messages and not basket.full:
                    if exact and messages[0].offset >= position.ends[part]:
                        messages.clear()
                        self._consumer.pause(self._partition(part))
                    else:
                        end = position.ends[part] if exact else math.inf
                        for item in self._take(messages, end, basket.room, position):
                            basket.add(self._within_reach(item, position))
        return basket.items

    def _take(self, messages: deque[Any], end: float, room: int, position: Position) -> list[Item]:
        """The next record. If it holds a link, a few more too, so that their downloads overlap."""
        items: list[Item] = []
        while messages and messages[0].offset < end and len(items) < min(AT_ONCE, room):
            if not self._topic.is_tombstone(message := messages.popleft()):
                items.append(self._decoder.unfetched(message, position.topic_id or ""))
                if not link_of(items[0]):
                    return items
        return self._decoder.fetched(items)

    def _awaited(self, position: Position) -> Position:
        """With its ends up to date, after a short wait for records if there are few."""
        position = replace(position, offsets=position.offsets | self._new_partitions(position))
        if self.bounded or (position.backlog and not position.catching_up):
            return position  # the rest of a burst goes out at once, to other workers
        if not position.backlog:
            time.sleep(max(0, self._burst_at + GATHER_SECONDS - time.monotonic()))
        deadline = time.monotonic() + IDLE_SECONDS
        while True:
            position = replace(position, ends=self._topic.stable_offsets(list(position.offsets)))
            if position.backlog or time.monotonic() > deadline:
                self._burst_at = time.monotonic() if position.backlog else self._burst_at
                return position
            time.sleep(LOOK_SECONDS)

    def _sample(self, position: Position) -> int:
        """How many of the next records are as much work as one image."""
        part, first = max(
            position.offsets.items(), key=lambda each: position.ends.get(each[0], 0) - each[1]
        )
        one = replace(position, offsets={part: first}, ends={part: first + 1})
        records = [item.record for item in self._read(one, 1, True).items]
        ready = any(isinstance(each, ImageRequest) and each.embedding for each in records)
        return EMBEDDINGS_AN_IMAGE if ready else 1

    def _new_partitions(self, position: Position) -> dict[int, int]:
        info = self._describe()
        if info.id != position.topic_id:
            raise self._made_again()
        self._leaderless = info.leaderless
        return dict.fromkeys(set(info.partitions) - position.offsets.keys(), 0)

    def _seek(self, position: Position) -> None:
        self._consumer.assign(partitions := [self._partition(part) for part in position.offsets])
        self._consumer.resume(*partitions)
        for part, offset in position.offsets.items():
            self._consumer.seek(self._partition(part), offset)
        self._fetched = {part: deque() for part in position.offsets}
        self._at = position

    def _poll(self, position: Position, seconds: float) -> None:
        with self._explaining(position):
            fetched = self._consumer.poll(int(seconds * 1000), max_records=4096)
        for partition, messages in fetched.items():
            self._fetched[partition.partition].extend(messages)

    def _advanced(self, position: Position) -> Position:
        offsets = {}
        for part, messages in self._fetched.items():
            partition = self._partition(part)
            # The consumer's own position passes aborted records and the gaps of compaction.
            with self._explaining(position):
                offsets[part] = (
                    messages[0].offset if messages else self._consumer.position(partition, 0)
                )
        return replace(position, offsets=offsets)

    def _with_ends(self, position: Position) -> Position:
        """A fetch tells only the high-water checkpoint, which counts open transactions too."""
        if self.bounded:
            return position
        ends, behind = dict(position.ends), []
        for part, offset in position.offsets.items():
            ends[part] = max(offset, ends.get(part, 0))
            if (self._consumer.highwater(self._partition(part)) or 0) > ends[part]:
                behind.append(part)
        if behind:
            with suppress(*OUTAGE_ERRORS):  # the next chunk asks again
                ends |= self._topic.stable_offsets(behind)
        return replace(position, ends=ends)

    @contextmanager
    def _explaining(self, position: Position) -> Iterator[None]:
        """A topic that was made again shows as any of several errors."""
        try:
            yield
        except errors.KafkaError as error:
            if self._describe().id != position.topic_id:
                raise self._made_again() from error
            if isinstance(error, errors.OffsetOutOfRangeError):
                partition, offset = next(iter(error.args[0].items()))
                raise self._gap(partition.partition, offset) from error
            raise

    def _within_reach(self, item: Item, position: Position) -> Item:
        """An edit waits until its offsets are read, so one past the end would wait for ever."""
        edit = item.record
        change = edit.change if isinstance(edit, LabelledImage) and edit.about_class else None
        if change and change.topic_id == position.topic_id:
            _, ends = self._topic.end_offsets()
            if any(wanted > end for wanted, end in zip_longest(change.offsets, ends, fillvalue=0)):
                reason = "its change names offsets past the end of the topic"
                return Item(DeadLetter(reason=reason, source=edit.source, origin=item.origin))
        return item

    def _describe(self) -> TopicInfo:
        info = self._topic.describe()
        if info is None:
            raise SrdaError(
                f"the topic {self._topic.name} was deleted, with any records not yet learned; "
                f"{_GO_ON}"
            )
        return info

    def _partition(self, number: int) -> TopicPartition:
        return TopicPartition(self._topic.name, number)

    def _gap(self, part: int, wanted: int) -> SrdaError:
        first = self._topic.first_offsets([part])[part]
        place = f"{self._topic.name} partition {part}"
        if wanted < first:
            return SrdaError(
                f"offsets {wanted} to {first - 1} of {place} expired before they were learned; "
                f"{_GO_ON}"
            )
        return SrdaError(
            f"{place} now ends before offset {wanted}, which the model has reached, so the broker "
            "lost records; to read the partition from its start, run this once with --accept-gap"
        )

    def _made_again(self) -> SrdaError:
        return SrdaError(
            f"the topic {self._topic.name} is not the one this model read: it was deleted and made "
            f"again, or is on another cluster, and the old one's last records may be unlearned; "
            f"{_GO_ON}"
        )
