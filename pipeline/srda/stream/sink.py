"""A topic that a stage writes to."""

import threading
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from srda.store.store import Location
from srda_producers.publisher import MAX_RECORD_BYTES, Publisher, encoded
from srda_schemas import BadRecord, DeadLetter, Prediction, content_id
from srda_schemas.headers import prediction_headers

_SOURCE_LENGTH = 10_000  # of a dead letter, which must fit in a message whatever it points at


class Message(NamedTuple):
    value: bytes
    key: bytes
    headers: list[tuple[str, bytes]]


class Sink(Publisher):
    """It waits out any outage, unless `stopping_when` tells it to raise Stopped."""

    patient = True

    def __init__(self, url: str, config: Location | None) -> None:
        super().__init__(url, config=config)
        self._lock = threading.Lock()  # a worker's threads share it

    def deliver(self, records: Iterable[Prediction | DeadLetter]) -> None:
        self.deliver_messages(message_of(record) for record in records)

    def deliver_messages(self, messages: Iterable[Message]) -> None:
        """Confirmed on return, and so before any offset passes their input."""
        with self._lock:
            for message in messages:
                self.forward(*message)
            self.flush()

    def compacted(self) -> bool:
        return self._insist(self._topic.compacted)


def message_of(record: Prediction | DeadLetter, as_json: bool = False) -> Message:
    """Raises BadRecord for an answer that is too large to send."""
    # A compacted topic refuses a record with no key, and keeps one for each key.
    key = record.id or content_id(ascii(str(record)).encode())
    if isinstance(record, DeadLetter):
        record = replace(record, source=record.source[:_SOURCE_LENGTH])
    headers = prediction_headers(record) if isinstance(record, Prediction) and not as_json else []
    value = encoded(record, as_json)
    if len(value) + sum(len(each) for _, each in headers) > MAX_RECORD_BYTES:
        raise BadRecord(f"with its similar images it is past {MAX_RECORD_BYTES:,} bytes")
    return Message(value, key.encode(), headers)
