"""Classify with the newest snapshot of a model."""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from srda.backbone.embedder import Embedder
from srda.backbone.engines import has_cuda
from srda.backbone.names import matching
from srda.backbone.spec import BackboneSpec
from srda.inference.answers import answers_of
from srda.inference.head_cache import HeadCache, Ready, factoring
from srda.inference.neighbours import Neighbours, require_count
from srda.scoring.rerank import Device
from srda.stats.rows import Array
from srda.store.backbone_files import backbone_files
from srda.store.store import LATEST, Location, Missing, Store, Untaught
from srda_producers.pictures import ImageLike, file_bytes
from srda_producers.sources import Entry, source_of
from srda_schemas import BadRecord, DeadLetter, ImageRequest, Prediction, Similar, SrdaError

Result = TypeVar("Result")

LIST_SECONDS = 5.0  # the longest that a reader of a bucket goes without listing it
_BLOCK = 4096  # requests whose probabilities for every class are held at once
_BATCH_IMAGES = 512
_BATCH_BYTES = 64 * 2**20

log = logging.getLogger(__name__)


class Classifier:
    """Opens a model for reading, also while a learner writes to it.

    `alpha` chooses the paper's rule in place of the model's settings, and can change at any time.
    `snapshot` pins a version. `backbone` says where the model's weights now are. By default a
    call waits for an exact head of the newest snapshot; if `live`, a thread keeps one nearly so.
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
    ) -> None:
        if not 0 <= (alpha or 0) <= 1:
            raise SrdaError(f"alpha must be between 0 and 1, not {alpha}")
        self.alpha = alpha
        self.store = Store(model)
        manifest = self.store.manifest(snapshot)
        files = backbone_files(self.store, manifest)
        self.embedder = Embedder(matching(manifest.backbone, backbone), threads, files)
        self.on_swap: Callable[[Ready, Ready], None] | None = None
        self.problem: str | None = None  # why a live head cannot follow the model just now
        self.broken = False  # and that the cause is in srda, not in the store
        device, spec = partial(_device, self.embedder.spec), self.embedder.spec
        self._new_heads = partial(
            HeadCache, self.store, snapshot, live=live, backbone=spec.id, device=device
        )
        self._heads = self._new_heads()
        self._looked: tuple[object, float] = None, 0.0
        try:
            self.store.require_newest()
        except Missing as error:
            log.warning("%s; answering from an older snapshot", error)
        self._snapshot = snapshot
        self._frozen: Ready | None = None
        self._live, self._closed = live, threading.Event()
        self._follower: threading.Thread | None = None
        self._starting = threading.Lock()
        self._index, self._searching = Neighbours(self.store), threading.Lock()

    def predict(self, image: ImageLike, top: int = 5, *, similar: int = 0) -> Prediction:
        """Classify a path, an image file's bytes or a PIL image. Raises BadRecord if it is bad."""
        (answer,) = self.answer(
            [ImageRequest(image=file_bytes(image), source=source_of(image))], top, similar
        )
        if isinstance(answer, DeadLetter):
            raise BadRecord(answer.reason)
        return answer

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
        require_count(similar)
        good = [request for request in requests if isinstance(request, ImageRequest)]
        blocks = (good[at : at + _BLOCK] for at in range(0, len(good), _BLOCK))
        answers = (one for each in blocks for one in self._answers(each, top, similar))
        return [each if isinstance(each, DeadLetter) else next(answers) for each in requests]

    def score(
        self, requests: Sequence[ImageRequest], vectors: Array, failures: dict[int, str], top: int
    ) -> list[Prediction | DeadLetter]:
        """The answers to requests that `embedder` has already been given."""
        ready, verdicts = self._using(lambda ready: (ready, ready.head.verdicts(vectors)))
        return answers_of(requests, failures, ready, verdicts, top)

    def similar_to(self, id: str, count: int = 10, label: str | None = None) -> list[Similar]:
        """The learned images most like a learned one, best first; with a `label`, of that class."""
        require_count(count)
        with self._neighbours() as neighbours:
            return neighbours.nearest_to(id, count, label)

    def ready(self) -> Ready:
        """The head that a call would use now, with its manifest."""
        if self._frozen:
            return self._frozen
        if not self._live:
            return self._heads.refresh(self.alpha)
        with self._starting:
            if self._follower is None:
                self._follower = threading.Thread(
                    target=_follow,
                    args=(weakref.ref(self), self._closed, self.store.file_system.poll_seconds),
                    daemon=True,
                )
                self._follower.start()
        return self._heads.ready or self._heads.refresh(self.alpha)

    def freeze(self) -> Ready:
        """Answer from the present snapshot from now on, even after it is collected."""

        def whole(ready: Ready) -> Ready:
            for k in range(len(ready.head.labels) if ready.head.rule.alpha != 0 else 0):
                ready.head.discriminant.shape(k)
            return ready

        self._frozen = self._using(whole)
        return self._frozen

    def close(self) -> None:
        self._closed.set()
        if self._follower:
            self._follower.join()

    def _using(self, use: Callable[[Ready], Result]) -> Result:
        """A head that is not live reads classes as it goes, and starts again if they are gone."""
        if self._live or self._frozen:
            return use(self.ready())
        with factoring():
            return self.store.read(lambda _: use(self.ready()), self._snapshot)

    def _answers(
        self, requests: list[ImageRequest], top: int, similar: int
    ) -> list[Prediction | DeadLetter]:
        vectors, failures = self.embedder(requests)
        answers = self.score(requests, vectors, failures, top)
        answered = {at: each for at, each in enumerate(answers) if isinstance(each, Prediction)}
        if similar:
            with self._neighbours() as neighbours:
                for at, answer in answered.items():
                    answer.similar = neighbours.nearest(vectors[at], similar)
        return answers

    @contextmanager
    def _neighbours(self) -> Iterator[Neighbours]:
        """Of the snapshot that answers."""
        with self._searching:
            self._index.advance(self.ready().manifest)
            yield self._index

    def _catch_up(self) -> None:
        old, file_system = self._heads.ready, self.store.file_system
        if not file_system.locks:  # a bucket, where each listing is billed
            stamp, (last, when) = (file_system.stamp(LATEST), self.alpha), self._looked
            idle = not self.problem and (old is None or old.exact)
            if idle and stamp == last and time.monotonic() < when + LIST_SECONDS:
                return
            self._looked = stamp, time.monotonic()
        # After a crash, what the heads had built cannot be trusted.
        heads = self._new_heads() if self.broken else self._heads
        try:
            new = heads.refresh(self.alpha)
        except Untaught:
            self._heads = heads
            raise
        self._heads = heads
        if self.on_swap and old and old.manifest.version != new.manifest.version:
            self.on_swap(old, new)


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


def _follow(
    reference: Callable[[], Classifier | None], closed: threading.Event, seconds: float
) -> None:
    """Holds its classifier only while it works, so that one which is dropped can be freed."""
    wait = seconds
    while not closed.wait(wait) and (classifier := reference()):
        problem, broken = None, False
        try:
            classifier._catch_up()
        except Untaught:
            pass
        except Exception as error:  # whatever it is, the next look may succeed
            broken = not isinstance(error, SrdaError | OSError)
            problem = f"{type(error).__name__}: {error}" if broken else str(error)
            if problem != classifier.problem:
                log.warning("%s; answering from the last good snapshot", problem)
        classifier.problem, classifier.broken = problem, broken
        wait = 1.0 if problem else seconds
        del classifier
