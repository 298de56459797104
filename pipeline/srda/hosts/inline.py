"""The stages in this process with no engine, for changes too small to be worth starting one."""

import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from srda.ledger.outcomes import Outcome
from srda.stages.accumulate import Accumulate
from srda.stages.commit import Commit
from srda.stages.deduplicate import Deduplicate
from srda.stages.ledger import Ledger
from srda.stages.messages import EmbeddedChunk
from srda.stages.partitioner import work_waits
from srda.stages.protocols import BAGS, ONE_KEY, VALUES, Metrics, Stage, state_maker
from srda.store.jobs import LEARN, Jobs
from srda.store.manifest import Manifest, new_id
from srda.store.retention import end_run
from srda.store.store import Store
from srda.stream.chunks import Position, Stamp


class Value:
    def __init__(self) -> None:
        self._value: Any = None

    def read(self) -> Any:
        return self._value

    def write(self, value: Any) -> None:
        self._value = value

    def clear(self) -> None:
        self._value = None


class Bag(list[Any]):
    def add(self, value: Any) -> None:
        self.append(value)

    def read(self) -> list[Any]:
        return self.copy()


def new_state(stage: Stage) -> Any:
    return state_maker(stage)([Value() for _ in range(VALUES)], [Bag() for _ in range(BAGS)])


class Inline:
    def __init__(self, stages: Sequence[Stage]) -> None:
        self._stages = stages
        self.states = [defaultdict[str, Any](partial(new_state, stage)) for stage in stages]

    def send(self, message: Any) -> None:
        """To the first stage, and all that follows from it to the others."""
        flying = deque([(0, ONE_KEY, message)])
        while flying:
            at, key, message = flying.pop()
            outputs = self._stages[at].process(message, self.states[at][key])
            flying += ((at + 1, *each) for each in outputs)


class Writer:
    """Holds the model only while it writes. Its state is reused until someone else has written."""

    def __init__(self, store: Store) -> None:
        self._store, self._run, self._lock = store, new_id(), threading.Lock()
        self._manifest: Manifest | None = None

    @contextmanager
    def turn(self) -> Iterator[Ledger]:
        """Raises Busy if another writer is at work."""
        store = self._store
        with self._lock, Jobs(store).alone(LEARN, brief=True):
            store.require_newest()
            if (manifest := store.manifest()) != self._manifest:
                first = Deduplicate(store.location, Metrics())
                self._commit = Commit(store.location, Metrics())
                self._host = Inline([first, Accumulate(store.location, Metrics()), self._commit])
                self._ledger = first.ledger(self._host.states[0][ONE_KEY])
                self._manifest = manifest
            yield self._ledger
            end_run(store)

    def next_stamp(self, records: int = 0, more: int = 0) -> Stamp:
        """Within a turn. `more` is how many records are still to come after the chunk."""
        old = self._manifest
        assert old
        return Stamp(self._run, old.version, old.chunk + 1, records, Position({}, {0: more}))

    def write(self, chunk: EmbeddedChunk) -> dict[int, Outcome]:
        """Publish a chunk that has the next stamp. Gives its outcomes, as the ledger does."""
        manifest, outcomes = self._write(chunk), self._ledger.outcomes
        while work_waits(manifest):
            manifest = self._write(EmbeddedChunk(self.next_stamp()))
        return outcomes

    def _write(self, chunk: EmbeddedChunk) -> Manifest:
        self._manifest = None  # if this fails, the stages may be ahead of the store
        self._host.send(chunk.packed(self._store))
        self._manifest = self._commit.manifest
        return self._manifest
