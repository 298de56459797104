"""Classify with the newest snapshot of a model, and show the evidence for an answer."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from srda.backbone.embedder import Embedder
from srda.backbone.engines import has_cuda
from srda.backbone.names import matching
from srda.backbone.spec import BackboneSpec
from srda.inference.answers import answers_of
from srda.inference.head_reader import HeadReader
from srda.inference.heat_map import HeatMap, heat_map
from srda.inference.inbox_queue import InboxQueue, item_of, needs_a_label
from srda.inference.inputs import (
    BoxLike,
    Progress,
    bad,
    entries_of,
    id_from,
    label_from,
    reporting,
    request_of,
    text_of,
)
from srda.inference.neighbours import Neighbours, require_count
from srda.ledger.names import class_of
from srda.scoring.rerank import Device
from srda.stats.rows import Array
from srda.store.backbone_files import backbone_files
from srda.store.gallery import Gallery
from srda.store.snapshot import Snapshot
from srda.store.store import Location, Store
from srda_producers.pictures import ImageLike
from srda_producers.sources import Entry
from srda_schemas import BadRecord, DeadLetter, ImageRequest, Prediction, Similar, SrdaError

_BLOCK = 4096  # requests whose probabilities for every class are held at once
_BATCH_IMAGES = 512
_BATCH_BYTES = 64 * 2**20


class Classifier(HeadReader):
    """Opens a model for reading, also while a learner writes to it.

    `alpha` chooses the paper's rule in place of the model's settings, and can change at any time.
    `snapshot` pins a version. `backbone` says where the model's weights now are. By default a
    call waits for an exact head of the newest snapshot; if `live`, a thread keeps one nearly so.
    With `inbox`, images whose answers are unknown or doubtful are left in the model's inbox.
    """

    def __init__(
        self,
        model: Location,
        *,
        alpha: float | None = None,
        snapshot: int | None = None,
        backbone: str | None = None,
        threads: int | None = None,
        live: bool = False,
        inbox: bool = False,
    ) -> None:
        store = Store(model)
        manifest = store.manifest(snapshot)
        files = backbone_files(store, manifest)
        self.embedder = Embedder(matching(manifest.backbone, backbone), threads, files)
        spec = self.embedder.spec
        super().__init__(store, spec.id, partial(_device, spec), alpha, snapshot, live)
        if inbox:
            Snapshot(store, manifest).require_ledger()  # an export cannot be taught
        self.gallery = Gallery(store)
        self.inbox_queue, self._collects = InboxQueue(store, self.gallery), inbox
        self._index, self._searching = Neighbours(store), threading.Lock()

    def __repr__(self) -> str:
        try:
            manifest = self.store.manifest(self._snapshot)
        except (SrdaError, OSError) as error:
            return f"<{type(self).__name__}: {error}>"
        return (
            f"<{type(self).__name__} {self.store.location}: images={manifest.images:,} "
            f"classes={len(manifest.counts):,} backbone={manifest.backbone.name} "
            f"snapshot={manifest.version}>"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.inbox_queue.close()
        super().close()

    def predict(
        self,
        image: ImageLike,
        top: int = 5,
        *,
        similar: int = 0,
        box: BoxLike | None = None,
        id: str | int | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Prediction:
        """Classify a path, bytes, an open file, a PIL image, or an RGB array or tensor.

        `box` is (left, top, right, bottom) in pixels. Raises BadRecord if the image is bad.
        """
        (answer,) = self.answer([request_of(image, box, id, metadata)], top, similar)
        if isinstance(answer, DeadLetter):
            raise BadRecord(answer.reason)
        return answer

    def predict_many(
        self,
        images: Any,
        top: int = 5,
        *,
        similar: int = 0,
        errors: Literal["raise", "return"] = "raise",
        progress: Progress = None,
        **described: Any,
    ) -> list[Prediction | DeadLetter]:
        """An answer for each image of a list, a batch, a Series, a DataFrame or a source, in order.

        It takes `boxes`, `ids` and `metadata`, one for each image, and a source's options.
        A bad image raises BadRecord, or with `errors="return"` has a DeadLetter for its answer.
        """
        if errors not in ("raise", "return"):
            raise SrdaError(f"errors is 'raise' or 'return', not {errors!r}")
        entries = entries_of(images, **described)
        answers: list[Prediction | DeadLetter] = []
        with reporting(progress, "Classifying") as report:
            for batch in batches(entries):
                for answer in self.answer(batch, top, similar):
                    if isinstance(answer, DeadLetter) and errors == "raise":
                        raise bad(len(answers), answer.source, answer.reason)
                    answers.append(answer)
                report(len(answers), len(entries))
        return answers

    def embed(self, images: Any, *, progress: Progress = None, **described: Any) -> Array:
        """The embeddings (n, d) of what `predict_many` takes, or (1, d) of a single image."""
        entries, done = entries_of(images, **described), 0
        vectors = np.empty((len(entries), self.embedder.spec.width), np.float32)
        with reporting(progress, "Embedding") as report:
            for batch in batches(entries):
                requests = [
                    each if isinstance(each, ImageRequest) else ImageRequest() for each in batch
                ]
                vectors[done : done + len(batch)], failures = self.embedder(requests)
                for at, each in enumerate(batch):
                    if reason := each.reason if isinstance(each, DeadLetter) else failures.get(at):
                        raise bad(done + at, each.source, reason)
                report(done := done + len(batch), len(entries))
        return vectors

    def similar_to(
        self, id: str | int, count: int = 10, label: str | int | None = None
    ) -> list[Similar]:
        """The learned images most like a learned one, best first; with a `label`, of that class."""
        require_count(count)
        with self._neighbours() as neighbours:
            return neighbours.nearest_to(id_from(id), count, text_of(label))

    def heat_map(
        self,
        image: ImageLike | ImageRequest,
        label: str | int | None = None,
        box: BoxLike | None = None,
    ) -> HeatMap:
        """Which parts of the image speak for its answer, or for another `label`."""
        request = image if isinstance(image, ImageRequest) else request_of(image, box)
        network = self.embedder.spec.network
        if network is None or (cells := self.embedder.feature_map(request)).shape[:2] == (1, 1):
            raise SrdaError(
                f"the backbone {self.embedder.spec.name} does not pool a map of the picture, so "
                "it has no heat map; convolutional ones such as the default do"
            )
        ready, verdicts = self.verdicts(network.embeddings(cells.mean(axis=(0, 1))[None]))
        k = int(verdicts.probabilities.argmax())
        if label is not None:
            k = ready.head.labels.index(class_of(ready.manifest, label_from(label)))
        return heat_map(cells, network, ready.head, k, self.embedder.picture(request))

    def predict_entries(
        self, entries: Iterable[Entry], top: int = 5, similar: int = 0
    ) -> Iterator[Prediction | DeadLetter]:
        """An answer for each entry of a source, in order and in bounded memory."""
        for batch in batches(entries):
            yield from self.answer(batch, top, similar)

    def answer(
        self, requests: Sequence[ImageRequest | DeadLetter], top: int = 5, similar: int = 0
    ) -> list[Prediction | DeadLetter]:
        """A prediction or a dead letter for each request. Dead letters pass through."""
        good = [request for request in requests if isinstance(request, ImageRequest)]
        blocks = (good[at : at + _BLOCK] for at in range(0, len(good), _BLOCK))
        answers = (one for each in blocks for one in self._answers(each, top, similar))
        return [each if isinstance(each, DeadLetter) else next(answers) for each in requests]

    def score(
        self,
        requests: Sequence[ImageRequest],
        vectors: Array,
        failures: dict[int, str],
        top: int = 5,
        similar: int = 0,
    ) -> list[Prediction | DeadLetter]:
        """The answers to requests, from what `embedder` gave for them."""
        require_count(similar)
        if top < 1:
            raise SrdaError(f"top must be at least 1, not {top}")
        answers = answers_of(requests, failures, *self.verdicts(vectors), top)
        if similar:
            with self._neighbours() as neighbours:
                for answer, vector in zip(answers, vectors, strict=True):
                    if isinstance(answer, Prediction):
                        answer.similar = neighbours.nearest(vector, similar)
        return answers

    def _answers(
        self, requests: list[ImageRequest], top: int, similar: int
    ) -> list[Prediction | DeadLetter]:
        vectors, failures = self.embedder(requests)
        answers = self.score(requests, vectors, failures, top, similar)
        if self._collects:
            manifest = self.ready().manifest
            self.inbox_queue.offer(
                item_of(request, vector, answer, self.embedder, manifest)
                for request, vector, answer in zip(requests, vectors, answers, strict=True)
                if isinstance(answer, Prediction) and needs_a_label(answer)
            )
        return answers

    @contextmanager
    def _neighbours(self) -> Iterator[Neighbours]:
        """Of the snapshot that answers."""
        with self._searching:
            self._index.advance(self.ready().manifest)
            yield self._index


def _device(spec: BackboneSpec) -> Device | None:
    """The head follows the backbone. Alone, it would not repay importing torch."""
    if spec.network is None or not has_cuda():
        return None
    from srda.inference.gpu import Gpu

    return Gpu()


def batches(entries: Iterable[Entry]) -> Iterator[list[ImageRequest | DeadLetter]]:
    """Entries read into requests, a bounded amount at a time."""
    batch: list[ImageRequest | DeadLetter] = []
    size = 0
    for entry in entries:
        batch.append(record := entry.request())
        size += len(record.image or b"") if isinstance(record, ImageRequest) else 0
        if len(batch) >= _BATCH_IMAGES or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
