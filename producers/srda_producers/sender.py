"""Send labelled images and corrections to a topic."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from kafka.partitioner.default import murmur2
from numpy.typing import ArrayLike

from srda_producers.pictures import ImageLike, file_bytes, shrink
from srda_producers.publisher import Publisher, encoded
from srda_producers.sources import Entry, source_of
from srda_schemas import (
    BadRecord,
    Box,
    Change,
    DeadLetter,
    Embedding,
    ImageRequest,
    LabelledImage,
    clean_label,
    now,
)

MAX_IMAGE_BYTES = 900_000  # with the rest of its record, within a broker's default limit
_MAX_SHRINKERS = 8  # each may hold a decoded image of 120 megapixels


class Sender(Publisher):
    """Sends to `kafka://HOST:PORT/TOPIC`, which it creates if need be. Use it from one thread.

    Sends overlap. A bad image raises BadRecord at once and leaves the sender usable; a send that
    the broker refuses raises SrdaError from a later call, `flush` or the end of the `with` block.
    """

    def send(
        self,
        image: ImageLike,
        label: str | int,
        *,
        id: str | None = None,
        metadata: Mapping[str, str] | None = None,
        correction: bool = False,
        box: Sequence[float] | None = None,
    ) -> str:
        """Send a path, an image file's bytes, a PIL image or an array. Returns its id.

        With a `box` (left, top, right, bottom), only that part is the image.
        """
        return self._send(
            metadata,
            image=file_bytes(image),
            box=box,
            label=label,
            id=id,
            source=source_of(image),
            correction=correction,
            change=Change() if correction else None,
        )

    def send_embedding(
        self,
        vector: ArrayLike,
        label: str | int,
        *,
        backbone: str,
        id: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> str:
        """Send a ready feature vector made by the model's backbone. Returns its id."""
        embedding = Embedding(backbone, np.asarray(vector, dtype="<f4").tobytes())
        return self._send(metadata, embedding=embedding, label=label, id=id)

    def correct(self, id: str, label: str | int | None) -> str:
        """Give an image another label, or with None take it out. Returns the change's id."""
        return self._change(Change(), id=id, label=label, correction=True)

    def forget(self, label: str | int) -> str:
        """Remove all that was sent to a class before this call. Returns the change's id."""
        return self._change(Change(), label=label, forget=True)

    def rename(self, label: str | int, to: str | int, *, alias: bool = False) -> str:
        """Rename a class, or fold it into another. Returns the change's id.

        What is sent under the old name afterwards makes a new class, unless it stays as an `alias`.
        """
        return self._change(Change(alias=alias), label=label, rename_to=clean_label(to))

    def unalias(self, alias: str | int) -> str:
        """From now on, that name makes a class of its own. Returns the change's id."""
        return self._change(Change(drop_alias=True), label=alias)

    def ask(
        self,
        image: ImageLike,
        *,
        id: str | None = None,
        metadata: Mapping[str, str] | None = None,
        box: Sequence[float] | None = None,
    ) -> str:
        """Send an image to a topic of requests. Returns the id that its prediction will carry."""
        fields: dict[str, Any] = {"source": source_of(image), "metadata": dict(metadata or {})}
        fields |= {"image": file_bytes(image), "box": box}
        return self.send_record(ImageRequest(id=id, **fields))

    def send_entries(
        self, entries: Iterable[Entry], *, correction: bool = False, requests: bool = False
    ) -> Iterator[str | DeadLetter]:
        """Send a source's entries as the result is iterated: an id for each, or why not."""
        # One time for all, so that a file in two classes gets the same label in any order.
        timestamp = now()
        records = (
            entry.request() if requests else entry.record(timestamp, correction)
            for entry in entries
        )
        for record, fitted in _fitted_ahead(records):
            try:
                yield record if isinstance(record, DeadLetter) else self._publish(fitted())
            except BadRecord as error:
                yield DeadLetter(reason=str(error), source=record.source, id=record.id)

    def send_record(self, record: ImageRequest) -> str:
        return self._publish(_fitted(record))

    def send_together(self, records: Sequence[LabelledImage]) -> None:
        """Send all of them, confirmed on return, or none."""
        ends = self.end_offsets() if any(record.change for record in records) else None
        messages = [self._message(_fitted(record), ends) for record in records]
        with self.all_or_none() if len(messages) > 1 else nullcontext():
            for value, key, lane in messages:
                self.forward(value, key, lane=lane)
        self.flush()

    def _publish(self, record: ImageRequest) -> str:
        value, key, lane = self._message(record, None)
        self.forward(value, key, lane=lane)
        return record.identity

    def _message(
        self, record: ImageRequest, ends: tuple[str, list[int]] | None
    ) -> tuple[bytes, bytes, int | None]:
        """The record's value, key and lane. A change is given `ends` as its position."""
        record.check(links=True)
        # Keyed by id, one class spreads over all partitions.
        key, lane = record.identity, None
        if isinstance(record, LabelledImage):
            if record.change and (ends or record.about_class):
                topic_id, offsets = ends or self.end_offsets()
                record.change = replace(record.change, topic_id=topic_id, offsets=offsets)
            if record.about_class:  # one partition puts them all in order
                key, lane = f"{record.label}/{record.timestamp}", 0
            elif record.correction or record.change:
                # In order with the id's plain labels, but with a key of its own: compaction must
                # not replace it by a plain label, nor an image by its new label.
                lane = murmur2(key.encode()) & 0x7FFFFFFF
                key += (
                    "/relabelled"
                    if not (record.content or record.link)
                    else "/corrected"
                    if record.correction
                    else "/taught"
                )
        return encoded(record), key.encode(), lane

    def _change(self, change: Change, **fields: Any) -> str:
        self._send(None, change=change, **fields)
        return change.id

    def _send(self, metadata: Mapping[str, str] | None, **fields: Any) -> str:
        return self.send_record(LabelledImage(metadata=dict(metadata or {}), **fields))


def _fitted(record: ImageRequest) -> ImageRequest:
    """A copy that fits in a message, under the original's id."""
    record = replace(record, box=None if record.box is None else Box.of(record.box))
    record.id = record.identity if record.content else record.id
    if (whole := record.image) is not None:
        record.image = shrink(whole, MAX_IMAGE_BYTES, record.box)
        if record.image is not whole:  # it is cropped already
            record.box = None
    return record


def _fitted_ahead(records: Iterable[Any]) -> Iterator[tuple[Any, Callable[[], ImageRequest]]]:
    """Shrinking a large photograph costs far more than sending it, so the cores share that."""
    waiting: deque[tuple[Any, Callable[[], ImageRequest]]] = deque()
    threads = min(os.cpu_count() or 1, _MAX_SHRINKERS)
    with ThreadPoolExecutor(threads, "srda-shrink") as pool:
        for record in records:
            large = isinstance(record, ImageRequest) and len(record.image or b"") > MAX_IMAGE_BYTES
            fitted = pool.submit(_fitted, record).result if large else partial(_fitted, record)
            waiting.append((record, fitted))
            while len(waiting) > (threads if large else 0):
                yield waiting.popleft()
        yield from waiting
