"""A store in a local or shared folder."""

import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

_ABANDONED_SECONDS = 60


class Folder:
    locks = True
    poll_seconds = 0.1
    lease_seconds = 4.0

    def __init__(self, root: str) -> None:
        self._root = Path(root)

    def list(self, folder: str) -> list[str]:
        try:
            return os.listdir(self._root / folder)  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []

    def read(self, name: str) -> bytes:
        return (self._root / name).read_bytes()

    def read_part(self, name: str, start: int, end: int) -> bytes:
        with (self._root / name).open("rb") as file:
            file.seek(start)
            return file.read(end - start)

    def write(self, files: Mapping[str, bytes]) -> None:
        paths = [self._root / name for name in files]
        with ThreadPoolExecutor(8) as pool:  # most of the time goes in waiting for the disk
            list(pool.map(partial(self._place, os.replace), paths, files.values()))
        for folder in {path.parent for path in paths}:
            _sync(folder)

    def put(self, name: str, data: bytes, *, replace: bool = False) -> None:
        self._place(os.replace if replace else os.link, path := self._root / name, data)
        _sync(path.parent)

    def delete(self, name: str) -> None:
        (self._root / name).unlink(missing_ok=True)

    def stamp(self, name: str) -> object:
        try:
            status = (self._root / name).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return status.st_ino, status.st_mtime_ns

    def reserve(self, size: int) -> None:
        path = self._root / "reserve"
        if not size:
            path.unlink(missing_ok=True)
            return
        self._root.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            while (lacking := size - file.tell()) > 0:
                file.write(os.urandom(min(lacking, 2**20)))  # a file system may compress zeros

    @contextmanager
    def exclusive(self) -> Iterator[bool]:
        """The system frees the lock when its process dies."""
        self._root.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._root / "writer.lock", thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            yield False
            return
        try:
            for draft in self._root.glob("drafts/*.draft"):  # left by a killed writer
                with suppress(FileNotFoundError):
                    if draft.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                        draft.unlink()
            yield True
        finally:
            lock.release()

    def _place(self, move: Callable[[Path, Path], None], path: Path, data: bytes) -> None:
        draft = self._root / f"drafts/{uuid.uuid4().hex}.draft"
        for folder in (draft.parent, path.parent):
            folder.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            move(draft, path)
        finally:
            draft.unlink(missing_ok=True)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
