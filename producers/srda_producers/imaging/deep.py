"""Pixels of more than 8 bits: sensor counts, temperatures, depths. Which are black and white?

A file seldom says how many of its bits the sensor filled, so the answer comes from its values.
"""

import io
import math
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from srda_producers.imaging.limits import STRIP_PIXELS

SOFTWARE = "srda"  # marks the TIFFs that `reduced` writes

_USUAL_WHITES = (1, 255, 1023, 4095, 16383, 65535)
_OUTLIERS = 0.1  # per cent at each end, such as hot pixels, that do not decide the range
_OVERSHOOT = 1.05  # resampling and calibration take a few values just past a range
# A range is used if the values fill this share of it. Otherwise the picture would look flat.
_FILLS_USUAL, _FILLS_DECLARED = 1 / 4, 1 / 16

Values = np.ndarray[Any, Any]


class Deep(NamedTuple):
    values: Values  # (height, width, bands): grey or RGB, and then perhaps alpha
    declared: tuple[float, float] | None = None  # the range that the file asks to be shown
    inverted: bool = False  # the lowest value is white
    missing: float | None = None  # the value that stands for no measurement
    profile: bytes | None = None
    settled: bool = False  # `declared` was chosen here already, for the picture before shrinking

    @property
    def colours(self) -> int:
        return 1 if self.values.shape[2] < 3 else 3

    def window(self) -> tuple[float, float]:
        """The values to show as black and as white."""
        if self.settled and self.declared:
            return self.declared
        height, width, _ = self.values.shape
        step = math.ceil(math.sqrt(height * width / STRIP_PIXELS))
        sample = self._measured(self.values[::step, ::step, : self.colours])
        sample = sample[np.isfinite(sample)]
        if not sample.size:
            return 0, 1
        low, high = np.percentile(sample, [_OUTLIERS, 100 - _OUTLIERS]).tolist()
        if low == high:  # a few spots on an even ground
            low, high = float(sample.min()), float(sample.max())
        if self.declared:
            black, white = self.declared
            if min(high, white) - max(low, black) > _FILLS_DECLARED * (white - black) > 0:
                return black, white
        white = next((top for top in _USUAL_WHITES if high <= top * _OVERSHOOT), high)
        if low == high or (low >= white * (1 - _OVERSHOOT) and high - low >= _FILLS_USUAL * white):
            return 0, white
        return low, high

    def shown(self) -> Image.Image:
        """In 8 bits."""
        (black, white), colours = self.window(), self.colours
        out, rows = np.empty(self.values.shape, np.uint8), STRIP_PIXELS // self.values.shape[1] + 1
        opaque = 1 if self.values.dtype.kind == "f" else np.iinfo(self.values.dtype).max
        for top in range(0, len(out), rows):
            strip = self._measured(self.values[top : top + rows])
            shades = (strip[..., :colours] - black) / (white - black)
            strip[..., :colours] = 1 - shades if self.inverted else shades
            strip[..., colours:] /= opaque
            out[top : top + rows] = (np.nan_to_num(strip).clip(0, 1) * 255).round()
        return Image.fromarray(out[..., 0] if out.shape[-1] == 1 else out)

    def reduced(self, size: tuple[int, int], window: tuple[float, float]) -> bytes:
        """A smaller TIFF with the same kind of values, which asks to be shown in `window`."""
        import tifffile

        bands = []
        for band in np.moveaxis(self.values, 2, 0):
            known = self._measured(band, np.float32)
            known[~np.isfinite(known)] = window[self.inverted]
            bands.append(np.asarray(Image.fromarray(known).resize(size, Image.Resampling.BOX)))
        values = np.dstack(bands) if len(bands) > 1 else bands[0]
        floats = self.values.dtype.kind == "f"
        tifffile.imwrite(
            out := io.BytesIO(),
            values if floats else values.round().astype(self.values.dtype.name),
            photometric="rgb" if self.colours == 3 else int(not self.inverted),
            planarconfig="contig" if len(bands) > 1 else None,
            extrasamples=["unassalpha"] * (len(bands) - self.colours),
            description=f"ImageJ=1.11a\nmin={window[0]}\nmax={window[1]}\n",
            software=SOFTWARE,
            iccprofile=self.profile,
            metadata=None,
        )
        return out.getvalue()

    def _measured(self, values: Values, dtype: type = np.float64) -> Values:
        """A copy in floats, with NaN where there is no measurement."""
        floats: Values = values.astype(dtype)
        if self.missing is not None:
            floats[values == self.missing] = np.nan
        return floats
