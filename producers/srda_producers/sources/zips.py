"""Read a zip archive's members, never unpacking more than a member says that it holds."""

import bz2
import copy
import lzma
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from srda_producers.pictures import MAX_BYTES, check_size
from srda_producers.sources.kinds import head_of
from srda_schemas import BadRecord, SrdaError

DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_MEMBER = b"PK\3\4"
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800  # flags
_UNICODE_PATH = 0x7075  # an extra field
_DEFLATE64 = 9  # a method, which Windows chooses for large archives
_LZMA_HEADER = struct.Struct("<4xBI")  # after a version and a length: settings, dictionary size


def zip_members(path: Path) -> Iterator[tuple[str | bytes, Callable[[], bytes]]]:
    """A name is bytes if the archive does not say how it is encoded."""
    archive = zipfile.ZipFile(path)
    members = archive.infolist()
    # In a file that is cut short, zipfile may find the list of an archive inside it.
    start = min((info.header_offset for info in members), default=0)
    if start and head_of(path)[:4] == _MEMBER:
        raise zipfile.BadZipFile("its list of files is missing")
    if {info.flag_bits & _ENCRYPTED for info in members if info.file_size} == {_ENCRYPTED}:
        raise SrdaError(f"{path} is encrypted; unpack it with its password and give the folder")
    if any(info.volume for info in members):
        raise SrdaError(f"{path} is one part of a split archive; unpack it and give the folder")
    for info in members:
        yield _name(info), partial(_read, archive, info)


def _name(info: zipfile.ZipInfo) -> str | bytes:
    if info.flag_bits & _UTF8_NAME or (info.filename.isascii() and not info.extra):
        return info.filename
    stored, extra = info.orig_filename.encode("cp437"), info.extra
    # Many programs add the name in UTF-8, after a checksum of the one that it stands for.
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        if kind == _UNICODE_PATH and extra[5:9] == struct.pack("<I", zlib.crc32(stored)):
            return extra[9 : 4 + size].decode(errors="surrogateescape")
        extra = extra[4 + size :]
    return stored


def _read(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> bytes:
    check_size(info.file_size)
    try:
        if info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            with archive.open(info) as file:
                return file.read(info.file_size + 1)
        # For other methods zipfile unpacks all that there is, and only then cuts it to size.
        if info.compress_type == zipfile.ZIP_BZIP2:
            data = bz2.BZ2Decompressor().decompress(_packed(archive, info), info.file_size)
        elif info.compress_type == zipfile.ZIP_LZMA:
            data = _from_lzma(_packed(archive, info), info.file_size)
        elif info.compress_type == _DEFLATE64:
            data = _from_deflate64(_packed(archive, info), info.file_size)
        else:
            method = zipfile.compressor_names.get(info.compress_type, info.compress_type)  # type: ignore[attr-defined]
            raise zipfile.BadZipFile(f"its method, {method}, is not read; unzip the archive first")
        if zlib.crc32(data) != info.CRC:
            raise zipfile.BadZipFile("it does not match its stated size and checksum")
        return data
    except (*DAMAGE, struct.error, ValueError, RuntimeError) as error:  # the last: encrypted
        raise BadRecord(f"it cannot be unpacked: {error}") from error


def _packed(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> bytes:
    """A member's bytes as they lie in the archive."""
    stored = copy.copy(info)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, info.compress_size
    del stored.CRC  # it is that of the unpacked bytes
    with archive.open(stored) as file:
        return file.read(2 * info.file_size + 4096)  # no method doubles a file


def _from_lzma(packed: bytes, size: int) -> bytes:
    """The lzma module reads the stream once it has the header of a .lzma file of unknown length."""
    settings, dictionary = _LZMA_HEADER.unpack_from(packed)
    header = struct.pack("<BIq", settings, min(dictionary, MAX_BYTES), -1)
    stream = header + packed[_LZMA_HEADER.size :]
    return lzma.LZMADecompressor(lzma.FORMAT_ALONE).decompress(stream, size)


def _from_deflate64(packed: bytes, size: int) -> bytes:
    """The inflater has no limit of its own, so it is fed a little at a time."""
    import inflate64  # slow to import

    inflater, data = inflate64.Inflater(), bytearray()
    for start in range(0, len(packed), 1024):
        data += inflater.inflate(packed[start : start + 1024])
        if len(data) > size or inflater.eof:
            break
    return bytes(data)
