"""Whether a learner is running, and how much waits for one that is not."""

import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Literal

from srda.store.jobs import LEARN, Job, Jobs
from srda.store.store import Location, Store
from srda_schemas import SrdaError

LOOK_SECONDS = 1.0  # between looks, and only while someone asks
WAIT_SECONDS = 0.2  # for a look, before the last one's result is given


@dataclass(frozen=True)
class Learner:
    state: Literal["running", "stopped", "none"]  # with none, changes are made directly
    topic: str | None = None
    unread: int | None = None  # the topic's offsets past the model, if stopped and the broker says


class LearnerWatch:
    """Looks in the background, since a heartbeat or a broker can take seconds to tell."""

    def __init__(self, store: Store, topic: str | None, config: Location | None) -> None:
        self._store, self._topic, self._config = store, topic, config
        self._found = Learner("stopped" if topic else "none", topic)
        self._lock, self._dead = threading.Lock(), set[str]()
        self._start()

    def look(self) -> Learner:
        with self._lock:
            if not self._looking.is_alive() and time.monotonic() > self._began + LOOK_SECONDS:
                self._start()
        self._looking.join(max(0, self._began + WAIT_SECONDS - time.monotonic()))
        return self._found

    def _start(self) -> None:
        (looking := threading.Thread(target=self._look, daemon=True)).start()
        self._looking, self._began = looking, time.monotonic()

    def _look(self) -> None:
        with suppress(SrdaError, OSError):  # requests that need the store or the broker say why
            if job := self._running():
                self._found = Learner("running", self._topic or job.topic)
            elif not self._topic:
                self._found = Learner("none")
            else:
                if self._found.state != "stopped":
                    self._found = Learner("stopped", self._topic)
                self._found = Learner("stopped", self._topic, self._unread(self._topic))

    def _running(self) -> Job | None:
        jobs = Jobs(self._store)
        for job in jobs.list(LEARN):
            if not job.brief and job.token not in self._dead:
                if jobs.alive(job):
                    return job
                # Trying a free lock holds it for a moment, which could turn a new learner away.
                if job.locked:
                    self._dead.add(job.token)
        return None

    def _unread(self, url: str) -> int | None:
        from srda_producers.topic import Topic

        with suppress(SrdaError), closing(Topic(url, self._config)) as topic, topic.explaining():
            if not (info := topic.describe()):
                return 0
            known = self._store.manifest().topics.get(info.id)
            read = topic.first_offsets(info.partitions) | (known.offsets if known else {})
            ends = topic.stable_offsets(info.partitions)
            return sum(max(0, end - read[partition]) for partition, end in ends.items())
        return None
