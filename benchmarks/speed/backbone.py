"""Decoding and the backbone, in Python."""

import io
from functools import partial

import numpy as np
from PIL import Image

from benchmarks.speed import stock
from benchmarks.speed.timing import seconds
from benchmarks.table import heading, line
from srda.backbone.embedder import Embedder
from srda.backbone.engine import pinned_module
from srda.backbone.names import resolve
from srda.backbone.on_torch import TorchEngine
from srda.backbone.presets import PRESETS
from srda.backbone.probes import worst_cosine
from srda.backbone.spec import DEFAULT_BACKBONE, PAPER_BACKBONE
from srda.backbone.weights import split_name
from srda_producers.pictures import picture
from srda_schemas import ImageRequest

SHARP = "12 megapixels, sharp"


def sizes(photos: list[bytes]) -> dict[str, list[bytes]]:
    """The large ones are mosaics, with detail in every pixel or in every second one."""
    opened = [Image.open(io.BytesIO(data)).convert("RGB") for data in photos]
    mosaic = Image.new("RGB", (4000, 3000))
    for at, image in enumerate(opened[:64]):
        mosaic.paste(image.resize((500, 375)), (at % 8 * 500, at // 8 * 375))
    return {
        "Thumbnails": [_jpeg(image.resize((64, 64))) for image in opened],
        "Photographs": photos,
        SHARP: [_jpeg(mosaic)] * 32,
        "12 megapixels, soft": [_jpeg(mosaic.crop((0, 0, 2000, 1500)).resize(mosaic.size))] * 32,
    }


def _jpeg(image: Image.Image) -> bytes:
    image.save(out := io.BytesIO(), "JPEG", quality=90)
    return out.getvalue()


def bare_rate(
    files: list[bytes],
    name: str = DEFAULT_BACKBONE,
    threads: int | None = None,
    *,
    pictures: bool = False,
) -> float:
    """Images a second through srda's decoding and backbone alone."""
    embedder, requests = Embedder(resolve(name), threads), [ImageRequest(image=f) for f in files]
    embedder(requests[:16])
    embed = embedder.with_pictures if pictures else embedder
    return len(files) / seconds(lambda: embed(requests), 3)


def decoding(photos: list[bytes], *_: object) -> None:
    def full(data: bytes) -> Image.Image:
        return Image.open(io.BytesIO(data)).convert("RGB").resize((224, 224), Image.BILINEAR)

    heading(
        "Pictures",
        "KB",
        "Decode, one core",
        "Full decode and resize",
        "With the backbone",
        "Stock loop",
    )
    for name, files in sizes(photos).items():
        ways = (partial(picture, size=(224, 224), resample=Image.BICUBIC, rendering=2), full)
        rounds = [[seconds(partial(list, map(way, files))) for way in ways] for _ in range(3)]
        rates = (len(files) / np.median(rounds, axis=0)).tolist()
        line(
            name,
            int(np.mean([len(data) for data in files]) / 1000),
            *rates,
            bare_rate(files),
            stock.loop_rate(files),
        )


def embedding(photos: list[bytes], *_: object) -> None:
    heading("Backbone", "Engine", "Images/s", "Eager fp32", "Worst cosine to fp32")
    for name in (*PRESETS, f"{PAPER_BACKBONE}+int8"):
        embedder, plain = Embedder(resolve(name)), resolve(name.removesuffix("+int8"))
        rate = np.median([embedder.images_per_second(rounds=10) for _ in range(5)])
        pixels = np.stack([embedder.pixels(ImageRequest(image=data)) for data in photos[:64]])
        exact = TorchEngine(pinned_module(plain), stock.DEVICE)(pixels)
        cosine = worst_cosine(embedder.engine(pixels), exact)
        eager = stock.eager_rate(split_name(name).preset.timm_name)
        line(name, embedder.engine.name, float(rate), eager, f"{cosine:.4f}")
