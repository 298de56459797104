"""Read the TIFFs of cameras, microscopes and GIS tools, which Pillow cannot or reads in 8 bits."""

import io
import logging
import math
import re
from contextlib import suppress

import numpy as np

from srda_producers.imaging.deep import SOFTWARE, Deep
from srda_producers.imaging.limits import check_shape
from srda_schemas import BadRecord

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_ALPHAS = (1, 2)  # among the kinds of extra sample
_IMAGEJ_RANGE = re.compile(r"ImageJ=.*\nmin=(\S+)\nmax=(\S+)", re.DOTALL)

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # it remarks on every odd tag


class Tiff:
    """A TIFF's first page. Opening it checks the limits and decodes no pixels."""

    def __init__(self, data: bytes) -> None:
        import tifffile

        self._page = page = tifffile.TiffFile(io.BytesIO(data)).pages.first
        self.size = page.imagewidth, page.imagelength
        self._alpha = bool(page.extrasamples) and page.extrasamples[-1] in _ALPHAS
        bands = page.samplesperpixel - self._alpha
        if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
            raise _unread(f"in the colour space {getattr(page.photometric, 'name', 'unknown')}")
        if page.dtype is None or page.dtype.kind not in "buif":
            raise _unread("of complex numbers, or of samples of several types")
        if page.imagedepth > 1:
            raise _unread("that holds a volume")
        if bands not in (1, 3) and page.photometric != _RGB:
            raise _unread(f"with {bands} bands, and does not say which of them to show")
        self.pixel_bytes = page.samplesperpixel * page.dtype.itemsize
        check_shape(*self.size, self.pixel_bytes)
        check_shape(page.tilewidth, page.tilelength * page.tiledepth, self.pixel_bytes)
        if not min(self.size):
            raise BadRecord("it is a TIFF with no pixels")

    @property
    def orientation(self) -> object:
        return self._page.tags.valueof("Orientation")

    def read(self) -> Deep:
        page = self._page
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (planes, h, w, samples)
        values = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, 2)
        if values.shape[2] > 3 + self._alpha:  # RGB with further bands, such as infrared
            values = values[..., [0, 1, 2] + [-1] * self._alpha]
        return Deep(
            values.view(np.uint8) if values.dtype == bool else values,
            self._declared(),
            page.photometric == _WHITE_IS_ZERO,
            page.nodata if "GDAL_NODATA" in page.tags else None,
            page.iccprofile,
            page.software == SOFTWARE,
        )

    def _declared(self) -> tuple[float, float] | None:
        """Many programs write the whole range of 16 bits whatever they hold, so that is ignored."""
        page, bits = self._page, self._page.bitspersample
        low, high = (page.tags.valueof(f"{end}SampleValue") for end in ("Min", "Max"))
        if match := _IMAGEJ_RANGE.match(page.description):
            low, high = match.groups()
        elif high is None and page.sampleformat == 1 and bits < 16:
            high = 2**bits - 1
        with suppress(TypeError, ValueError):
            black, white = (float(np.ravel(each)[0]) for each in (low or 0, high))
            meant = (black, white) != (0, 65535) or page.software == SOFTWARE
            if meant and 0 < white - black < math.inf:
                return black, white
        return (0, 65535) if page.iccprofile and bits == 16 else None  # a photograph


def _unread(kind: str) -> BadRecord:
    return BadRecord(f"it is a TIFF {kind}; save it as grey or RGB, with one or three bands")
