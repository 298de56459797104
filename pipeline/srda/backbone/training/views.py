"""Pictures stay compressed in memory, and are decoded anew for each step of training."""

import io
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from srda.stats.rows import Array

LEAST_AREA = 0.3  # of the picture, in a random crop
STRETCH = 4 / 3  # the most by which a crop's shape differs from the picture's


class Views:
    """Square views of image files that srda has itself written, such as kept pictures."""

    def __init__(self, pictures: Sequence[bytes], size: int) -> None:
        self._pictures, self.size = pictures, size

    def whole(self, numbers: Array) -> Array:
        """Bytes (n, size, size, 3)."""
        return np.stack([self._view(number, 0, 0, 1, 1) for number in numbers])

    def random(self, numbers: Array, random: np.random.Generator) -> Array:
        """The same, each a random crop, and half of them mirrored."""
        views = []
        for number in numbers:
            area, shape = random.uniform(LEAST_AREA, 1), STRETCH ** random.uniform(-1, 1)
            width, height = min(1, math.sqrt(area * shape)), min(1, math.sqrt(area / shape))
            left, top = random.uniform(0, 1 - width), random.uniform(0, 1 - height)
            view = self._view(number, left, top, width, height)
            views.append(view[:, ::-1] if random.random() < 0.5 else view)
        return np.stack(views)

    def _view(self, number: int, left: float, top: float, width: float, height: float) -> Array:
        """The crop is given in shares of the picture's sides."""
        image = Image.open(io.BytesIO(self._pictures[number])).convert("RGB")
        box = np.minimum([left, top, left + width, top + height], 1) * (image.size * 2)
        return np.asarray(image.resize((self.size,) * 2, Image.Resampling.BILINEAR, tuple(box)))
