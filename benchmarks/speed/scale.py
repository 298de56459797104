"""Synthetic embeddings in ImageNet's shape, and in very many small classes."""

import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from tests.support import SRDA, running

from benchmarks.models import external, model_of, records_of, synthetic
from benchmarks.speed import stock
from benchmarks.speed.stream import live
from benchmarks.speed.timing import learn_command, megabytes, size_of
from benchmarks.table import heading, line
from srda import learn
from srda.backbone.names import resolve
from srda.backbone.spec import DEFAULT_BACKBONE
from srda.local.broker import Broker
from srda.operations import maintenance
from srda.stages import embed
from srda.stream.reader import Reader
from srda_producers import Sender

BLOCK = 40_000
EXTERNAL = ["--backbone", external(512)]


def _send(url: str, blocks: int, classes: int) -> None:
    with Sender(url) as sender:
        for block in range(blocks):
            for record in records_of(synthetic(BLOCK, classes, seed=block), first=block * BLOCK):
                sender.send_record(record)


def imagenet(_: object, scratch: Path) -> None:
    heading("Embeddings through Kafka", "")
    with Broker(scratch / "kafka") as broker:
        _send(url := broker.url("imagenet"), 32, 1000)
        run = learn_command(url, model := scratch / "model", *EXTERNAL)
        line("1.28 million in 1,000 classes, s", run.seconds)
        line("The eager backbone on 5,000 images, s", 5000 / stock.eager_rate())
        line("The learner's peak, MB", max(run.memory))
        maintenance.compact(model)
        line("Compacted, without the ledger, MB", size_of(model) - size_of(model, "*-ledger-*"))
        line("The ledger, MB", size_of(model, "*-ledger-*"))
        line("A server's head, MB", _head_megabytes(model, scratch))
        line(
            "Deduplicate, accumulate and commit stages alone, vectors/s", _stages_rate(url, scratch)
        )
        _send(url := broker.url("one"), 25, 1)
        run = learn_command(url, scratch / "one", *EXTERNAL)
    for name, span in (("first", [20_000, 120_000]), ("tenth", [900_000, 10**6])):
        took = np.diff(np.interp(span, run.records, run.times)).item()
        line(f"One class, its {name} 100,000, vectors/s", 100_000 / took)


def _stages_rate(url: str, scratch: Path) -> float:
    """The whole run on the local runner, less the time in reading and in checking embeddings."""
    apart = 0.0

    def timed(work: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any, **options: Any) -> Any:
            nonlocal apart
            start, result = time.perf_counter(), work(*arguments, **options)
            apart += time.perf_counter() - start
            return result

        return run

    with (
        patch.object(Reader, "step", timed(Reader.step)),
        patch.object(embed, "embed_chunk", timed(embed.embed_chunk)),
    ):
        start = time.perf_counter()
        learned = learn(url, scratch / "again", backbone=external(512), until_caught_up=True)
    return learned.manifest.images / (time.perf_counter() - start - apart)


def _head_megabytes(model: Path, scratch: Path) -> float:
    """What a ready server holds beyond one with a tiny model."""

    def resident(place: Path) -> float:
        with running(
            *SRDA, "serve", "--model", place, "--port", 0, stdout=subprocess.PIPE
        ) as server:
            server.stdout.readline()
            return megabytes(server.pid)

    model_of(scratch / "tiny", synthetic(20, 2))
    return resident(model) - resident(scratch / "tiny")


def small_classes(_: object, scratch: Path) -> None:
    model_of(model := scratch / "model", synthetic(100_000, 10_000))
    maintenance.compact(model)
    heading("10,000 classes of 10", "MB")
    line("On disk, with the ledger", size_of(model))
    line("A server's head", _head_megabytes(model, scratch))


def thousand_classes(photos: list[bytes], scratch: Path) -> None:
    """A hundred embeddings in each, passed off as the default backbone's. They have no pictures."""
    width = resolve(DEFAULT_BACKBONE).width
    model_of(model := scratch / "model", synthetic(100_000, 1000, width), DEFAULT_BACKBONE)
    maintenance.compact(model)
    heading("1,000 classes of 100", "")
    line("On disk, with the ledger, MB", size_of(model))
    line("A server's head, MB", _head_megabytes(model, scratch))
    with Broker(scratch / "kafka") as broker, live(broker.url("new"), model, photos, []) as teach:
        waits = [teach(f"new {at}", 20) for at in range(10)]
    line("Until a new class of 20 is predicted: median, s", float(np.median(waits)))
    line("The longest, s", max(waits))
