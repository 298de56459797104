"""The small picture that a model keeps of each image: enough to review it and to embed it again."""

import io
from contextlib import suppress
from typing import Any

from PIL import Image

from srda_producers.imaging import segments
from srda_producers.imaging.resizing import Size, quickly_resized

SIDE = 256  # the shorter one; a smaller picture is not enlarged
MAX_ASPECT = 4  # the longer side is squeezed to this many times SIDE, as a backbone would do
MAX_BYTES = 25_000

_LOSSLESS_PIXELS = 85 * 85  # a PNG of this many always fits, and the backbone magnifies any flaw
_FINE_PIXELS = 180 * 180
_QUALITY, _FINE_QUALITY = 80, 95


def reduced_size(size: Size, side: int = SIDE) -> Size:
    """
    >>> reduced_size((4000, 3000)), reduced_size((32, 32)), reduced_size((10_000, 3))
    ((341, 256), (32, 32), (1024, 3))
    """
    scale = min(1, side / min(size))
    width, height = (min(round(each * scale), MAX_ASPECT * side) for each in size)
    return width, height


def thumbnail(image: Image.Image, jpeg: bytes | None = None) -> bytes:
    """Of an sRGB or grey picture. `jpeg` is a file of just these pixels, used if it is small."""
    size = reduced_size(image.size)
    if jpeg and size == image.size and len(bare := segments.bare_jpeg(jpeg)) <= MAX_BYTES:
        return bare
    image, pixels = quickly_resized(image, size, Image.Resampling.BICUBIC), size[0] * size[1]
    if pixels <= _LOSSLESS_PIXELS:
        return encoded(image, "PNG", icc_profile=None, compress_level=1)
    fine = pixels <= _FINE_PIXELS
    quality, options = _FINE_QUALITY if fine else _QUALITY, {"subsampling": 0 if fine else 2}
    while len(data := encoded(image, "JPEG", quality=quality, comment=b"", **options)) > MAX_BYTES:
        if quality == 1:
            return thumbnail(image.reduce(2))  # pure noise
        quality = _lower_quality(quality, len(data) / MAX_BYTES)
    return data


def is_thumbnail(data: bytes) -> bool:
    """Whether a file is as small and as bare as those that `thumbnail` makes."""
    if len(data) > MAX_BYTES:
        return False
    if data.startswith(segments.PNG):
        bare = {name for name, _ in segments.png_chunks(data)} == {b"IHDR", b"IDAT", b"IEND"}
    else:
        bare = segments.bare_jpeg(data) == data
    with suppress(OSError, ValueError, Image.DecompressionBombError):
        size = Image.open(io.BytesIO(data), formats=("JPEG", "PNG")).size
        return bare and reduced_size(size) == size
    return False


def media_type(picture: bytes) -> str:
    return "image/png" if picture.startswith(segments.PNG) else "image/jpeg"


def encoded(image: Image.Image, kind: str, **options: Any) -> bytes:
    out = io.BytesIO()
    image.save(out, kind, **options)
    return out.getvalue()


def _lower_quality(quality: int, excess: float) -> int:
    """One that nearly always fits: a JPEG's size goes with the root of its quantisation step."""
    step = (200 - 2 * quality if quality >= 50 else 5000 / quality) * (1.02 * excess) ** 2
    return max(1, min(quality - 1, int(100 - step / 2 if step <= 100 else 5000 / step)))
