"""What the learning stages send one another. Everything names its chunk."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from srda.ledger.outcomes import Outcome
from srda.ledger.upserts import NO_UPSERTS
from srda.stats.rows import Array, Rows
from srda.stats.welford import Residuals
from srda.store.manifest import ClassLine, Pack
from srda.store.packs import write_packs
from srda.store.store import Store
from srda.store.tables import Signed
from srda.stream.chunks import Item, Stamp
from srda_schemas import Change, DeadLetter


class EmbeddedChunk(NamedTuple):
    stamp: Stamp
    upserts: pa.Table = NO_UPSERTS
    edits: Sequence[Item] = ()  # of whole classes
    rejects: Sequence[DeadLetter] = ()
    refusals: Sequence[tuple[Change, Outcome]] = ()  # for the rejects that are owed a receipt
    pictures: Mapping[bytes, bytes] = {}  # by digest. They are packed before the chunk is sent on
    packs: Sequence[Pack] = ()
    rebuilt: Sequence[str] = ()  # classes to build again from their ledger rows

    @classmethod
    def join(cls, parts: Sequence["EmbeddedChunk"]) -> "EmbeddedChunk":
        """The parts of one chunk."""
        return cls(
            parts[0].stamp,
            pa.concat_tables(each.upserts for each in parts),
            [edit for each in parts for edit in each.edits],
            [reject for each in parts for reject in each.rejects],
            [refusal for each in parts for refusal in each.refusals],
            {digest: data for each in parts for digest, data in each.pictures.items()},
            [pack for each in parts for pack in each.packs],
        )

    def packed(self, store: Store) -> "EmbeddedChunk":
        """With its pictures written to the store."""
        packs = write_packs(store, self.pictures.items(), chunk=self.stamp.chunk)
        return self._replace(pictures={}, packs=[*self.packs, *packs])


class Entry(NamedTuple):
    """All that a chunk adds to the ledger. The commit stage waits for a Delta for each class."""

    stamp: Stamp
    start: int
    table: pa.Table
    conflicts: int
    outcomes: Mapping[Any, int]  # by status
    edits: dict[str, Any]  # the manifest's fields about them
    classes: Mapping[str, ClassLine] = {}
    repool: bool = False  # subtraction would leave too much rounding in the pooled scatter
    erased: Sequence[int] = ()  # ledger rows to blank
    packs: Sequence[Pack] = ()  # as the chunk's worker wrote them
    digests: Array = np.empty(0, np.uint64)  # short ones, of the images whose pictures to keep

    @property
    def chunk(self) -> int:
        return self.stamp.chunk


class Piece(NamedTuple):
    """One class's rows in one chunk."""

    label: str
    chunk: int
    after: int  # the last chunk that changed the class; 0 if none did
    rows: Signed
    flush: bool  # add the class's tail to its scatter, and write its file
    whole: Rows | None  # all that the class now holds, if it is to be built again


class Filed(NamedTuple):
    """A snapshot that holds this chunk has the class in this file."""

    label: str
    chunk: int
    file: str


class Delta(NamedTuple):
    """What a Piece did to the class's scatter."""

    label: str
    chunk: int
    added: Residuals
    removed: Residuals
    file: bytes | None  # the class's new file, after a flush
