"""From an image file to a backbone's input. A model pins its rendering, so neither may change.

Rendering 1 resizes with Pillow, and shows deep pixels on the whole range of their type.
Rendering 2 shows deep pixels with their contrast (see deep.py), and resizes faster. It goes by way
of the kept picture's size, so that keeping the picture costs only its encoding.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
from PIL import Image

from srda_producers.imaging import thumbnails
from srda_producers.imaging.decoding import Frame, decoded
from srda_producers.imaging.deep import Deep, Values
from srda_producers.imaging.resizing import Size, in_srgb, quickly_resized, resized
from srda_schemas import BadRecord, Box

_BICUBIC = Image.Resampling.BICUBIC


class View(NamedTuple):
    pixels: Values  # bytes (height, width, 3) in sRGB, on a white background
    thumbnail: bytes  # empty unless it was asked for


class Renderer(NamedTuple):
    size: Size
    resample: Image.Resampling  # for reducing; a bilinear enlargement would leave creases
    version: int

    def view(self, data: bytes, box: Box | None = None, *, keep: bool = False) -> View:
        """The upright first frame, or a box of it. With `keep`, also its thumbnail."""
        with self._shown(data, whole=box is not None) as (image, frame):
            return self._view(image, frame, box, keep)

    def views(
        self, data: bytes, boxes: Sequence[Box | None], *, keep: bool
    ) -> list[View | BadRecord]:
        """Several boxes from one decode, or for each the reason why it has no view."""
        views: list[View | BadRecord] = []
        try:
            with self._shown(data, whole=any(boxes)) as (image, frame):
                for box in boxes:
                    try:
                        views.append(self._view(image, frame, box, keep))
                    except BadRecord as error:
                        views.append(BadRecord(str(error)))
        except BadRecord as error:
            # Made anew, since a traceback would keep the decoder's pixels alive.
            return [BadRecord(str(error))] * len(boxes)
        return views

    @property
    def _side(self) -> int:
        return min(self.size) if self.version == 1 else max(*self.size, thumbnails.SIDE)

    @contextmanager
    def _shown(self, data: bytes, *, whole: bool) -> Iterator[tuple[Image.Image, Frame]]:
        with decoded(data, None if whole else self._side, deep=self.version > 1) as frame:
            yield frame.pixels.shown() if isinstance(frame.pixels, Deep) else frame.pixels, frame

    def _view(self, image: Image.Image, frame: Frame, box: Box | None, keep: bool) -> View:
        if box:
            image = image.crop(clipped(box, image.size))
        enlarging = image.width * image.height < self.size[0] * self.size[1]
        resample = _BICUBIC if enlarging else self.resample
        if self.version == 1:
            final = in_srgb(resized(image, self.size, resample), frame.profile)
            small = reduced(image, frame.profile, thumbnails.SIDE) if keep else image
        else:
            small = reduced(image, frame.profile, self._side)
            final = quickly_resized(small, self.size, resample)
        jpeg = frame.jpeg if not box and small.size == image.size else None
        pixels = np.asarray(final if final.mode == "RGB" else final.convert("RGB"))
        return View(pixels, thumbnails.thumbnail(small, jpeg) if keep else b"")


def reduced(image: Image.Image, profile: bytes | None, side: int) -> Image.Image:
    """Opaque, sRGB or grey, and with at most `side` pixels on its shorter side."""
    size = thumbnails.reduced_size(image.size, side)
    return in_srgb(quickly_resized(image, size, _BICUBIC), profile, quickly=True)


def clipped(box: Box, size: Size) -> Box:
    """Detectors overshoot an edge, but a box mostly outside was meant for another picture."""
    left, top, right, bottom = box
    inside = Box(max(left, 0), max(top, 0), min(right, size[0]), min(bottom, size[1]))
    area = max(inside.right - inside.left, 0) * max(inside.bottom - inside.top, 0)
    if not area or 2 * area < (right - left) * (bottom - top):
        raise BadRecord(
            f"its box {box} lies {'mostly ' * bool(area)}outside the picture, which is "
            f"{size[0]} pixels wide and {size[1]} high when upright"
        )
    return inside


def passed_along(picture: bytes) -> bytes | None:
    """A picture that came beside an embedding, made fit to keep. None if it is no picture."""
    if thumbnails.is_thumbnail(picture):
        return picture
    with suppress(BadRecord):
        return Renderer((1, 1), _BICUBIC, 2).view(picture, keep=True).thumbnail
    return None
