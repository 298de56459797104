"""A source of records that can be read from any position."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from srda.ledger.upserts import NO_UPSERTS
from srda.store.manifest import Checkpoint
from srda.stream.chunks import Item, Position
from srda_schemas import ImageRequest

MAX_CHUNK_RECORDS = 16384
MAX_CHUNK_BYTES = 40 * 2**20
FETCH_IMAGES = 128  # that a worker holds at a time


class Read(NamedTuple):
    items: list[Item]
    position: Position  # after them
    upserts: pa.Table = NO_UPSERTS  # as in Chunk


class Source(ABC):
    bounded: bool  # whether it ends when the backlog is empty

    @abstractmethod
    def start(self, checkpoint: Checkpoint) -> Position:
        """Where the checkpoint leaves off."""

    @abstractmethod
    def read(self, position: Position, images: int) -> Read:
        """The next chunk, of at most `images` images. Returns within about a second, even empty."""

    @abstractmethod
    def assign(self, position: Position, images: int) -> tuple[Any, Position]:
        """As `read`, but it only says which records a worker is to fetch, in a few bytes."""

    @abstractmethod
    def fetch(self, assignment: Any, position: Position) -> Iterator[list[Item]]:
        """Those records, a bounded amount at a time. `position` is the one after them."""

    def close(self) -> None:  # noqa: B027
        pass


class Basket:
    """Gathers a chunk: short enough to publish soon, and small enough to hold."""

    def __init__(self, images: int) -> None:
        self.items: list[Item] = []
        self._images = images
        self._bytes = MAX_CHUNK_BYTES

    def add(self, item: Item) -> None:
        self.items.append(item)
        if isinstance(record := item.record, ImageRequest):
            self._images -= record.image is not None
            self._bytes -= len(record.content or b"") + len(record.picture or b"")
            # An image is gone after the backbone, while every later stage copies its metadata.
            self._bytes -= 8 * record.notes_length

    @property
    def room(self) -> int:
        """For how many more images."""
        return self._images

    @property
    def full(self) -> bool:
        return self._images <= 0 or self._bytes <= 0 or len(self.items) >= MAX_CHUNK_RECORDS
