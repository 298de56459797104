"""Decode and embed records in parallel. Every entry point embeds through this."""

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import numpy as np
from PIL import Image

from srda.backbone.engine import Engine
from srda.backbone.engines import best_engine, usable_cores
from srda.backbone.spec import BackboneSpec
from srda.backbone.weights import NO_FILES, BackboneFiles
from srda.stats.rows import Array
from srda_producers.imaging.rendering import Renderer, View, passed_along
from srda_schemas import BadRecord, Embedding, ImageRequest

_DTYPES: dict[str, np.dtype] = {"float32": np.dtype("<f4"), "float16": np.dtype("<f2")}
_HALF_MAX = float(np.finfo(np.float16).max)
_BOXES_A_DECODE = 32  # more would hold much memory, and leave the other lanes idle


@dataclass
class _Job:
    """One call's records and its results so far, all by position."""

    records: Sequence[ImageRequest]
    keep: bool
    vectors: Array
    failures: dict[int, str] = field(default_factory=dict)
    pictures: dict[int, bytes] = field(default_factory=dict)


class Embedder:
    def __init__(
        self, spec: BackboneSpec, threads: int | None = None, files: BackboneFiles = NO_FILES
    ) -> None:
        self.spec, self.files = spec, files
        self.threads = threads or usable_cores()
        self._decoders = ThreadPoolExecutor(self.threads, "srda-decode")
        self._pools: dict[int, ThreadPoolExecutor] = {}

    @cached_property
    def engine(self) -> Engine:
        return best_engine(self.spec, self.threads, self.files)

    def __call__(self, records: Sequence[ImageRequest]) -> tuple[Array, dict[int, str]]:
        """Embeddings (n, d) in float32, and by position why a record has none (its row is zero).

        A record with neither image nor embedding gets a zero row and no reason.
        """
        job = self._run(records, keep=False)
        return job.vectors, job.failures

    def with_pictures(
        self, records: Sequence[ImageRequest]
    ) -> tuple[Array, dict[int, str], dict[int, bytes]]:
        """The same, and by position the small picture to keep, made from the same decode."""
        job = self._run(records, keep=True)
        return job.vectors, job.failures, job.pictures

    def picture(self, record: ImageRequest) -> bytes:
        """One image's small picture, without running the network. Raises BadRecord."""
        return self._view(record, keep=True).thumbnail

    def pixels(self, record: ImageRequest) -> Array:
        """The bytes (size, size, 3) that the network is given for an image. Raises BadRecord."""
        return self._view(record, keep=False).pixels

    def embed_pixels(self, pixels: Array) -> Array:
        """Bytes (n, size, size, 3) to embeddings (n, d)."""
        assert self.spec.network
        features = self._lanes.map(self.engine, self._batches(pixels))
        return self.spec.network.embeddings(np.concatenate(list(features)))

    def feature_map(self, record: ImageRequest) -> Array:
        """What each place in an image holds (h, w, d). Its mean is the image's raw features."""
        pixels = self.pixels(record)[None]
        (features,), (cells,) = self._lanes.submit(self.engine.maps, pixels).result()
        # A class token, or a head after the pooling, is not quite the mean of the places.
        return cells + (features - cells.mean(axis=(0, 1)))

    def images_per_second(self, rounds: int = 1) -> float:
        """A quick, rough measure of the backbone alone. It also warms every lane."""
        assert self.spec.network
        size, engine = self.spec.network.size, self.engine
        batches = [np.zeros((engine.batch, size, size, 3), dtype=np.uint8)] * engine.lanes
        list(self._lanes.map(engine, batches))
        start = time.perf_counter()
        list(self._lanes.map(engine, batches * rounds))
        return rounds * engine.batch * engine.lanes / (time.perf_counter() - start)

    @property
    def _lanes(self) -> ThreadPoolExecutor:
        lanes = self.engine.lanes  # it changes if the CPU takes over from a GPU
        if lanes not in self._pools:
            self._pools.setdefault(lanes, ThreadPoolExecutor(lanes, "srda-backbone"))
        return self._pools[lanes]

    @cached_property
    def _renderer(self) -> Renderer:
        if (network := self.spec.network) is None:
            raise BadRecord(f"it is an image; this model takes {self.spec.id} embeddings")
        resample = Image.Resampling[network.interpolation.upper()]
        return Renderer((network.size, network.size), resample, network.rendering)

    def _view(self, record: ImageRequest, *, keep: bool) -> View:
        if record.image is None:
            raise BadRecord("it holds no image")
        return self._renderer.view(record.image, record.box, keep=keep)

    def _run(self, records: Sequence[ImageRequest], *, keep: bool) -> _Job:
        job = _Job(records, keep, np.zeros((len(records), self.spec.width), dtype=np.float32))
        images = []
        for at, record in enumerate(records):
            try:
                if record.embedding:
                    job.vectors[at] = self._ready(record.embedding)
                    if keep and record.picture and (picture := passed_along(record.picture)):
                        job.pictures[at] = picture
                elif record.image is not None and self._renderer:
                    images.append(at)
            except BadRecord as error:
                job.failures[at] = str(error)
        if images:
            tasks = self._tasks(_by_file(records, images))
            list(self._lanes.map(lambda task: self._embed_files(job, task), tasks))
        peaks = np.maximum(job.vectors.max(axis=1), -job.vectors.min(axis=1))
        for at in np.flatnonzero(~(peaks <= _HALF_MAX)).tolist():
            job.failures[at] = f"its embedding holds NaN, infinity or a value past ±{_HALF_MAX:.0f}"
        for at in job.failures:
            job.vectors[at] = 0
            job.pictures.pop(at, None)
        return job

    def _ready(self, embedding: Embedding) -> Array:
        if embedding.backbone != self.spec.id:
            raise BadRecord(
                f"its embedding is from {embedding.backbone[:100]!r}, not {self.spec.id}; "
                "if `srda embed` made it, give that command this model with --model"
            )
        dtype = _DTYPES[embedding.dtype]
        if len(embedding.values) != self.spec.width * dtype.itemsize:
            found = len(embedding.values) / dtype.itemsize
            raise BadRecord(f"its embedding has {found:g} values, not {self.spec.width}")
        return np.frombuffer(embedding.values, dtype)

    def _tasks(self, files: list[list[int]]) -> list[list[list[int]]]:
        """As many for each lane, all of about a batch, so that the lanes finish together."""
        lanes, images = self.engine.lanes, sum(map(len, files))
        count = min(lanes * -(-images // (lanes * self.engine.batch)), len(files))
        return [files[first::count] for first in range(count)]

    def _batches(self, pixels: Array) -> list[Array]:
        return np.array_split(pixels, -(-len(pixels) // self.engine.batch))

    def _embed_files(self, job: _Job, files: list[list[int]]) -> None:
        """Runs in a lane. Each of `files` lists the records that hold the same image file."""
        assert self.spec.network

        def render(places: list[int]) -> list[View | BadRecord]:
            boxes = [job.records[at].box for at in places]
            return self._renderer.views(job.records[places[0]].image or b"", boxes, keep=job.keep)

        # With fewer lanes than cores (a GPU), the spare cores decode.
        mapper = map if self.engine.lanes >= self.threads else self._decoders.map
        good = {}
        for at, view in zip(chain(*files), chain(*mapper(render, files)), strict=True):
            if isinstance(view, BadRecord):
                job.failures[at] = str(view)
                continue
            good[at] = view.pixels
            if job.keep:
                job.pictures[at] = view.thumbnail
        if good:
            features = map(self.engine, self._batches(np.stack(list(good.values()))))
            job.vectors[list(good)] = self.spec.network.embeddings(np.concatenate(list(features)))


def _by_file(records: Sequence[ImageRequest], places: Iterable[int]) -> list[list[int]]:
    """The records' places, with the boxes of one file together, so that it is decoded once."""
    groups: dict[bytes | int | None, list[int]] = {}
    for at in places:
        groups.setdefault(records[at].image if records[at].box else at, []).append(at)
    return [
        group[first : first + _BOXES_A_DECODE]
        for group in groups.values()
        for first in range(0, len(group), _BOXES_A_DECODE)
    ]
