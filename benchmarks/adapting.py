"""What `srda adapt` gains, and what `srda rebuild` loses and costs."""

import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.table import heading, line
from srda import Model
from srda.backbone.spec import DEFAULT_BACKBONE
from srda.operations import adapt as adapting
from srda.operations import rebuild as rebuilding
from srda.operations.evaluation import evaluate
from srda_producers.sources import Entry, open_source
from srda_schemas import now

_SCORES = ("top1", "calibration_error", "known_called_unknown")


def adapt(
    train: str,
    test: str,
    classes: int | None = None,
    seed: int = 0,
    minutes: float = adapting.MINUTES,
    threads: int | None = None,
    backbone: str = DEFAULT_BACKBONE,
) -> None:
    """Adapt on a random choice of CLASSES (default: all), learn the others, and test on all."""
    entries, queries = open_source(train), open_source(test)
    names = np.random.default_rng(seed).permutation(sorted({each.label for each in entries}))
    first = set(names[:classes])
    with TemporaryDirectory() as scratch:
        old, new = Path(scratch, "frozen"), Path(scratch, "adapted")
        _learn(old, [each for each in entries if each.label in first], backbone)
        start, cpu = time.perf_counter(), time.process_time()
        found, rebuilt = adapting.adapt(old, new, minutes=minutes, threads=threads)
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
        print(f"{seconds:.0f} s, {cpu:.0f} CPU s. On what it held out: {found}")
        heading(
            *("Backbone", "Top-1", "Calibration error", "Known called unknown"),
            *("Mean recall, first classes", "Mean recall, later classes"),
        )
        for folder in (old, new) if rebuilt else (old,):
            _learn(folder, [each for each in entries if each.label not in first])
            scores = _scores(folder, queries)
            recalls = (
                [share for name, share in scores["recall"].items() if (name in first) == early]
                for early in (True, False)
            )
            means = (float(np.mean(each)) if each else None for each in recalls)
            line(folder.name, *(scores[name] for name in _SCORES), *means)


def rebuild(train: str, test: str, backbone: str = DEFAULT_BACKBONE) -> None:
    """A model learned from the originals, beside its copy from the kept pictures."""
    entries, queries = open_source(train), open_source(test)
    with TemporaryDirectory() as scratch:
        old, new = Path(scratch, "originals"), Path(scratch, "rebuilt")
        _learn(old, entries, backbone)
        import srda.hosts.beam.direct  # noqa: F401, so that its seconds do not count

        start = time.perf_counter()
        images = rebuilding.rebuild(old, new, backbone=backbone).manifest.images
        rate = images / (time.perf_counter() - start)
        heading("Model", "Images", "Top-1", "Calibration error", "Known called unknown")
        for folder in (old, new):
            scores = _scores(folder, queries)
            line(folder.name, scores["learned"], *(scores[name] for name in _SCORES))
        with closing(Model(new)) as model:
            alone = model.embedder.images_per_second(rounds=20)
        print(f"\n{rate:.0f} images a second: {rate / alone:.0%} of the network's own {alone:.0f}")


def _learn(folder: Path, entries: Sequence[Entry], backbone: str | None = None) -> None:
    with closing(Model(folder, backbone=backbone)) as model:
        for start in range(0, len(entries), 1000):
            model.submit([each.record(now()) for each in entries[start : start + 1000]])


def _scores(folder: Path, queries: Sequence[Entry]) -> dict[str, Any]:
    with closing(Model(folder)) as model:
        return evaluate(model, queries) | {"learned": sum(model.classes.values())}
