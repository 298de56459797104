"""Stored models made straight from embeddings."""

from collections.abc import Iterator

import numpy as np

from benchmarks.data import Data
from srda import Model
from srda.backbone.names import resolve
from srda.stats.rows import Array
from srda.store.store import Location
from srda_producers.sources import Entry
from srda_schemas import Embedding, ImageRequest, LabelledImage

NAME = "given"


def external(width: int) -> str:
    return f"external:{NAME}:{width}"


def records_of(data: Data, backbone: str = NAME, first: int = 0) -> Iterator[LabelledImage]:
    """Their ids count from `first`."""
    for at, (vector, label) in enumerate(zip(data.X.astype("<f2"), data.y, strict=True), first):
        embedding = Embedding(backbone, vector.tobytes(), "float16")
        yield LabelledImage(id=str(at), label=str(label), embedding=embedding)


def requests_of(X: Array) -> list[ImageRequest]:
    return [ImageRequest(embedding=Embedding(NAME, x.astype("<f4").tobytes())) for x in X]


class _Embedded(Entry):
    def request(self) -> ImageRequest:
        return ImageRequest(embedding=Embedding(NAME, self.read()), source=self.source)


def entries_of(data: Data) -> list[Entry]:
    """As a source of labelled images would give them."""
    return [
        _Embedded(f"row {at}", vector.astype("<f4").tobytes, str(label))
        for at, (vector, label) in enumerate(zip(*data, strict=True))
    ]


def model_of(folder: Location, data: Data, backbone: str | None = None) -> Model:
    """With a backbone, the embeddings are passed off as its own."""
    backbone = backbone or external(data.X.shape[1])
    model, order = Model(folder, backbone=backbone), np.argsort(data.y, kind="stable")
    records = []
    for record, at in zip(records_of(data.take(order), resolve(backbone).id), order, strict=True):
        record.id = str(at)
        records.append(record)
        if len(records) == 30_000:
            model.submit(records)
            records = []
    model.submit(records)
    return model


def rows_in(classes: int) -> int:
    """For a model in which each class has a full scatter, where 1 GB allows that."""
    return classes * (300 if classes <= 1000 else 10)


def synthetic(
    count: int, classes: int, width: int = 512, seed: int = 0, apart: float = 0.5
) -> Data:
    """Unit vectors around a centre for each class, shuffled, with the classes equally large."""
    random = np.random.default_rng([1, seed])
    y = random.permutation(np.arange(count) % classes)
    X = random.standard_normal((count, width), dtype=np.float32)
    X += np.random.default_rng(0).standard_normal((classes, width), dtype=np.float32)[y] * apart
    X /= np.sqrt(np.einsum("nd,nd->n", X, X))[:, None]
    return Data(X, y)
