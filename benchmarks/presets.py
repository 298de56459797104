"""What each backbone preset costs and gives, and how far its other forms change its answers."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import numpy as np
from typer import Argument, Option

from benchmarks.data import Data, embedded
from benchmarks.speed.backbone import bare_rate
from benchmarks.speed.timing import seconds
from benchmarks.table import heading, line
from srda.backbone.embedder import Embedder
from srda.backbone.engine import Engine, pinned_module
from srda.backbone.names import resolve
from srda.backbone.on_onnxruntime import OnnxEngine
from srda.backbone.on_torch import TorchEngine
from srda.backbone.presets import PRESETS
from srda.backbone.probes import changed_answers, look_alikes
from srda.backbone.spec import DEFAULT_BACKBONE
from srda.backbone.to_onnx import onnx_bytes
from srda.estimators import SRDA
from srda.store.statistics import class_file_bytes
from srda_producers.sources import open_source
from srda_schemas import ImageRequest

Train = Annotated[str, Argument(help="Labelled images to learn.")]
Test = Annotated[str, Argument(help="Labelled images of the same classes.")]


def presets(
    photos: Annotated[str, Argument(help="A folder or archive of about 200 JPEG photographs.")],
    train: Train,
    test: Test,
    names: Annotated[list[str] | None, Option("--backbone", help="Default: every preset.")] = None,
    per_class: Annotated[int | None, Option(help="Use only so many images of a class.")] = None,
) -> None:
    """Speed, accuracy and cost per class. Run nothing else meanwhile."""
    files = [entry.read() for entry in open_source(photos, labelled=False)]
    columns = "Features", "Images/s", "One image, ms", "Top-1 %", "With 5 a class"
    heading("Backbone", "Engine", *columns, "MB a class of 30", "MB a class, at most")
    for name in names or PRESETS:
        embedder = Embedder(spec := resolve(name))
        learned, held = (embedded(source, name, per_class) for source in (train, test))
        scores = [100 * _fitted(each).score(*held) for each in (learned, learned.first(5))]
        alone = [seconds(partial(embedder, [ImageRequest(image=data)])) for data in files[:30]]
        speeds = bare_rate(files, name), 1000 * float(np.median(alone))
        costs = class_file_bytes(spec.width, 30) / 1e6, class_file_bytes(spec.width) / 1e6
        line(name, embedder.engine.name, spec.width, *speeds, *scores, *costs)


def fidelity(
    train: Train,
    test: Test,
    backbone: str = DEFAULT_BACKBONE,
    every: Annotated[int, Option(help="Ask about only one test image in so many.")] = 1,
) -> None:
    """Answers from kept pictures, from ONNX and in half precision, beside the usual ones."""
    embedder, learned = Embedder(spec := resolve(backbone)), embedded(train, backbone)
    network, model = spec.network, _fitted(learned)
    assert network
    truth = embedded(test, backbone).y[::every]
    pixels = np.stack([embedder.pixels(each) for each in _requests(test)[::every]])

    def through(engine: Engine) -> Callable[[np.ndarray], np.ndarray]:
        return lambda given: network.embeddings(
            np.concatenate([engine(given[at : at + 8]) for at in range(0, len(given), 8)])
        )

    queries, probes = embedder.embed_pixels(pixels), look_alikes(network.size)
    usual = model.predict(queries)

    def report(title: str, answers: np.ndarray, changed: float | None = None) -> None:
        same, right = (f"{100 * np.mean(answers == other):.1f}" for other in (usual, truth))
        line(title, right, same, changed and 100 * changed)

    heading("Way", "Top-1 %", "Same answer %", "Changed on the probes %")
    report(embedder.engine.name, usual)
    again, sizes = _from_kept_pictures(embedder, train)
    report(f"Learned from kept pictures of {sizes.mean() / 1000:.0f} KB", again.predict(queries))
    engines = OnnxEngine(onnx_bytes(spec), 1), TorchEngine(pinned_module(spec), "cpu", "bfloat16")
    for engine in engines:
        changed = changed_answers(through(engine)(probes), embedder.embed_pixels(probes))
        report(engine.name, model.predict(through(engine)(pixels)), changed)


def kept_pictures_loss(train: str, test: str) -> float:
    """The points of top-1 that the default backbone loses by learning from kept pictures."""
    learned, held = (embedded(source, DEFAULT_BACKBONE) for source in (train, test))
    again, _ = _from_kept_pictures(Embedder(resolve(DEFAULT_BACKBONE)), train)
    return 100 * float(_fitted(learned).score(*held) - again.score(*held))


def _from_kept_pictures(embedder: Embedder, train: str) -> tuple[SRDA, np.ndarray]:
    """The classifier that a rebuild would give, and each kept picture's bytes."""
    kept = [embedder.picture(each) for each in _requests(train)]
    vectors = embedder([ImageRequest(image=each) for each in kept])[0]
    labels = embedded(train, embedder.spec.name).y
    return _fitted(Data(vectors, labels)), np.array(list(map(len, kept)))


def _fitted(data: Data) -> SRDA:
    return SRDA().fit(*data)


def _requests(source: str) -> list[ImageRequest]:
    return [ImageRequest(image=entry.read()) for entry in open_source(source) if entry.label]
