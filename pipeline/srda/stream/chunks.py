"""A source is cut into numbered chunks. Engines promise no order, so the numbers restore it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from srda.ledger.upserts import NO_UPSERTS
from srda.store.manifest import Checkpoint, TopicOffsets
from srda_schemas import DeadLetter, ImageRequest, Origin

CATCHING_UP_RECORDS = 1024

Numbered = TypeVar("Numbered")


@dataclass(frozen=True)
class Position:
    """A place in a source. Files are one partition with no topic."""

    offsets: dict[int, int]  # the next to read
    ends: dict[int, int] = field(compare=False)
    topic_id: str | None = None
    topic: str | None = None
    first_ends: dict[int, int] = field(default_factory=dict, compare=False)  # when the run began

    @property
    def backlog(self) -> int:
        return sum(max(0, end - self.offsets.get(part, 0)) for part, end in self.ends.items())

    @property
    def catching_up(self) -> bool:
        """So far behind that nobody waits for one record, and throughput matters most."""
        return self.backlog > CATCHING_UP_RECORDS


class Stamp(NamedTuple):
    run: str
    base: int  # the snapshot from which the run began
    chunk: int  # counts on from run to run
    records: int
    position: Position  # after the chunk

    def follows(self, checkpoint: Checkpoint) -> bool:
        """False if some other job has written since this run began."""
        return checkpoint.run == self.run or checkpoint.version == self.base


class Item(NamedTuple):
    """A record, or why there is none, and where in a topic it was."""

    record: ImageRequest | DeadLetter
    origin: Origin | None = None
    digest: bytes | None = None  # set when the image was left out because the model has its vector
    upstream: Origin | None = None  # where it was before `srda embed` passed it on
    from_file: bool = False
    outvoted: bool = False  # its source also has it under a label that wins
    wants_json: bool = False  # for its answer


class Chunk(NamedTuple):
    stamp: Stamp
    items: Sequence[Item] = ()
    upserts: pa.Table = NO_UPSERTS  # further records, which needed no backbone
    assignment: Any = None  # in place of both: which records a worker is to fetch for itself


def take_in_order(
    waiting: dict[int, Numbered], last: int, ready: Callable[[Numbered], bool] = lambda _: True
) -> list[Numbered]:
    """Remove and give those that follow the number `last` without a gap.

    >>> take_in_order({3: "c", 5: "e", 2: "b"}, last=1)
    ['b', 'c']
    """
    taken: list[Numbered] = []
    while (number := last + len(taken) + 1) in waiting and ready(waiting[number]):
        taken.append(waiting.pop(number))
    return taken


def advanced(checkpoint: Checkpoint, stamps: Sequence[Stamp]) -> dict[str, Any]:
    """The fields of the checkpoint that follows this one, and holds these chunks too."""
    topics, last, at = dict(checkpoint.topics), stamps[-1], stamps[-1].position
    if at.topic_id and at.topic:
        topics[at.topic_id] = TopicOffsets(name=at.topic, offsets=at.offsets)
    return {
        "version": checkpoint.version + 1,
        "run": last.run,
        "chunk": last.chunk,
        "records": checkpoint.records + sum(stamp.records for stamp in stamps),
        "backlog": at.backlog,
        "topics": topics,
    }
