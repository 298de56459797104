"""Real pictures on which to check a network: crops of scikit-learn's two sample photographs."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from srda.stats.rows import Array

MIN_COSINE = 0.999
MIN_INT8_COSINE = 0.998
MAX_CHANGED_ANSWERS = 0.03  # docs/backbones.md says what this costs in accuracy


def probe_pixels(size: int) -> Array:
    """Bytes (8, size, size, 3). The ranges of int8 networks are measured on exactly these."""
    return _crops(size, [None, (0, 0, 320, 320), (220, 100, 540, 420), (300, 200, 348, 248)])


def look_alikes(size: int) -> Array:
    """Bytes (32, size, size, 3): overlapping crops, as hard to tell apart as similar classes."""
    corners = [(x, y) for x in range(0, 400, 125) for y in range(0, 187, 60)]
    return _crops(size, [(x, y, x + 240, y + 240) for x, y in corners])


def worst_cosine(a: Array, b: Array) -> float:
    """NaN if either holds one, which fails any comparison."""
    norms = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
    return float(((a * b).sum(axis=1) / norms).min())


def changed_answers(found: Array, wanted: Array) -> float:
    """The share of two-class answers that change when embeddings (n, d) are `found`, not `wanted`.

    Each picture is asked about each pair of pictures, as if they were classes: which is nearer?
    """
    if not np.isfinite(found).all():
        return 1.0

    def answers(queries: Array) -> Array:
        distances = np.linalg.norm(queries[:, None] - wanted, axis=2)
        return distances[:, :, None] < distances[:, None, :]

    return float((answers(found) != answers(wanted)).mean())


def _crops(size: int, boxes: Sequence[tuple[int, int, int, int] | None]) -> Array:
    from sklearn.datasets import load_sample_images

    photos = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    crops = (photo.resize((size, size), box=box) for box in boxes for photo in photos)
    return np.stack([np.asarray(crop) for crop in crops])
