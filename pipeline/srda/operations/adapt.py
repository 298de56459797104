"""Fine-tune a model's backbone once on what the model holds, and rebuild it if that helps."""

import math
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from srda.backbone.embedder import Embedder
from srda.backbone.engines import usable_cores
from srda.backbone.spec import ADAPTED, BackboneSpec
from srda.backbone.weights import BackboneFiles
from srda.hosts.runners import Runner
from srda.operations import rebuild
from srda.operations.rebuild import DIRECT, Progress, Rebuilt, unseen
from srda.operations.training_set import TrainingSet, training_set
from srda.scoring import comparison
from srda.scoring.comparison import Comparison
from srda.stats.rows import Array
from srda.store.backbone_files import backbone_files
from srda.store.snapshot import Snapshot
from srda.store.store import Location, Store
from srda.store.tables import HALF
from srda_schemas import ImageRequest, SrdaError

MINUTES = 4.0
EPOCHS = 16  # the most
FIRST_ROUND = 3 / 16  # its share of the epochs and of the time
_EMBED_BATCH = 256


class Adapted(NamedTuple):
    comparison: Comparison | None  # None if this only finished an earlier run's rebuild
    rebuilt: Rebuilt | None  # None if the frozen backbone stays, and no new model was made


def adapt(
    model: Location,
    new: Location,
    *,
    minutes: float = MINUTES,
    threads: int | None = None,
    runner: Runner = DIRECT,
    stop: threading.Event | None = None,
    progress: Progress = unseen,
) -> Adapted:
    """Make `new` from `model`, if its backbone does better after training for at most `minutes`.

    Training runs in this process, and the rebuild on the `runner`.
    """
    if not 0 < minutes < math.inf:
        raise SrdaError("the minutes of training must be above 0")
    old, target, found = Store(model), Store(new), None
    if rebuild.is_unfinished(old, target, runner):
        if not (name := target.manifest().backbone.name).endswith(ADAPTED):
            raise SrdaError(f"{target.location} is being rebuilt under {name}; give a new place")
    else:
        _require_trainable(old.manifest().backbone)
        with rebuild.pinned_source(old, target) as (source, origin):
            progress("Choosing the images", 0)
            snapshot, images = source.snapshot, training_set(source)
            training = _Training(snapshot, images, minutes, threads, stop, progress)
            found, weights = training.first_round()
            if not found.adapted_wins:
                return Adapted(found, None)
            weights = training.second_round(weights)
            trained = np.union1d(images.trained, images.numbers[~training.split.spared])
            spec = snapshot.manifest.backbone.adapted(weights)
            rebuild.begin(snapshot, origin, target, spec, weights, trained)
    return Adapted(found, rebuild.finish(old, target, threads, runner, stop, progress))


def _require_trainable(spec: BackboneSpec) -> None:
    if spec.network is None or spec.network.quantisation:
        raise SrdaError(
            f"{spec.name} cannot be trained; first give the model another backbone, with "
            "`srda rebuild NEW --backbone fast`"
        )


class _Training:
    """A short round that holds much out tells whether adapting helps. A longer one then uses it."""

    def __init__(
        self,
        snapshot: Snapshot,
        images: TrainingSet,
        minutes: float,
        threads: int | None,
        stop: threading.Event | None,
        progress: Progress,
    ) -> None:
        self._spec = snapshot.manifest.backbone
        self._files = backbone_files(snapshot.store, snapshot.manifest)
        self._images, self._seconds, self._threads = images, 60 * minutes, threads or usable_cores()
        self._stop, self._progress = stop, progress
        used = np.isin(images.numbers, images.trained)
        self.split = comparison.split(images.labels, images.groups, used)
        if not images.labels.any() or self.split.held_groups < comparison.MIN_GROUPS:
            raise SrdaError(
                "the model has too few images to tell whether adapting helps: it needs two classes "
                f"or more, and about {4 * comparison.MIN_GROUPS} images that do not look alike and "
                "that the backbone has not been trained on"
            )

    def first_round(self) -> tuple[Comparison, bytes]:
        """The weights are empty if the frozen backbone leaves nothing to gain."""
        split, rows = self.split, self._images.rows
        frozen = comparison.right_answers(rows, split)
        unchanged = comparison.compare(frozen, frozen, split)
        if unchanged.overall.frozen > 1 - comparison.MIN_GAIN:
            return unchanged, b""
        weights = self._train(self._spec, self._files, ~split.held, FIRST_ROUND)
        adapted = comparison.right_answers(replace(rows, vectors=self._embed(weights)), split)
        return comparison.compare(frozen, adapted, split), weights

    def second_round(self, weights: bytes) -> bytes:
        return self._train(*self._with(weights), ~self.split.spared, 1 - FIRST_ROUND)

    def _with(self, weights: bytes) -> tuple[BackboneSpec, BackboneFiles]:
        return self._spec.adapted(weights), BackboneFiles(weights=lambda: weights)

    def _train(self, spec: BackboneSpec, files: BackboneFiles, among: Array, share: float) -> bytes:
        from srda.backbone.training.fine_tune import best_device, fine_tuned
        from srda.backbone.training.loop import Step, one_cycle

        places = np.flatnonzero(among)
        labels = np.unique(self._images.labels[places], return_inverse=True)[1]
        pictures = [self._images.pictures[at] for at in places]
        device = "CPU" if best_device() == "cpu" else "GPU"
        doing = f"Training on {len(places):,} images, on the {device}"

        def steps() -> Iterator[Step]:
            for step in one_cycle(np.arange(len(places)), share * EPOCHS, share * self._seconds):
                self._report(doing, step.done)
                yield step

        return fine_tuned(spec, files, pictures, labels, steps, self._threads)

    def _embed(self, weights: bytes) -> Array:
        """As the new model would."""
        (spec, files), pictures = self._with(weights), self._images.pictures
        embedder, parts = Embedder(spec, self._threads, files), []
        for start in range(0, len(pictures), _EMBED_BATCH):
            self._report("Comparing the backbones", start / len(pictures))
            batch = pictures[start : start + _EMBED_BATCH]
            vectors, failures = embedder([ImageRequest(image=each) for each in batch])
            if failures:
                raise SrdaError(f"training broke the backbone: {min(failures.values())}")
            parts.append(vectors.astype(HALF))
        return np.concatenate(parts)

    def _report(self, doing: str, done: float) -> None:
        if self._stop and self._stop.is_set():
            raise SrdaError("stopped before a new model was begun; nothing has changed")
        self._progress(doing, done)
