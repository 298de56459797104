"""Write records to a topic in bounded memory, every send confirmed."""

import logging
import math
import os
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, NamedTuple, Self

from kafka.errors import KafkaError, KafkaTimeoutError

from srda_producers.clients import CLOSE_SECONDS, Producer
from srda_producers.outage import GIVE_UP_SECONDS, Outage, Result, Stopped, within
from srda_producers.topic import CONNECT_SECONDS, DEFAULT_PARTITIONS, Topic
from srda_schemas import BadRecord, Codec, SrdaError
from srda_schemas.as_json import to_json

MAX_RECORD_BYTES = 1_000_000  # a broker's default limit is 1 MiB for a whole batch
MAX_REQUEST_BYTES = 1_040_000  # Azure Event Hubs hangs up on more than 1,046,528
MAX_FORWARDED_BYTES = 2**27  # a forwarded record is as large as its broker allowed
MAX_UNCONFIRMED_BYTES = 16 * 2**20
MAX_UNCONFIRMED_RECORDS = 8192
MAX_UNCONFIRMED_SECONDS = 2  # or a slow sender would take hours to notice that the broker has gone
TRANSACTION_SECONDS = 30  # for which the learner cannot read past one whose sender has died
_NEVER_MS = 10**12

log = logging.getLogger("srda.kafka")
_codec: Callable[[Any], Codec[Any]] = cache(Codec)


def encoded(record: Any, as_json: bool = False) -> bytes:
    value = to_json(record) if as_json else _codec(type(record)).encode(record)
    if len(value) > MAX_RECORD_BYTES:
        raise BadRecord(f"with its metadata it is past the limit of {MAX_RECORD_BYTES:,} bytes")
    return value


class _Sent(NamedTuple):
    future: Any
    size: int
    time: float


class Publisher:
    """Once a send has failed, every later call raises the same error, so none can overtake it."""

    patient = False  # whether it waits out an outage of any length

    def __init__(
        self,
        url: str,
        *,
        config: str | os.PathLike[str] | None = None,
        partitions: int = DEFAULT_PARTITIONS,
    ) -> None:
        self._topic = Topic(url, config)
        milliseconds = self._topic.config.producer.delivery_timeout_ms or GIVE_UP_SECONDS * 1000
        self._seconds = milliseconds / 1000
        self._outage = Outage(str(self._topic), math.inf if self.patient else self._seconds)
        try:
            self._topic.create(partitions)
            self._producer = self._usual = self._connect()
        except BaseException:
            self._topic.close()
            raise
        self._unconfirmed: deque[_Sent] = deque()
        self._unconfirmed_bytes = 0
        self._failure: SrdaError | None = None
        self._lanes: dict[int, int] = {}  # each keeps its partition when the topic gains more
        self.confirmed = 0

    def _connect(self, **options: Any) -> Producer:
        overrides = self._topic.config.producer
        producer = self._topic.connect(
            Producer,
            # The client retries for ever, and srda decides when to give up. A batch that expired
            # in the client would let the batches behind it through, out of order.
            overrides.model_copy(update={"delivery_timeout_ms": _NEVER_MS}),
            enable_idempotence=True,  # a retry neither repeats a record nor reorders it
            linger_ms=5,
            batch_size=256 * 1024,
            max_request_size=MAX_REQUEST_BYTES,
            max_block_ms=1000,
            allow_auto_create_topics=False,
            metrics_enabled=False,
            **options,
        )
        producer.allow_records_of(overrides.max_request_size or MAX_FORWARDED_BYTES)
        return producer

    def publish(self, record: Any, key: str | None = None) -> None:
        self.forward(encoded(record), key.encode() if key else None)

    def forward(
        self,
        value: bytes | None,
        key: bytes | None,
        headers: Sequence[tuple[str, bytes | None]] = (),
        lane: int | None = None,
        timestamp: int | None = None,
    ) -> None:
        """Send a record's bytes as they are. Those of one `lane` share a partition and an order.

        A lane is a partition's number, modulo how many there are. By default the key chooses.
        A copy keeps Kafka's `timestamp`, which dates a record that has none of its own.
        """
        if value is None and key is None:
            value = b""  # the client refuses a null here, and in a header
        filled = [(name, content or b"") for name, content in headers]
        timestamp = timestamp if timestamp and timestamp > 0 else None  # Kafka's -1 means none
        future = self._insist(partial(self._enqueue, value, key, filled, lane, timestamp))
        self._unconfirmed.append(sent := _Sent(future, len(value or b""), time.monotonic()))
        self._unconfirmed_bytes += sent.size
        while self._unconfirmed and (
            self._unconfirmed[0].future.is_done
            or sent.time - self._unconfirmed[0].time > MAX_UNCONFIRMED_SECONDS
            or self._unconfirmed_bytes > MAX_UNCONFIRMED_BYTES
            or len(self._unconfirmed) > MAX_UNCONFIRMED_RECORDS
        ):
            self._confirm_oldest()

    def flush(self) -> None:
        """Wait until the broker has confirmed everything sent so far."""
        if self._failure:
            raise self._failure
        while self._unconfirmed:
            self._confirm_oldest()

    def end_offsets(self) -> tuple[str, list[int]]:
        """As the topic's, once all that was sent through this publisher is in it."""
        self.flush()
        id, ends = self._insist(self._topic.end_offsets)
        # Each of these partitions must be there as a lane, and a producer is slow to see new ones.
        if self._producer is self._usual and self._insist(self._partition_count) < len(ends):
            stale, self._producer = self._usual, self._connect()
            self._usual = self._producer
            stale.close(CLOSE_SECONDS)
        return id, ends

    @contextmanager
    def all_or_none(self) -> Iterator[None]:
        """Send the block's records in one transaction, where the broker allows this user one."""
        self.flush()
        own = self._connect(
            transactional_id=f"srda-{uuid.uuid4().hex}",
            transaction_timeout_ms=TRANSACTION_SECONDS * 1000,
        )
        try:
            if self._begin(own):
                with self._transaction(own):
                    yield
            else:
                yield
                self.flush()
        finally:
            own.close(0)

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self._topic.close()
            self._producer.close(0 if self._failure else CLOSE_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _begin(self, own: Producer) -> bool:
        try:
            self._outage.wait_out(own.init_transactions)
        except KafkaError as error:
            if error.retriable:
                raise SrdaError(
                    f"Kafka at {self._topic.servers} began no transaction, so nothing was sent; "
                    "check that it is up, with transaction.state.log.replication.factor brokers"
                ) from error
            # The client has a type for a few refusals only, and wraps the rest in KafkaError.
            log.warning("Kafka allows no transaction (%s); sending the records one by one", error)
            return False
        own.begin_transaction()
        return True

    @contextmanager
    def _transaction(self, own: Producer) -> Iterator[None]:
        self._producer, confirmed = own, self.confirmed
        try:
            yield
            self.flush()
            with self._topic.explaining():
                within(self._seconds, own.commit_transaction)
        except BaseException:
            with suppress(KafkaError):  # if the broker is away, it aborts on its own later
                within(CONNECT_SECONDS, own.abort_transaction)
            # Nothing of the block remains, so the publisher is as it was before.
            self._drop_unconfirmed()
            self._failure, self.confirmed = None, confirmed
            raise
        finally:
            self._producer = self._usual

    def _partition_count(self) -> int:
        return len(self._producer.partitions_for(self._topic.name))

    def _enqueue(
        self,
        value: bytes | None,
        key: bytes | None,
        headers: list[tuple[str, bytes]],
        lane: int | None,
        timestamp: int | None,
    ) -> Any:
        if lane is not None and lane not in self._lanes:
            self._lanes[lane] = lane % self._partition_count()
        partition = None if lane is None else self._lanes[lane]
        try:
            return self._producer.send(self._topic.name, value, key, headers, partition, timestamp)
        except KafkaTimeoutError:
            self._require_topic()
            raise

    def _confirm_oldest(self) -> None:
        future, size, _ = self._unconfirmed[0]
        if not future.succeeded():
            self._insist(partial(self._confirmation, future))
        self._unconfirmed.popleft()
        self._unconfirmed_bytes -= size
        self.confirmed += 1

    def _confirmation(self, future: Any) -> None:
        try:
            future.get(timeout=1)
        except KafkaError as error:
            if future.failed():  # the client has given up on it, so waiting is of no use
                with self._topic.explaining():
                    raise future.exception from None
            self._require_topic()
            raise KafkaTimeoutError("a record is still unconfirmed") from error

    def _require_topic(self) -> None:
        """To the client, a topic that was deleted is one more outage."""
        if self._topic.describe() is None:
            raise SrdaError(f"{self._topic} was deleted while records were being sent to it")

    def _insist(self, ask: Callable[[], Result]) -> Result:
        if self._failure:
            raise self._failure
        try:
            with self._topic.explaining():
                return self._outage.wait_out(ask)
        except Stopped:
            self._drop_unconfirmed()  # or closing would wait for them
            raise
        except SrdaError as error:
            self._failure = error
            raise

    def _drop_unconfirmed(self) -> None:
        self._unconfirmed.clear()
        self._unconfirmed_bytes = 0
