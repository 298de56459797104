"""`srda serve`, with its clients on the same machine."""

import asyncio
import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import numpy as np
from tests import support

from benchmarks.data import Data
from benchmarks.models import model_of, rows_in, synthetic
from benchmarks.speed import stock
from benchmarks.speed.backbone import SHARP, sizes
from benchmarks.speed.timing import seconds
from benchmarks.table import heading, line
from srda.backbone.embedder import Embedder
from srda.backbone.names import resolve
from srda.backbone.spec import DEFAULT_BACKBONE, PAPER_BACKBONE
from srda_schemas import ImageRequest


class Case(NamedTuple):
    classes: int
    kind: str = "Photographs"
    known: bool = True
    backbone: str = DEFAULT_BACKBONE


CASES = [Case(100), Case(100, backbone=PAPER_BACKBONE), Case(100, known=False), Case(10)]
CASES += [Case(1000), Case(1000, known=False), Case(10_000)]
CASES += [Case(100, "Thumbnails"), Case(100, SHARP)]


def serving(photos: list[bytes], scratch: Path) -> None:
    heading(
        *("Backbone", "Classes", "Images", "One, ms", "Bare, ms", "Stock, ms"),
        *("32 clients, images/s", "Bare, images/s", "Teach one, ms", "In Python, ms"),
    )
    pictures = sizes(photos[:100])
    for at, (classes, kind, known, backbone) in enumerate(CASES):
        embedder, files = Embedder(resolve(backbone)), pictures[kind][:classes]
        X, y = synthetic(rows_in(classes), classes, embedder.spec.width)
        if known:  # a class around each picture
            vectors, near = embedder([ImageRequest(image=f) for f in files])[0], y < len(files)
            X[near] = vectors[y[near]] + 0.5 * X[near]
        model = model_of(place := scratch / str(at), Data(X, y), backbone)
        files = list(islice(cycle(files), 20 if kind == SHARP else 100))
        new = [data + bytes(n) for n, data in enumerate(files[:20])]  # a tail gives a new id
        with support.serving(place) as url:
            rounds = [_round(url, files, embedder) for _ in range(3)]
            taught = np.median(asyncio.run(_clients(f"{url}/learn?label=0", new[:10], 1, 10)))
        direct = np.median([seconds(partial(model.learn, data, 0)) for data in new[10:]])
        title = kind if known else f"{kind}, strangers"
        figures = [*np.median(rounds, axis=0).tolist(), 1000 * taught, 1000 * direct]
        line(backbone, classes, title, *figures)


def _round(url: str, files: list[bytes], embedder: Embedder) -> list[float]:
    """Short rounds in turn, so that a change in the machine's speed meets both sides."""
    url, count = f"{url}/predict", len(files)
    requests = [ImageRequest(image=data) for data in files]
    one = np.median(asyncio.run(_clients(url, files, 1, count)))
    bare = np.median([seconds(partial(embedder, [each])) for each in requests])
    usual = stock.one_seconds(files[:20])
    many = 32 * (count // 5) / seconds(lambda: asyncio.run(_clients(url, files, 32, count // 5)))
    most = 3 * count / seconds(lambda: embedder(requests * 3))
    return [1000 * one, 1000 * bare, 1000 * usual, many, most]


async def _clients(url: str, photos: list[bytes], clients: int, each: int) -> list[float]:
    """Raw sockets, so that the clients take little from the server. Gives every latency."""
    address, files, latencies = urlsplit(url), cycle(photos), []

    async def client() -> None:
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        for _ in range(each):
            data, start = next(files), time.perf_counter()
            head = f"POST {address.path}?{address.query} HTTP/1.1\r\nHost: {address.netloc}\r\n"
            head += f"Content-Length: {len(data)}"
            writer.write(f"{head}\r\n\r\n".encode() + data)
            answer = await reader.readuntil(b"\r\n\r\n")
            assert answer.startswith(b"HTTP/1.1 20"), answer
            await reader.readexactly(int(answer.split(b"content-length: ")[1].split()[0]))
            latencies.append(time.perf_counter() - start)
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return latencies
