"""What every source is made of: entries whose bytes are read only when needed."""

import os
import re
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, TypeVar

from srda_producers.pictures import file_bytes
from srda_schemas import BadRecord, Box, DeadLetter, ImageRequest, LabelledImage, content_id

Kind = TypeVar("Kind", bound=ImageRequest)


def source_of(image: object) -> str:
    """A path as valid Unicode, even if its bytes are not UTF-8. Empty for anything else."""
    if not isinstance(image, str | os.PathLike):
        return ""
    name = os.fsdecode(image)
    try:
        return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeError:  # half of a surrogate pair, which JSON can hold
        return name.encode(errors="backslashreplace").decode()


def shown_url(source: str) -> str:
    """Without its password and its query, which may be secrets. A path stays as it is.

    >>> shown_url("rtsp://admin:p@ss@camera:554/live?key=1")
    'rtsp://camera:554/live'
    """
    scheme, slashes, rest = source.partition("://")
    return scheme + slashes + re.split("[?#]", rest.rpartition("@")[2])[0]


@dataclass(slots=True)
class Entry:
    source: str
    read: Callable[[], bytes]  # raises BadRecord
    label: str | None = None
    id: str | None = None
    metadata: dict[str, str] | None = None
    box: Box | None = None

    def record(self, timestamp: int, correction: bool = False) -> LabelledImage | DeadLetter:
        return self._as(LabelledImage, timestamp=timestamp, label=self.label, correction=correction)

    def request(self) -> ImageRequest | DeadLetter:
        return self._as(ImageRequest)

    def _as(self, kind: type[Kind], **fields: Any) -> Kind | DeadLetter:
        source = source_of(self.source)
        try:
            data = self.read()
            id = self.id or content_id(data, self.box)
            fields |= {"source": source, "metadata": self.metadata or {}, "box": self.box}
            record = kind(id=id, image=data, **fields)
            record.check()
        except BadRecord as error:
            return DeadLetter(reason=str(error), source=source, id=self.id)
        return record


# Files, each with its path below the root of their folder or archive, split at its slashes.
Tree = list[tuple[tuple[str, ...], Entry]]


class _File(str):
    """A path that reads its file. A large folder lists far faster so than with a closure each."""

    __slots__ = ()

    def __call__(self) -> bytes:
        return file_bytes(self)


def file_entry(path: str | os.PathLike[str]) -> Entry:
    return Entry(name := os.fspath(path), _File(name))


class Refused:
    """The reader of an entry that is already known to be bad."""

    def __init__(self, reason: object) -> None:
        self.reason = str(reason)

    def __call__(self) -> bytes:
        raise BadRecord(self.reason)


class Slices:
    """Readers of byte ranges in one file, which stays open as long as any of them lives.

    With no file it is a temporary spool. That lets a source that can only be read from start to
    end be sent in any order, in bounded memory.
    """

    def __init__(self, file: IO[bytes] | None = None) -> None:
        self._file = file or tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, data: bytes) -> Callable[[], bytes]:
        start = self._file.seek(0, os.SEEK_END)
        self._file.write(data)
        return self.reader(start, len(data))

    def reader(self, start: int, size: int) -> Callable[[], bytes]:
        return partial(self._read, start, size)

    def _read(self, start: int, size: int) -> bytes:
        self._file.seek(start)
        return self._file.read(size)
