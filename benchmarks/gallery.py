"""What kept pictures cost a learner, and how quickly a large model's images can be browsed."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa
from typer import Argument

from benchmarks.models import external, records_of, synthetic
from benchmarks.speed.stream import send
from benchmarks.speed.timing import learn_command, seconds, size_of
from benchmarks.table import heading, line
from srda import Model
from srda.backbone.embedder import Embedder
from srda.backbone.names import resolve
from srda.backbone.spec import DEFAULT_BACKBONE
from srda.local.broker import Broker
from srda.operations import maintenance
from srda.store.gallery import Gallery
from srda.store.packs import INDEX
from srda.store.store import Store
from srda_producers.sources import open_source
from srda_schemas import ImageRequest

Photos = Annotated[str, Argument(help="A folder or archive of about 200 JPEG photographs.")]
BLOCK = 5000


def pictures(photos: Photos, images: int = 4000, rounds: int = 3) -> None:
    """Kafka to snapshot, with kept pictures and without. Run nothing else meanwhile."""
    files = [entry.read() for entry in open_source(photos, labelled=False)]
    # Decoders ignore what follows a JPEG. It gives each copy its own digest and picture.
    files = [files[at % len(files)] + b"%d" % at for at in range(images)]
    rates: dict[str, list[float]] = {"--no-pictures": [], "--pictures": []}
    with tempfile.TemporaryDirectory(prefix="srda-benchmark-") as name:
        scratch = Path(name)
        with Broker(scratch / "kafka") as broker:
            send(url := broker.url("photos"), files, images)
            for turn in range(rounds):
                for flag, found in rates.items():
                    model = scratch / f"{turn}{flag}"
                    found.append(learn_command(url, model, flag).steady())
        maintenance.compact(model)
        without, kept = (float(np.median(found)) for found in rates.values())
        heading("Kept pictures", "")
        line("Kafka to snapshot without, images/s", without)
        line("Kafka to snapshot with, images/s", kept)
        line("Cost, %", 100 * (1 - kept / without))
        line("KB an image", 1000 * size_of(model, "*.pack") / images)
        line("Files of pictures", len(Store(model).manifest().packs))


def gallery(photos: Photos, images: int = 100_000, classes: int = 1000) -> None:
    """Synthetic embeddings of the default backbone's width, with real kept pictures."""
    embedder = Embedder(spec := resolve(DEFAULT_BACKBONE))
    entries = open_source(photos, labelled=False)
    small = [embedder.picture(ImageRequest(image=entry.read())) for entry in entries]
    with tempfile.TemporaryDirectory(prefix="srda-benchmark-") as name:
        model, ids = Model(name, backbone=external(spec.width)), list[str]()

        def teach(count: int) -> None:
            data = synthetic(count, classes, width=spec.width, seed=len(ids))
            records = [
                replace(each, id=None, picture=small[at % len(small)], source=_source(at))
                for at, each in enumerate(records_of(data), len(ids))
            ]
            ids.extend(outcome.id or "" for outcome in model.submit(records).outcomes)

        while len(ids) < images:
            teach(min(BLOCK, images - len(ids)))
        labels, random = list(model.classes), np.random.default_rng(0)
        before, browser = pa.total_allocated_bytes(), Gallery(Store(name))
        heading(f"{images:,} images in {classes:,} classes, ms", "Median", "Slowest of 20")
        line("Opening", *[1000 * seconds(browser.page)] * 2)
        memory = (pa.total_allocated_bytes() - before) / images + INDEX.itemsize

        def page(**options: str) -> object:
            return browser.page(labels[random.integers(len(labels))], **options)

        def page_with_pictures() -> object:
            found = browser.page(labels[random.integers(len(labels))]).images
            return [browser.picture(each.id) for each in found]

        _time("A page of a class", page)
        _time("The same with a search", partial(page, search="7.jpg"))
        _time("A search of all classes", partial(browser.page, search="77.jpg"))
        _time("A picture by id", lambda: browser.picture(ids[random.integers(len(ids))]))
        _time("A page, and each of its pictures by id", page_with_pictures)
        _time("A cover for each class", browser.covers)
        _time("A page after 20 more images", page, before=partial(teach, 20))
        line("Memory, bytes an image", memory, memory)


def _source(number: int) -> str:
    return f"/data/photographs/line-{number % 7}/camera-{number % 3}/{number:08d}.jpg"


def _time(name: str, work: Callable[[], object], before: Callable[[], object] = time.time) -> None:
    times = []
    for _ in range(20):
        before()
        times.append(1000 * seconds(work))
    line(name, float(np.median(times)), max(times))
