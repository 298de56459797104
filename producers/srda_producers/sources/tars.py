"""Read a tar archive's members: in place if it is plain, through a spool if it is compressed."""

import bz2
import gzip
import lzma
import posixpath
import tarfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from srda_producers.pictures import check_size
from srda_producers.sources.entry import Refused, Slices
from srda_producers.sources.spool import Spool
from srda_schemas import BadRecord, SrdaError

MAX_HEADER_BYTES = 2**20  # a member's name and attributes
_OPENERS: dict[str, Callable[..., Any]] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open}


class _Metered:
    """A file that gives only `allowed` more bytes. tarfile reads a header of any size whole."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.allowed = file, MAX_HEADER_BYTES
        self.last = b""  # what the latest read gave
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self.allowed:
            raise tarfile.ReadError(f"a header is past the limit of {MAX_HEADER_BYTES >> 20} MiB")
        self.allowed -= size
        self.last = self._file.read(size)
        return self.last


def tar_members(path: Path, kind: str) -> Iterator[tuple[bytes, Callable[[], bytes]]]:
    """`kind` is that of the file, which may be its compression."""
    readers: dict[str, Callable[[], bytes]] = {}
    links: dict[str, str] = {}
    slices = Slices(path.open("rb"))
    opener = _OPENERS.get(kind)
    spool = Spool([path]) if opener else None
    with (opener or open)(path, "rb") as file:
        metered = _Metered(file)
        with _opened(path, metered) as archive:

            def unpack(info: tarfile.TarInfo) -> bytes:
                metered.allowed = info.size
                return cast(IO[bytes], archive.extractfile(info)).read()

            for info in archive:
                name = posixpath.normpath(info.name)
                if spool:  # tarfile keeps every header in memory
                    spool.kept.spend(MAX_HEADER_BYTES - metered.allowed)
                if info.islnk() or info.issym():
                    folder = posixpath.dirname(name) if info.issym() else ""
                    links[name] = posixpath.normpath(posixpath.join(folder, info.linkname))
                elif info.isfile() and spool:
                    readers[name] = spool.add(info.size, partial(unpack, info))
                elif info.isfile():
                    readers[name] = _in_place(slices, info)
                elif spool:  # tarfile unpacks a member of an unknown type to pass over it
                    spool.unpacked.spend(max(info.size, 0))
                metered.allowed = MAX_HEADER_BYTES
        # tarfile takes a missing or damaged header for the end. Reading on also has a compressed
        # file's checksum tested.
        if metered.last != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it stops before its end marker")
        if file.read(MAX_HEADER_BYTES).strip(b"\0"):
            raise tarfile.ReadError("more follows its end marker")
    for name, target in links.items():
        readers[name] = readers.get(target, Refused("it links to no file in the archive"))
    for name, read in readers.items():
        yield name.encode(errors="surrogateescape"), read


def _opened(path: Path, file: _Metered) -> tarfile.TarFile:
    try:
        return tarfile.TarFile(fileobj=cast(IO[bytes], file), encoding="utf-8")
    except tarfile.ReadError as error:
        if file.tell() > tarfile.BLOCKSIZE or {".tar", ".tgz"} & set(path.suffixes):
            raise
        raise SrdaError(f"{path} is compressed, but no tar archive; unpack it first") from error


def _in_place(slices: Slices, info: tarfile.TarInfo) -> Callable[[], bytes]:
    try:
        check_size(info.size)
    except BadRecord as error:
        return Refused(error)
    return slices.reader(info.offset_data, info.size)
