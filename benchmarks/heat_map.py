"""Whether a heat map points at the right object, in pictures that show two."""

import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
from PIL import Image, ImageOps
from typer import Argument

from benchmarks.data import grocery
from benchmarks.models import model_of
from benchmarks.table import heading, line
from srda.backbone.spec import DEFAULT_BACKBONE
from srda_producers.pictures import picture

SIDE = 224


def heat_map(
    folder: Annotated[Path, Argument(help="Grocery's `dataset` folder, as it is published.")],
    pairs: int = 200,
    backbone: str = DEFAULT_BACKBONE,
) -> None:
    """How often a class's heat lies on its own half. By chance it would be 50 %."""
    files, found = sorted((folder / "test").rglob("*.jpg")), []
    train, _, test = grocery(folder, backbone)
    drawn = np.random.default_rng(0).permutation(len(files))[: len(files) // 2 * 2].reshape(-1, 2)
    with tempfile.TemporaryDirectory(prefix="srda-benchmark-") as scratch:
        model = model_of(scratch, train, backbone)
        for pair in drawn[test.y[drawn[:, 0]] != test.y[drawn[:, 1]]][:pairs]:
            joined = Image.new("RGB", (SIDE, SIDE))
            for side, at in enumerate(pair):
                half = ImageOps.fit(
                    picture(files[at].read_bytes(), (SIDE, SIDE)), (SIDE // 2, SIDE)
                )
                joined.paste(half, (side * SIDE // 2, 0))
            for side, at in enumerate(pair):
                # Each column becomes two, so that the middle one is shared between the halves.
                halves = np.hsplit(model.heat_map(joined, test.y[at]).values.repeat(2, axis=1), 2)
                own, other = halves[side], halves[1 - side]
                found.append((own.max() > other.max(), own.sum() / (own + other).sum().clip(1e-9)))
    heading(f"{len(found)} heat maps", "%")
    peak, share = (100 * np.mean(found, axis=0)).tolist()
    line("The hottest cell is on the class's own half", peak)
    line("The share of the heat on that half", share)
