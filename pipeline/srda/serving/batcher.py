"""Gather the requests that wait into batches. A lone request waits for nothing."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from srda.inference.classifier import Classifier
from srda.serving.errors import overloaded
from srda_schemas import DeadLetter, ImageRequest, Prediction

MAX_WAITING_IMAGES = 1024
Answers = list[Prediction | DeadLetter]


class _Waiting(NamedTuple):
    requests: list[ImageRequest]
    top: int
    similar: int
    future: asyncio.Future[Answers]


class Batcher:
    """Used from the event loop only."""

    def __init__(self, classifier: Classifier, batch: int, lanes: int) -> None:
        self._classifier, self._batch = classifier, batch
        self._idle = lanes + 1  # one more, so that a lane has work while an answer is scored
        self._pool = ThreadPoolExecutor(self._idle, "srda-answer")
        self._queue: deque[_Waiting] = deque()
        self._images = 0

    async def answer(self, requests: list[ImageRequest], top: int, similar: int = 0) -> Answers:
        if self._images and self._images + len(requests) > MAX_WAITING_IMAGES:
            raise overloaded()
        self._images += len(requests)
        self._queue.append(waiting := _Waiting(requests, top, similar, asyncio.Future()))
        self._start()
        return await waiting.future

    def _start(self) -> None:
        if not (self._idle and self._queue):
            return
        batch: list[_Waiting] = []
        requests: list[ImageRequest] = []
        while self._queue and len(requests) < self._batch:
            batch.append(self._queue.popleft())
            requests += batch[-1].requests
        self._idle -= 1
        top, similar = max(each.top for each in batch), max(each.similar for each in batch)
        answer = partial(self._classifier.answer, requests, top, similar=similar)
        work = asyncio.wrap_future(self._pool.submit(answer))
        work.add_done_callback(lambda done: self._finish(batch, done))

    def _finish(self, batch: list[_Waiting], done: asyncio.Future[Answers]) -> None:
        self._idle += 1
        self._start()
        error, at = done.exception(), 0
        for requests, top, similar, future in batch:
            self._images -= len(requests)
            own = [] if error else done.result()[at : at + len(requests)]
            at += len(requests)
            for answer in own:
                if isinstance(answer, Prediction):
                    del answer.top[top:], answer.similar[similar:]
            if not future.cancelled():
                future.set_exception(error) if error else future.set_result(own)
