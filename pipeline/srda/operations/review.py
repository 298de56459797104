"""What a model holds, image by image: which labels look wrong, and which classes are weak."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import log_softmax

from srda.scoring.calibration import calibrate
from srda.scoring.holdout import trials, untrained
from srda.scoring.rule import Rule
from srda.stats.rows import Array, Rows, groups
from srda.store.claims import Kind
from srda.store.snapshot import Snapshot
from srda.store.tables import rows_of, signs_of

_SHOWN = ["id", "label", "source", "metadata"]
FEW_IMAGES = 10
LOW_RECALL = 0.7
_CONFUSIONS, _EXAMPLES = 20, 6


@dataclass
class Image:
    id: str
    label: str
    source: str
    metadata: dict[str, str]
    likelier: str | None = None  # the best of the other classes
    doubt: float | None = None  # the log of the odds on `likelier` against `label`


class Confusion(NamedTuple):
    label: str
    mistaken_for: str
    images: int
    examples: list[str]  # the ids of the worst few


class Need(NamedTuple):
    """A class that needs more photographs."""

    label: str
    images: int
    recall: float | None  # of its images that could be held out
    reason: str


class Findings(NamedTuple):
    """Each list has the worst first."""

    suspects: list[Image]
    confusions: list[Confusion]
    needy: list[Need]


def held_rows(snapshot: Snapshot, label: str | None = None) -> Iterator[pa.Table]:
    """The ledger row of each image that the model holds, or that this class does, newest first.

    They come a segment at a time, each in its own order.
    """
    snapshot.require_ledger()
    seen: set[bytes] = set()
    for segment in reversed(snapshot.manifest.segments):
        table = snapshot.segment(segment).drop_columns("claims")
        table = table.filter(signs_of(table) != 0)
        table = table if label is None else table.filter(pc.field("label") == label)
        # An id's last signed row says whether it is in or out.
        last = {key: at for at, key in enumerate(table["key"].to_pylist()) if key not in seen}
        seen.update(last)
        places = np.sort(np.array(list(last.values()), dtype=np.int64))
        yield table.take(places[signs_of(table)[places] > 0])


def learned(snapshot: Snapshot, label: str | None = None) -> pa.Table:
    """All of `held_rows`, in the order in which they were learned."""
    parts = [
        table.select([*_SHOWN, "key", "time", "vector"]) for table in held_rows(snapshot, label)
    ]
    if not parts:
        raise snapshot.store.untaught()
    return pa.concat_tables(reversed(parts))


def images(snapshot: Snapshot, label: str | None = None) -> Iterator[Image]:
    """Newest first. The ledger is read only as far as they are taken."""
    for table in held_rows(snapshot, label):
        yield from reversed(images_of(table))


def images_of(table: pa.Table) -> list[Image]:
    return [_image(row) for row in table.select(_SHOWN).to_pylist()]


def by_class(snapshot: Snapshot, table: pa.Table) -> tuple[dict[int, Rows], dict[int, Array]]:
    """Each class's rows, shuffled the same way every time, and their places in the table."""
    numbers = {label: k for k, label in enumerate(snapshot.manifest.counts)}
    rows = rows_of(table, snapshot.width, snapshot.manifest.half_life)
    which = np.array([numbers[label] for label in table["label"].to_pylist()], dtype=np.intp)
    places = {
        k: at[np.argsort(rows[at].keys())] for k, at in enumerate(groups(which, len(numbers)))
    }
    places = {k: at for k, at in places.items() if len(at)}
    return {k: rows[at] for k, at in places.items()}, places


def suspects(snapshot: Snapshot, limit: int, label: str | None = None) -> list[Image]:
    """The likeliest mislabels first."""
    return findings(snapshot, limit, label).suspects


def findings(snapshot: Snapshot, limit: int = 50, label: str | None = None) -> Findings:
    """Each image is scored by a model that saw neither it nor its look-alikes.

    An image whose label a person has confirmed is no suspect.
    """
    table, labels = learned(snapshot, label), list(snapshot.manifest.counts)
    doubts, rivals, fair = _doubts(snapshot, table)
    keys, ids, own = (table[name].to_pylist() for name in ("key", "id", "label"))
    order = np.argsort(-doubts, kind="stable")[: np.isfinite(doubts).sum()].tolist()
    confirmed = _confirmed(snapshot)
    worst = [at for at in order if (keys[at], own[at]) not in confirmed][:limit]
    shown = images_of(table.drop_columns("vector").take(pa.array(worst, pa.int64())))
    suspects = [
        replace(image, likelier=labels[rivals[at]], doubt=float(doubts[at]))
        for at, image in zip(worst, shown, strict=True)
    ]
    mistakes, right = defaultdict(list), defaultdict(list)
    for at in filter(fair.__getitem__, order):
        right[own[at]].append(doubts[at] <= 0)
        if doubts[at] > 0:
            mistakes[own[at], labels[rivals[at]]].append(ids[at])
    confusions = [Confusion(*pair, len(each), each[:_EXAMPLES]) for pair, each in mistakes.items()]
    confusions.sort(key=lambda each: (-each.images, each.label, each.mistaken_for))
    counts = snapshot.manifest.counts
    needs = (_need(name, counts[name], right[name]) for name in labels if label in (None, name))
    needy = sorted(filter(None, needs), key=lambda it: (min(it.images, FEW_IMAGES), it.recall or 0))
    return Findings(suspects, confusions[:_CONFUSIONS], needy)


def _doubts(snapshot: Snapshot, table: pa.Table) -> tuple[Array, Array, Array]:
    """For each image: its doubt, or -inf if it cannot be held out; its rival; and whether it is
    fair to count it, which it is not if the backbone was trained on it.
    """
    doubts, rivals = np.full(table.num_rows, -np.inf), np.zeros(table.num_rows, np.intp)
    fair, classes = np.zeros(table.num_rows, bool), snapshot.classes()
    if len(classes.centres) < 2:
        return doubts, rivals, fair
    rows, places = by_class(snapshot, table)
    for k, own in rows.items():
        fair[places[k]] = untrained(classes, own)
    temperature = calibrate(classes, Rule()).temperature
    for trial in trials(classes, rows, {k: np.ones(len(own), bool) for k, own in rows.items()}):
        at = np.concatenate([places[k][held] for k, held in trial.places.items()])
        logs = log_softmax(trial.scores(Rule()).classes / temperature, axis=1)
        truth = np.arange(len(at)), trial.truth
        given, logs[truth] = logs[truth], -np.inf
        doubts[at], rivals[at] = logs.max(axis=1) - given, logs.argmax(axis=1)
    return doubts, rivals, fair


def _confirmed(snapshot: Snapshot) -> set[tuple[bytes, str]]:
    """The key and label of each correction that moved nothing: "the label is right"."""
    found: set[tuple[bytes, str]] = set()
    for _, table in snapshot.ledger():
        rows = table.select(["key", "claims"]).filter(signs_of(table) == 0)
        claims = rows["claims"].combine_chunks()
        owners, flat = claims.value_parent_indices().to_numpy(), claims.flatten()
        newest = owners != np.append(owners[1:], -1)
        kinds = flat.field("kind").to_numpy(zero_copy_only=False)
        at = np.flatnonzero(newest & np.isin(kinds, [Kind.CORRECTED, Kind.RELABELLED]))
        keys, labels = rows["key"].take(owners[at]), flat.field("label").take(at)
        found.update(zip(keys.to_pylist(), labels.to_pylist(), strict=True))
    return found


def _need(label: str, images: int, right: list[bool]) -> Need | None:
    recall = float(np.mean(right)) if right else None
    if images < FEW_IMAGES:
        return Need(label, images, recall, f"it has fewer than {FEW_IMAGES} images")
    if recall is not None and recall < LOW_RECALL:
        return Need(label, images, recall, "its images are often taken for another class")
    return None


def _image(row: dict[str, Any]) -> Image:
    return Image(row["id"], row["label"], row["source"] or "", json.loads(row["metadata"] or "{}"))
