"""The default backbone through the whole system, beside what it replaces, in one short run."""

import io
import os
import subprocess
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection
from itertools import product
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import numpy as np
from PIL import Image
from tests.support import SRDA, serving
from typer import Argument, Option

from benchmarks.presets import kept_pictures_loss
from benchmarks.speed import stock
from benchmarks.speed.backbone import bare_rate
from benchmarks.speed.stream import send
from benchmarks.speed.timing import learn_command, seconds
from benchmarks.table import heading, line
from srda.backbone.embedder import Embedder
from srda.backbone.names import resolve
from srda.backbone.spec import DEFAULT_BACKBONE, PAPER_BACKBONE
from srda.local.broker import Broker
from srda_producers.sources import open_source
from srda_schemas import ImageRequest

CLASSES = 100  # in the models that answer over HTTP
ROUNDS = 2  # in turn, so that a change in the machine's speed meets every side


def headline(
    photos: Annotated[str, Argument(help="A folder or archive of about 200 JPEG photographs.")],
    labelled: Annotated[
        tuple[str, str] | None,
        Option(metavar="TRAIN TEST", help="Also score learning again from kept pictures."),
    ] = None,
    earlier: Annotated[
        Path | None, Option(help="A checkout of another version, to answer over HTTP too.")
    ] = None,
    run_seconds: Annotated[float, Option(help="About how long each learner runs.")] = 9,
) -> None:
    """Kafka to snapshot, one HTTP prediction and kept pictures. Run nothing else meanwhile."""
    files = [entry.read() for entry in open_source(photos, labelled=False)]
    embedder = Embedder(resolve(DEFAULT_BACKBONE))
    with tempfile.TemporaryDirectory(prefix="srda-benchmark-") as scratch:
        _learning(files, Path(scratch), embedder, run_seconds)
        _answering(files, Path(scratch), earlier)
    sizes = [len(embedder.picture(ImageRequest(image=data))) / 1000 for data in files]
    heading("Kept pictures", "")
    line("Mean, KB", float(np.mean(sizes)))
    line("Largest, KB", max(sizes))
    if labelled:
        line("Top-1 lost by learning from them, points", kept_pictures_loss(*labelled))


def _learning(files: list[bytes], scratch: Path, embedder: Embedder, run_seconds: float) -> None:
    with Broker(scratch / "kafka") as broker:
        # Sized to the machine, so that every run spans several snapshots.
        for name in (DEFAULT_BACKBONE, PAPER_BACKBONE):
            send(broker.url(name), files, round(run_seconds * bare_rate(files[:64], name)))

        def learner(name: str, *flags: str) -> float:
            model = Path(tempfile.mkdtemp(dir=scratch), "model")
            return learn_command(broker.url(name), model, "--backbone", name, *flags).steady()

        ways = {
            "Kafka to snapshot": partial(learner, DEFAULT_BACKBONE),
            "The same, with no kept pictures": partial(learner, DEFAULT_BACKBONE, "--no-pictures"),
            "The same, with ResNet-18": partial(learner, PAPER_BACKBONE),
            "Decode and backbone alone": partial(bare_rate, files),
            "The same, making the kept pictures": partial(bare_rate, files, pictures=True),
        }
        rounds = [[way() for way in ways.values()] for _ in range(ROUNDS)]
    rates = dict(zip(ways, np.mean(rounds, axis=0).tolist(), strict=True))
    rates["Stock loop"] = stock.loop_rate(files)
    heading(f"`{DEFAULT_BACKBONE}` on {embedder.engine.name}", "Images/s", "First row over this")
    for title, rate in rates.items():
        line(title, rate, rates["Kafka to snapshot"] / rate)


def _answering(files: list[bytes], scratch: Path, earlier: Path | None) -> None:
    """Each class is five crops of a photograph, and the whole photographs are asked about."""
    files = files[:CLASSES]
    for (at, data), crop in product(enumerate(files), range(1, 6)):
        image = Image.open(io.BytesIO(data)).convert("RGB")
        (folder := scratch / f"images/{at}").mkdir(parents=True, exist_ok=True)
        left, top = (crop * side // 20 for side in image.size)
        image.crop((left, top, *image.size)).save(folder / f"{crop}.jpg")
    ways = {f"`{DEFAULT_BACKBONE}`": ([], {}), "ResNet-18": (["--backbone", PAPER_BACKBONE], {})}
    if earlier:
        packages = (str(earlier.absolute() / each) for each in ("pipeline", "producers", "schemas"))
        ways["The other version's default"] = [], {"PYTHONPATH": os.pathsep.join(packages)}
    with ExitStack() as stack:
        urls = []
        for at, (flags, variables) in enumerate(ways.values()):
            model, env = scratch / f"served-{at}", os.environ | variables
            command = [*SRDA, "learn", scratch / "images", "--model", model, *flags]
            subprocess.run(command, env=env, check=True, capture_output=True)
            urls.append(stack.enter_context(serving(model, env=env)))
        # The first round warms each server.
        rounds = [[_latency(url, files) for url in urls] for _ in range(1 + ROUNDS)][1:]
    waits = np.mean(rounds, axis=0).tolist()
    heading(f"One HTTP prediction, {len(files)} classes", "Median, ms", "First row over this")
    for title, wait in zip(ways, waits, strict=True):
        line(title, 1000 * wait, waits[0] / wait)


def _latency(url: str, files: list[bytes]) -> float:
    with closing(HTTPConnection(urlsplit(url).netloc)) as server:

        def ask(data: bytes) -> None:
            server.request("POST", "/predict", data)
            answer = (response := server.getresponse()).read()
            assert response.status == 200, answer

        return float(np.median([seconds(partial(ask, data)) for data in files]))
