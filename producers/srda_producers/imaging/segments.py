"""Take JPEG and PNG files apart, to drop what is not the picture without touching its pixels."""

import re
import struct
import zlib
from collections.abc import Iterator
from itertools import islice

from srda_schemas import BadRecord

JPEG, PNG = b"\xff\xd8", b"\x89PNG\r\n\x1a\n"
END_OF_JPEG = b"\xff\xd9"

_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # not a stuffed byte, a restart or padding
_FRAMES, _PROGRESSIVE, _SCAN, _COMMENT = (0xC0, 0xC1, 0xC2, 0xC3), 0xC2, 0xDA, 0xFE
_TABLES = (0xC4, 0xDB, 0xDD)
_JFIF, _EXIF, _PROFILE, _ADOBE = 0xE0, 0xE1, 0xE2, 0xEE
_PNG_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
_MAX_SEGMENTS = 100_000  # far more than any encoder writes


def jpeg_segments(data: bytes) -> Iterator[bytes]:
    """Each begins with its marker, and a scan holds its coded pixels. What follows is left out."""
    at, scanning = len(JPEG), False
    for _ in range(_MAX_SEGMENTS):
        if not (found := _MARKER.search(data, at)):
            return
        start, marker = found.start(), found[0][1]
        if marker == END_OF_JPEG[1] or (scanning and marker not in (*_TABLES, _SCAN)):
            return
        at = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
        if marker == _SCAN:
            scanning, after = True, _MARKER.search(data, at)
            at = after.start() if after else len(data)
        yield data[start:at]


def is_metadata(segment: bytes) -> bool:
    """JFIF's and Adobe's short headers are not: they say which colours the channels are."""
    if segment[1] in (_JFIF, _ADOBE):
        return len(segment) > 18 or not segment.startswith((b"JFIF", b"Adobe"), 4)
    return _JFIF < segment[1] <= 0xEF or segment[1] == _COMMENT


def bare_jpeg(data: bytes) -> bytes:
    """With no metadata and no trailer."""
    kept = (each for each in jpeg_segments(data) if not is_metadata(each))
    return b"".join([JPEG, *kept, END_OF_JPEG])


def mended_jpegs(data: bytes) -> Iterator[bytes]:
    """With an end marker, no trailer and ever less metadata, for trying in turn."""
    segments = list(jpeg_segments(data))
    if any(each[1] in _FRAMES and each[4:5] == b"\x0c" for each in segments):
        raise BadRecord("it is a 12-bit JPEG, which srda does not read; save it as TIFF or PNG")
    if _has_every_scan(segments):
        for wanted in ((_EXIF, _PROFILE), (_EXIF,), ()):
            kept = (each for each in segments if each[1] in wanted or not is_metadata(each))
            yield b"".join([JPEG, *kept, END_OF_JPEG])


def _has_every_scan(segments: list[bytes]) -> bool:
    """A file in several scans looks whole, but blurred or grey, if it is cut between two."""
    frame = next((each for each in segments if each[1] in _FRAMES), b"")
    finished: set[int] = set()
    for scan in (each for each in segments if each[1] == _SCAN and len(each) > 4):
        end = 5 + 2 * scan[4]  # of the list of its channels
        last, precision = scan[end + 1 : end + 3].ljust(2, b"\xff")
        if frame[1:2] != bytes([_PROGRESSIVE]) or (last == 63 and precision & 15 == 0):
            finished.update(scan[5:end:2])
    return len(frame) > 9 and len(finished) == frame[9]


def png_chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The name and the whole of each chunk, as far as the file goes."""
    at = len(PNG)
    while at + 12 <= len(data):
        length, name = struct.unpack_from(">I4s", data, at)
        yield name, data[at : (at := at + length + 12)]


def mended_pngs(data: bytes) -> Iterator[bytes]:
    """With an end chunk, and with no text or other metadata but a sound EXIF block."""
    kept = (
        chunk
        for name, chunk in islice(png_chunks(data), _MAX_SEGMENTS)
        if name in _PNG_PIXELS
        or (name == b"eXIf" and zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]))
    )
    yield b"".join([PNG, *kept, b"\0\0\0\0IEND\xaeB`\x82"])
