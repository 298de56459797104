"""From whatever holds an image to a file's bytes, and from those to the picture a viewer shows."""

import io
import math
import os
from pathlib import Path
from typing import IO, Any, Protocol

from PIL import Image

from srda_producers.imaging.arrays import array_file
from srda_producers.imaging.decoding import decoded, read_header, upright
from srda_producers.imaging.deep import Deep
from srda_producers.imaging.limits import MAX_BYTES, check_size, rejecting
from srda_producers.imaging.rendering import Renderer, clipped, reduced
from srda_producers.imaging.thumbnails import encoded, media_type, reduced_size
from srda_schemas import BadRecord, Box

__all__ = [
    "MAX_BYTES",
    "ImageLike",
    "check_size",
    "file_bytes",
    "media_type",
    "picture",
    "read_header",
    "shrink",
]

_SHRUNK_SIDES = (768, 512, 384, 256, 128)  # the shorter one, tried in turn
_TIFF_HEADER_BYTES = 1000


class ArrayLike(Protocol):
    """A NumPy array, or a tensor of torch, JAX or TensorFlow."""

    def __array__(self) -> Any: ...


ImageLike = (
    bytes | bytearray | memoryview | str | os.PathLike[str] | Image.Image | IO[bytes] | ArrayLike
)


def file_bytes(image: ImageLike) -> bytes:
    """The bytes of an image file, from those bytes, a path, an open file, a PIL image or an array.

    An array is in RGB order, with its channels first or last. An open file is read from its start.
    """
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, Image.Image):
        with rejecting():
            # TIFF holds the modes that PNG cannot.
            kind = "TIFF" if image.mode in ("CMYK", "YCbCr", "LAB", "I", "F") else "PNG"
            turned = upright(image)
            # A plain copy, so that a TIFF's own tags and compression are not written again.
            return encoded(image.copy() if turned is image else turned, kind)
    if hasattr(image, "__array__") and not isinstance(image, str):  # NumPy's strings have one too
        return array_file(image)
    try:
        if isinstance(image, str | os.PathLike):
            return _read_path(Path(image))
        if hasattr(image, "read"):
            return _read_open_file(image)
    except OSError as error:
        raise BadRecord(f"it cannot be read: {error.strerror or error}") from error
    raise BadRecord(
        "an image is a path, a file's bytes, an open file, a PIL image, an array or a tensor, "
        f"not {type(image).__name__}"
    )


def picture(
    data: bytes,
    size: tuple[int, int],
    resample: Image.Resampling = Image.Resampling.BILINEAR,
    *,
    box: Box | None = None,
    rendering: int = 1,
) -> Image.Image:
    """The first frame or a box of it, upright, in 8-bit sRGB on white, and resized to `size`.

    `resample` reduces it. A call waits while other threads decode too many pixels.
    """
    return Image.fromarray(Renderer(size, resample, rendering).view(data, box).pixels)


def shrink(data: bytes, limit: int, box: Box | None = None) -> bytes:
    """The file itself if it fits in `limit` bytes. Else a smaller one of its picture, or of `box`.

    Deep pixels stay deep, because only the model knows how it shows them.
    """
    read_header(data)
    if len(data) <= limit:
        return data
    with decoded(data, None if box else _SHRUNK_SIDES[0], deep=True) as frame:
        if isinstance(image := frame.pixels, Deep):
            return _shrunk_deep(image, limit, box)
        if box:
            image = image.crop(clipped(box, image.size))
        for side in _SHRUNK_SIDES:
            small = reduced(image, frame.profile, side)
            if len(jpeg := encoded(small, "JPEG", quality=95, subsampling=0, comment=b"")) <= limit:
                return jpeg
    raise BadRecord(f"it cannot be shrunk to {limit:,} bytes")


def _shrunk_deep(deep: Deep, limit: int, box: Box | None) -> bytes:
    window, values = deep.window(), deep.values  # the whole picture's, as a box is shown
    if box:
        left, top, right, bottom = clipped(box, (values.shape[1], values.shape[0]))
        values = values[top:bottom, left:right]
    width, height = reduced_size((values.shape[1], values.shape[0]), _SHRUNK_SIDES[0])
    room = limit - _TIFF_HEADER_BYTES - len(deep.profile or b"")
    if room <= 0:
        raise BadRecord(f"it cannot be shrunk to {limit:,} bytes")
    value_bytes = 4 if values.dtype.kind == "f" else values.itemsize
    scale = min(1, math.sqrt(room / (width * height * values.shape[2] * value_bytes)))
    size = max(1, int(width * scale)), max(1, int(height * scale))
    return deep._replace(values=values).reduced(size, window)


def _read_path(path: Path) -> bytes:
    check_size(path.stat().st_size)
    if not path.is_file():
        raise BadRecord("it is not a regular file")
    return path.read_bytes()


def _read_open_file(file: Any) -> bytes:
    if isinstance(file, io.TextIOBase):
        raise BadRecord("it is open as text; open it with 'rb'")
    if getattr(file, "seekable", bool)():
        file.seek(0)  # a buffer that was just written, or read before, stands at its end
    data = bytearray()
    while len(data) <= MAX_BYTES and (block := file.read(2**20)):  # a pipe gives it in parts
        data += block
    check_size(len(data))
    return bytes(data)
