"""Send labelled images and corrections to a topic."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from srda_producers.pictures import ImageLike, file_bytes, shrink
from srda_producers.publisher import Publisher
from srda_producers.sources import Entry, source_of
from srda_schemas import BadRecord, DeadLetter, Embedding, ImageRequest, LabelledImage, now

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
    ) -> str:
        """Send a path, an image file's bytes or a PIL image. Returns its id."""
        return self._send(
            metadata,
            image=file_bytes(image),
            label=label,
            id=id,
            source=source_of(image),
            correction=correction,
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

    def correct(self, id: str, label: str | int | None) -> None:
        """Give an image another label, or with None take it out of the model."""
        self._send(None, id=id, label=label, correction=True)

    def forget(self, label: str | int) -> None:
        """Remove all that a class has been taught so far."""
        self._send(None, label=label, forget=True)

    def rename(self, label: str | int, to: str | int) -> None:
        """Rename a class, or fold it into another. The old name goes on working."""
        self._send(None, label=label, rename_to=to)

    def ask(
        self, image: ImageLike, *, id: str | None = None, metadata: Mapping[str, str] | None = None
    ) -> str:
        """Send an image to a topic of requests. Returns the id that its prediction will carry."""
        fields: dict[str, Any] = {"source": source_of(image), "metadata": dict(metadata or {})}
        return self.send_record(ImageRequest(id=id, image=file_bytes(image), **fields))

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

    def _publish(self, record: ImageRequest) -> str:
        record.check()
        # Keyed by id, one class spreads over all partitions. Corrections have keys of their own,
        # so that compaction never replaces one with a plain label, or an image with its new label.
        key = record.identity
        if isinstance(record, LabelledImage):
            if record.about_class:
                key = f"{record.label}/{record.timestamp}"
            elif record.correction:
                key += "/corrected" if record.content else "/relabelled"
        self.publish(record, key)
        return record.identity

    def _send(self, metadata: Mapping[str, str] | None, **fields: Any) -> str:
        return self.send_record(LabelledImage(metadata=dict(metadata or {}), **fields))


def _fitted(record: ImageRequest) -> ImageRequest:
    """A copy that fits in a message, under the original's id."""
    record = replace(record, id=record.identity if record.content else record.id)
    if record.image is not None:
        record.image = shrink(record.image, MAX_IMAGE_BYTES)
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
