"""Hold the head of a model's newest snapshot, for as long as the model is open."""

import logging
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from srda.inference.head_cache import HeadCache, Ready, factoring
from srda.scoring.head import Verdicts
from srda.scoring.rerank import Device
from srda.stats.rows import Array
from srda.store.store import LATEST, Missing, Store, Untaught
from srda_schemas import SrdaError

Result = TypeVar("Result")

LIST_SECONDS = 5.0  # the longest that a reader of a bucket goes without listing it

log = logging.getLogger(__name__)


class HeadReader:
    """The part of a Classifier that needs no images. `backbone` is an id; the rest is as there."""

    def __init__(
        self,
        store: Store,
        backbone: str,
        device: Callable[[], Device | None],
        alpha: float | None,
        snapshot: int | None,
        live: bool,
    ) -> None:
        if not 0 <= (alpha or 0) <= 1:
            raise SrdaError(f"alpha must be between 0 and 1, not {alpha}")
        self.store, self.alpha = store, alpha
        self.on_swap: Callable[[Ready, Ready], None] | None = None
        self.problem: str | None = None  # why a live head cannot follow the model just now
        self.broken = False  # and that the cause is in srda, not in the store
        self._new_heads = partial(
            HeadCache, self.store, snapshot, live=live, backbone=backbone, device=device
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

    def verdicts(self, vectors: Array) -> tuple[Ready, Verdicts]:
        """About embeddings (n, d), with the head that gave them."""
        return self._using(lambda ready: (ready, ready.head.verdicts(vectors)))

    def _using(self, use: Callable[[Ready], Result]) -> Result:
        """A head that is not live reads classes as it goes, and starts again if they are gone."""
        if self._live or self._frozen:
            return use(self.ready())
        with factoring():
            return self.store.read(lambda _: use(self.ready()), self._snapshot)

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


def _follow(
    reference: Callable[[], HeadReader | None], closed: threading.Event, seconds: float
) -> None:
    """Holds its reader only while it works, so that one which is dropped can be freed."""
    wait = seconds
    while not closed.wait(wait) and (reader := reference()):
        problem, broken = None, False
        try:
            reader._catch_up()
        except Untaught:
            pass
        except Exception as error:  # whatever it is, the next look may succeed
            broken = not isinstance(error, SrdaError | OSError)
            problem = f"{type(error).__name__}: {error}" if broken else str(error)
            if problem != reader.problem:
                log.warning("%s; answering from the last good snapshot", problem)
        reader.problem, reader.broken = problem, broken
        wait = 1.0 if problem else seconds
        del reader
