"""Whether a heat map points at the right object, in pictures that show two."""

import tempfile
from typing import Annotated

import numpy as np
from PIL import Image, ImageOps
from typer import Argument

from benchmarks.table import heading, line
from srda import Model
from srda.backbone.spec import DEFAULT_BACKBONE
from srda_producers.pictures import picture
from srda_producers.sources import open_source

SIDE = 224


def heat_map(
    train: Annotated[str, Argument(help="Labelled images to learn.")],
    test: Annotated[str, Argument(help="Labelled images, which are set side by side in pairs.")],
    pairs: int = 200,
    backbone: str = DEFAULT_BACKBONE,
) -> None:
    """How often a class's heat lies on its own half. By chance it would be 50 %."""
    entries, found = open_source(test, shuffle=True), []
    with tempfile.TemporaryDirectory(prefix="srda-benchmark-") as scratch:
        model = Model(scratch, backbone=backbone)
        model.learn_many(train)
        both = [
            each
            for each in zip(entries[::2], entries[1::2], strict=False)
            if each[0].label != each[1].label
        ]
        for pair in both[:pairs]:
            joined = Image.new("RGB", (SIDE, SIDE))
            for side, entry in enumerate(pair):
                half = ImageOps.fit(picture(entry.read(), (SIDE, SIDE)), (SIDE // 2, SIDE))
                joined.paste(half, (side * SIDE // 2, 0))
            for side, entry in enumerate(pair):
                # Each column becomes two, so that the middle one is shared between the halves.
                halves = np.hsplit(model.heat_map(joined, entry.label).values.repeat(2, axis=1), 2)
                own, other = halves[side], halves[1 - side]
                found.append((own.max() > other.max(), own.sum() / (own + other).sum().clip(1e-9)))
    heading(f"{len(found)} heat maps", "%")
    peak, share = (100 * np.mean(found, axis=0)).tolist()
    line("The hottest cell is on the class's own half", peak)
    line("The share of the heat on that half", share)
