"""Read a backlog of ready embeddings in a second process, a chunk ahead of the stages.

With no backbone to run, parsing records is half of the work, and all of it needs the GIL.
"""

import gc
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple

from srda.backbone.embedder import Embedder
from srda.backbone.spec import BackboneSpec
from srda.stages.embed import embed_chunk
from srda.store.manifest import Checkpoint
from srda.stream.chunks import Chunk, Item, Position, Stamp
from srda.stream.source import MAX_CHUNK_RECORDS, Read, Source
from srda_schemas import ImageRequest, LabelledImage

WORTH_RECORDS = 4 * MAX_CHUNK_RECORDS  # a process takes a second to start
# Or glibc hands each chunk's memory back, and faulting it in again takes a fifth of the time.
_KEEP_MEMORY = dict.fromkeys(["MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"], str(2**28))


class Recipe(NamedTuple):
    source: Callable[[], Source]
    spec: BackboneSpec
    half_life: float | None


class PrefetchingSource(Source):
    """The helper is only a shortcut. If it fails, `source` reads the chunk and meets any error."""

    def __init__(self, source: Source, recipe: Recipe) -> None:
        self.bounded = source.bounded
        self._source, self._recipe = source, recipe
        self._helper: _Helper | None = None
        self._failed = False

    def start(self, checkpoint: Checkpoint) -> Position:
        return self._source.start(checkpoint)

    def read(self, position: Position, images: int) -> Read:
        read = None
        if self._helper and self._helper.position == position:
            with suppress(EOFError, OSError):
                read = self._helper.read()
            self._failed = read is None
        if read is None or not _suits(read):
            self._dismiss()
        read = read or self._source.read(position, images)
        worth = read.position.backlog > WORTH_RECORDS and _suits(read)
        if worth and not (self._helper or self._failed):
            with suppress(OSError):
                self._helper = _Helper(self._recipe, read.position, images)
        return read

    def assign(self, position: Position, images: int) -> tuple[Any, Position]:
        return self._source.assign(position, images)

    def fetch(self, assignment: Any, position: Position) -> Iterator[list[Item]]:
        return self._source.fetch(assignment, position)

    def close(self) -> None:
        self._dismiss()
        self._source.close()

    def _dismiss(self) -> None:
        if self._helper:
            self._helper.close()
        self._helper = None


def _suits(read: Read) -> bool:
    """A backbone keeps every core busy by itself, and a trickle would only wait longer."""
    records = (item.record for item in read.items if isinstance(item.record, ImageRequest))
    pixels = (record.image or record.picture for record in records)
    return read.position.catching_up and not any(pixels)


class _Helper:
    """Not multiprocessing's own process, which would run the user's script again."""

    def __init__(self, recipe: Recipe, position: Position, images: int) -> None:
        self.position = position
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                env=_KEEP_MEMORY | os.environ,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # out of reach of Ctrl-C; it ends with the connection
            )
        self._connection.send((recipe, position, images))

    def read(self) -> Read:
        read: Read = self._connection.recv()
        if read.position == self.position:  # the broker is away: its parent must wait, and say so
            raise EOFError
        self.position = read.position
        return read

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()


def _help(connection: Connection) -> None:
    recipe, position, images = connection.recv()
    source, embedder = recipe.source(), Embedder(recipe.spec, 1)

    def send_next(position: Position) -> Position:
        ready: list[Item] = []
        rest: list[Item] = []
        held = False
        for item in (read := source.read(position, images)).items:
            record = item.record
            is_ready = isinstance(record, LabelledImage) and (
                record.embedding and not (record.change or record.picture)
            )
            # Once one is held back so are the rest, since a change outranks what precedes it.
            (ready if is_ready and not held else rest).append(item)
            held = held or (isinstance(record, LabelledImage) and record.change is not None)
        done = embed_chunk(Chunk(Stamp("", 0, 0, 0, position), ready), embedder, recipe.half_life)
        connection.send(Read([*rest, *map(Item, done.rejects)], read.position, done.upserts))
        return read.position

    gc.freeze()
    gc.disable()  # between chunks there is little to walk
    while True:
        position = send_next(position)
        gc.collect()


if __name__ == "__main__":
    try:
        _help(Connection(sys.stdin.fileno()))
    finally:
        os._exit(1)  # without waiting for the Kafka client's thread
