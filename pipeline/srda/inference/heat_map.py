"""Where in a picture an answer came from: a class activation map.

The backbone gives a grid of feature vectors, and the embedding is made from their mean. A cell's
heat is how much the class's linear score falls when that cell is set to zero. The full score would
be a poor guide, since it also moves with how typical the rest of the picture is.
"""

import io
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageOps

from srda.backbone.spec import Network
from srda.scoring.head import Head
from srda.stats.rows import Array
from srda_schemas import SrdaError

_COLD, _WARM, _HOT = "#000428", "#d4372c", "#fff23c"


@dataclass
class HeatMap:
    label: str
    values: Array = field(repr=False)  # (rows, columns) of the picture; the hottest cell is 1
    small_picture: bytes = field(repr=False)

    def picture(self) -> Image.Image:
        """A small copy of the image in grey, red to yellow where it spoke for the label."""
        grey = Image.open(io.BytesIO(self.small_picture)).convert("L")
        heat = Image.fromarray((255 * self.values).astype(np.uint8))
        heat = heat.resize(grey.size, Image.Resampling.BICUBIC)
        colours = ImageOps.colorize(heat, black=_COLD, mid=_WARM, white=_HOT)
        return Image.blend(grey.convert("RGB"), colours, 0.5)

    def png(self) -> bytes:
        self.picture().save(out := io.BytesIO(), "PNG")
        return out.getvalue()

    _repr_png_ = png  # what a notebook shows


def heat_map(cells: Array, network: Network, head: Head, k: int, picture: bytes) -> HeatMap:
    """For the k-th class, from the backbone's grid (rows, columns, d)."""
    if len(head.labels) < 2:
        raise SrdaError("a heat map shows what sets a class apart, so it needs a second class")
    flat = cells.reshape(-1, cells.shape[-1]).astype(np.float64)
    mean = flat.mean(axis=0)
    embeddings = network.embeddings(np.vstack([mean, mean - flat / len(flat)]))
    space = head.discriminant
    scores = space.whitened(embeddings) @ space.whitened(space.means[k][None])[0]
    heat = (scores[0] - scores[1:]).clip(0).reshape(cells.shape[:2])
    return HeatMap(head.labels[k], _scaled(heat), picture)


def _scaled(heat: Array) -> Array:
    """From 0 to 1. The corners do not set the scale, since a network may gather in one what it sees
    all over the picture, and the object itself would then look cold.

    >>> _scaled(np.array([[9.0, 1, 0], [0, 2, 0], [0, 0, 0]]))[:2].tolist()
    [[1.0, 0.5, 0.0], [0.0, 1.0, 0.0]]
    """
    rest = heat.copy()
    rest[np.ix_([0, -1], [0, -1])] = 0
    return (heat / (rest.max() or heat.max() or 1)).clip(max=1)
