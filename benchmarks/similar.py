"""The search for similar images, beside an exact scan and FAISS."""

import tempfile
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from benchmarks.data import Data, embedded
from benchmarks.models import model_of, records_of, requests_of, synthetic
from benchmarks.speed.timing import seconds
from benchmarks.table import heading, line
from srda import Classifier
from srda.backbone.spec import DEFAULT_BACKBONE
from srda.inference.neighbours import Neighbours
from srda.stats.rows import Array

QUERIES, NEAREST = 200, 10


def similar(
    source: Annotated[str | None, Option(help="Real images, in place of made-up vectors.")] = None,
    images: int = 100_000,
    classes: int = 1000,
    width: int = 960,
    backbone: str = DEFAULT_BACKBONE,
    hnsw: Annotated[bool, Option(help="Also FAISS's graph, which is slow to build.")] = False,
) -> None:
    """Time, recall and memory of finding the ten nearest. Run nothing else meanwhile."""
    import faiss

    data = embedded(source, backbone) if source else synthetic(images + QUERIES, classes, width)
    order = np.random.default_rng(0).permutation(len(data.y))
    queries, data = data.X[order[:QUERIES]], data.take(order[QUERIES:])
    X, width = data.X, data.X.shape[1]
    truth = np.argpartition(queries @ X.T, -NEAREST)[:, -NEAREST:]

    def report(name: str, search: Callable[[Array], Array], start: float, size: int) -> None:
        found: list[Array] = []
        times = [1000 * seconds(lambda q=q: found.append(search(q))) for q in queries]
        hits = sum(np.isin(want, got).sum() for want, got in zip(truth, found, strict=True))
        recall = 100 * hits / (NEAREST * QUERIES)
        line(name, *np.percentile(times, [50, 99]).tolist(), recall, start, size / 1e6)

    heading(f"{len(X):,} images", "Median, ms", "p99, ms", "Recall, %", "Start, s", "MB")
    with tempfile.TemporaryDirectory(prefix="srda-benchmark-") as scratch:
        model = model_of(Path(scratch), data)
        neighbours, manifest = Neighbours(model.store), model.store.manifest()
        start = seconds(lambda: (neighbours.advance(manifest), neighbours.nearest(X[0], 1)))
        tracemalloc.start()  # it slows Python, so it watches a second index
        (second := Neighbours(model.store)).advance(manifest)
        second.nearest(X[0], 1)
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        del second

        def ours(query: Array) -> Array:
            return np.array([int(each.id) for each in neighbours.nearest(query, NEAREST)])

        report("srda", ours, start, size)
        report("Exact scan in NumPy", lambda query: _scan(X, query), 0.0, X.nbytes)
        lists = max(1, round(len(X) ** 0.5))
        recipes = {"Flat": "", f"IVF{lists},SQ8": "nprobe=16"}
        for recipe, setting in (recipes | ({"HNSW32,SQ8": "efSearch=64"} if hnsw else {})).items():
            index = faiss.index_factory(width, recipe, faiss.METRIC_INNER_PRODUCT)
            start = seconds(lambda index=index: (index.train(X), index.add(X)))
            faiss.ParameterSpace().set_index_parameters(index, setting)
            report(
                f"FAISS {recipe} {setting}".strip(),
                lambda query, index=index: index.search(query[None], NEAREST)[1][0],
                start,
                faiss.serialize_index(index).nbytes,
            )
        heading("A live classifier, from an embedding", "ms")
        reader, request = Classifier(scratch, live=True), requests_of(queries[:1])
        for name, count in (("An answer", 0), ("An answer with ten similar images", NEAREST)):
            reader.answer(request, similar=count)
            line(name, 1000 * seconds(lambda count=count: reader.answer(request, 5, count), 50))
        reader.close()
        model.submit(list(records_of(Data(queries, data.y[:QUERIES]), first=len(X))))
        manifest = model.store.manifest()
        line(
            f"Following {QUERIES} new images", 1000 * seconds(lambda: neighbours.advance(manifest))
        )


def _scan(X: Array, query: Array) -> Array:
    return np.argpartition(X @ query, -NEAREST)[-NEAREST:]
