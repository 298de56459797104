"""What the routes share: the model, and the turns that they take at it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from fastapi import HTTPException

from srda.model import Model
from srda.serving.batcher import Answers, Batcher
from srda.serving.learner import LearnerWatch
from srda.serving.monitor import Monitor
from srda.store.snapshot import Snapshot
from srda.store.store import Location, Untaught
from srda_schemas import ImageRequest, Prediction, SrdaError

Result = TypeVar("Result")


@dataclass(frozen=True)
class Options:
    read_only: bool = False
    snapshot: int | None = None
    topic: str | None = None
    kafka_config: Location | None = None
    name: str = "srda"


class Service:
    def __init__(self, model: Model, options: Options) -> None:
        self.model, self.store, self.options = model, model.store, options
        self.monitor = Monitor(model.store)
        self.learner = LearnerWatch(model.store, options.topic, options.kafka_config)
        model.on_swap = self.monitor.swapped
        with suppress(Untaught):
            model.ready()
        batch, lanes = 1, 1
        if model.embedder.spec.network:
            model.embedder.images_per_second()  # the first request finds it warm
            batch, lanes = model.embedder.engine.batch, model.embedder.engine.lanes
        self._batcher = Batcher(model, 2 * batch * lanes, lanes)
        # Requests wait for these in the event loop, so that they do not use up the threads.
        self._writing, self._explaining = asyncio.Lock(), asyncio.Semaphore(lanes)

    async def answer(self, requests: list[ImageRequest], top: int, similar: int = 0) -> Answers:
        if similar:  # asked in a batch, it would fail the others' requests too
            await asyncio.to_thread(self.require_images)
        answers = await self._batcher.answer(requests, top, similar)
        for each in answers:
            if isinstance(each, Prediction):
                self.monitor.answers.labels(each.unknown).inc()
        return answers

    async def write(self, change: Callable[[], Result]) -> Result:
        async with self._writing:
            return await asyncio.to_thread(change)

    async def explain(self, work: Callable[[], Result]) -> Result:
        """For work on the backbone that cannot join a batch."""
        async with self._explaining:
            return await asyncio.to_thread(work)

    def read(self, use: Callable[[Snapshot], Result]) -> Result:
        return self.store.read(lambda manifest: use(Snapshot(self.store, manifest)))

    def is_export(self) -> bool:
        manifest = self.store.manifest()
        return bool(manifest.images and not manifest.segments)

    def require_images(self) -> None:
        if self.is_export():
            raise HTTPException(403, "this model is an export, which holds no images")

    def require_writable(self) -> None:
        if self.options.read_only or self.is_export():
            raise HTTPException(403, "this server only answers; it cannot be taught")

    def require_ready(self) -> int:
        """The snapshot that answers. The reasons are vague, since health routes need no token."""
        if self.model.broken:
            raise HTTPException(503, "the server cannot follow its model; see its log")
        with suppress(SrdaError, OSError):
            return self.model.ready().manifest.version
        raise HTTPException(503, "there is no model to answer from yet")
