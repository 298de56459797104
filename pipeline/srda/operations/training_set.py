"""Choose the images on which a backbone is adapted. Their number has a limit, and so has memory."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from srda.scoring.groups import look_alikes
from srda.stats.rows import Array, Rows, groups
from srda.store.tables import rows_of
from srda.stream.picture_source import PictureSource

MAX_IMAGES = 10_000  # whose pictures take about 250 MB
MAX_CLASSES = 500
OLD = 4  # half-lives before its class's newest image, past which one hardly counts any more


class TrainingSet(NamedTuple):
    numbers: Array  # (n,) their ledger rows
    labels: Array  # (n,) from 0
    groups: Array  # (n,) from 0: their look-alike groups
    rows: Rows  # under the model's own backbone
    pictures: list[bytes]
    trained: Array  # all the model's ledger rows on whose images its backbone was trained before


def training_set(source: PictureSource, seed: int = 0) -> TrainingSet:
    snapshot, held = source.snapshot, source.present.held
    width, half_life = snapshot.width, snapshot.manifest.half_life
    names = pa.array(snapshot.manifest.counts)
    labels: Array = np.zeros(len(held), np.int32)
    times, trained = np.zeros(len(held)), held.copy()
    for start, table in snapshot.ledger():
        places = np.flatnonzero(held[start : start + table.num_rows])
        table, places = table.take(places), start + places
        rows = rows_of(table, width, half_life)
        labels[places], times[places] = pc.index_in(table["label"], names), rows.times
        trained[places] = np.isin(rows.keys(), snapshot.trained)
    numbers = np.flatnonzero(held)
    numbers = numbers[chosen(labels[numbers], times[numbers], np.random.default_rng(seed))]

    table = pa.concat_tables(snapshot.numbered(numbers))
    rows = rows_of(table, width, half_life)
    labels = np.unique(labels[numbers], return_inverse=True)[1]
    by_class, group = groups(labels, labels.max() + 1), np.zeros(len(rows), int)
    for k, own in look_alikes({k: rows[own] for k, own in enumerate(by_class)}).items():
        group[by_class[k]] = k * len(rows) + np.unique(own, return_inverse=True)[1]
    found = dict(source.pictures.read(table["digest"]))
    pictures = [found[digest] for digest in table["digest"].to_pylist()]
    group = np.unique(group, return_inverse=True)[1]
    return TrainingSet(numbers, labels, group, rows, pictures, np.flatnonzero(trained))


def chosen(labels: Array, times: Array, random: np.random.Generator) -> Array:
    """The places of a random sample, in which the largest classes are the first to be cut."""
    by_class = [random.permutation(own) for own in groups(labels, labels.max() + 1) if len(own)]
    by_class = [own[times[own] >= times[own].max() - OLD] for own in by_class]
    # Of too many classes, those with enough images to learn from come first.
    enough = np.minimum([len(own) for own in by_class], MAX_IMAGES // MAX_CLASSES)
    order = np.lexsort((random.random(len(by_class)), -enough))[:MAX_CLASSES]
    places = np.concatenate([by_class[k] for k in order])
    ranks = np.concatenate([np.arange(len(by_class[k])) for k in order])
    return np.sort(places[np.argsort(ranks, kind="stable")[:MAX_IMAGES]])
