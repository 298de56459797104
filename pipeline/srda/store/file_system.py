"""The few file operations that a store needs."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Protocol


class FileSystem(Protocol):
    """Every failure is an OSError. Writes are durable on return."""

    locks: bool  # whether `exclusive` keeps other writers out
    poll_seconds: float  # between a reader's looks for a new snapshot
    lease_seconds: float  # with no heartbeat, after which a job counts as dead

    def list(self, folder: str) -> list[str]: ...

    def read(self, name: str) -> bytes: ...

    def read_part(self, name: str, start: int, end: int) -> bytes:
        """Fewer bytes, or none, if the file ends sooner."""

    def write(self, files: Mapping[str, bytes]) -> None:
        """Each appears whole or not at all."""

    def put(self, name: str, data: bytes, *, replace: bool = False) -> None:
        """Appears whole or not at all. Raises FileExistsError, unless it may replace."""

    def delete(self, name: str) -> None: ...

    def stamp(self, name: str) -> object:
        """Changes whenever the file does; None if there is none. Far cheaper than a listing."""

    def reserve(self, size: int) -> None:
        """Hold this much of the disk back, or with 0 free it, where a disk can fill up."""

    def exclusive(self) -> AbstractContextManager[bool]:
        """Get ready to be the only writer. False if another process is."""
