"""The inbox as a person uses it: look at groups of waiting images, then name or dismiss them."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from srda.inference.answers import rejection
from srda.inference.classifier import Classifier, batches
from srda.inference.grouping import grouped
from srda.inference.inbox_queue import item_of, needs_a_label
from srda.inference.inputs import Progress, entries_of, id_from, label_from, reporting
from srda.ledger.names import Unknown, class_of
from srda.ledger.receipts import Receipt
from srda.operations.editor import Editor
from srda.stats.rows import Array
from srda.store.inbox import CAP, Item
from srda.store.snapshot import Snapshot
from srda.store.store import Untaught
from srda.store.tables import HALF
from srda_schemas import (
    BadRecord,
    Box,
    DeadLetter,
    Embedding,
    ImageRequest,
    LabelledImage,
    Prediction,
    SrdaError,
    content_id,
    now,
)

NOVELTY_POWER = 4  # an image's novelty, to this power, stands for the chance that its class is new
_REASONS = {
    "recognised": "the model is sure of it",
    "waiting": "it is in the inbox already",
    "learned": "the model has learned it",
    "full": f"the inbox is full ({CAP:,} images at most); label or dismiss some",
}


@dataclass
class Added:
    id: str | None
    source: str
    status: Literal["added", "waiting", "learned", "dismissed", "recognised", "full", "rejected"]
    reason: str | None = None
    answer: Prediction | None = None


@dataclass
class Waiting:
    """An image in the inbox, with what the model makes of it now."""

    id: str
    source: str
    metadata: dict[str, str]
    time: int
    has_picture: bool
    guess: str | None = None
    probability: float = 0.0
    unknown: bool = True


@dataclass
class Group:
    id: str  # a digest of its images' ids, so it changes when they do
    images: list[Waiting]  # the most typical first
    guess: str | None  # the known class that most of them seem to be; None if they look new
    value: float  # about how many of them the model would get wrong without a label

    @property
    def ids(self) -> list[str]:
        return [image.id for image in self.images]


Images = Group | str | int | Iterable[str | int]  # a group, or the ids of images


class Inbox:
    def __init__(self, classifier: Classifier, editor: Editor) -> None:
        self._classifier, self._editor = classifier, editor
        self._queue = classifier.inbox_queue

    def __len__(self) -> int:
        return len(self._queue.items())

    def __iter__(self) -> Iterator[str]:
        """The images' ids."""
        return iter(self._queue.items())

    def __contains__(self, id: str) -> bool:
        return id in self._queue.items()

    def __repr__(self) -> str:
        return f"<Inbox of {self._classifier.store.location}: {len(self):,} waiting>"

    def add(
        self,
        images: Any,
        everything: bool = False,
        *,
        top: int = 5,
        similar: int = 0,
        progress: Progress = None,
        **described: Any,
    ) -> list[Added]:
        """Keep those that are unknown or doubtful, or `everything`, and say what became of each.

        It takes what `predict_many` takes, or a list of requests.
        """
        if isinstance(images, list) and all(
            isinstance(each, ImageRequest | DeadLetter) for each in images
        ):
            return self._add(images, everything, top, similar)
        entries, added = entries_of(images, **described), []
        with reporting(progress, "Sorting") as report:
            for batch in batches(entries):
                added += self._add(batch, everything, top, similar)
                report(len(added), len(entries))
        return added

    def groups(self) -> list[Group]:
        """By what a label would teach the model as it is now, the most first."""
        items = sorted(self._queue.items().values(), key=lambda item: item.id)
        if not items:
            return []
        vectors, images, needs = _vectors(items), list(map(_waiting, items)), np.ones(len(items))
        try:
            ready, verdicts = self._classifier.verdicts(vectors)
        except Untaught:
            centred = whitened = vectors - vectors.mean(axis=0)
        else:
            space = ready.head.discriminant
            centred, whitened = space.centred(vectors), space.whitened(vectors)
            best, sure = verdicts.probabilities.argmax(axis=1), verdicts.probabilities.max(axis=1)
            needs = 1 - sure * (1 - verdicts.novelty**NOVELTY_POWER)
            for image, k, p, unknown in zip(images, best, sure, verdicts.unknown, strict=True):
                image.guess, image.probability = ready.head.labels[k], float(p)
                image.unknown = bool(unknown)
        found = [
            _group([images[at] for at in rows], needs[rows]) for rows in grouped(centred, whitened)
        ]
        return sorted(found, key=lambda group: (-group.value, group.id))

    def answered_with(self, label: str) -> list[str]:
        """The ids of those whose answer is now that class; none if the model cannot answer."""
        with suppress(SrdaError):
            if items := list(self._queue.items().values()):
                ready, verdicts = self._classifier.verdicts(_vectors(items))
                k = ready.head.labels.index(class_of(ready.manifest, label))
                best = verdicts.probabilities.argmax(axis=1)
                return [items[at].id for at in np.flatnonzero(best == k)]
        return []

    def picture(self, id: str) -> bytes:
        (item,) = self._items(id)
        if item.picture is None:
            raise Unknown(f"the inbox keeps no picture of {id!r}")
        return item.picture

    def label(self, images: Images, label: str | int) -> Receipt:
        """Teach them, as `Model.learn` would: all, or if one has left the inbox, none."""
        label, backbone = label_from(label), self._classifier.embedder.spec.id
        items = self._items(images)
        if not items:
            raise BadRecord("there is no image to label")
        receipt = self._editor.decide(
            [
                LabelledImage(
                    id=item.id,
                    label=label,
                    embedding=Embedding(backbone, item.vector, "float16"),
                    picture=item.picture,
                    box=Box.of(item.box) if item.box else None,
                    source=item.source,
                    metadata=json.loads(item.metadata),
                )
                for item in items
            ]
        )
        self._queue.remove([item.id for item in items])
        return receipt

    def dismiss(self, images: Images) -> int:
        """Erase them, and give how many were still there."""
        return self._queue.remove(_ids(images), dismiss=True)

    def restore(self, images: Images) -> int:
        """Put retracted images back, which undoes `label`. Gives how many came back."""
        store, gallery = self._classifier.store, self._classifier.gallery
        rows = store.read(lambda manifest: _last_rows(Snapshot(store, manifest), _ids(images)))
        items = [
            Item(
                id=id,
                source=row["source"] or "",
                metadata=row["metadata"] or "{}",
                box=row["box"],
                time=now(),
                vector=row["vector"],
                picture=gallery.picture(id),
                answer=row["label"],
                by_person=True,
            )
            for id, row in rows.items()
        ]
        return self._queue.put(items).count("added")

    def _add(
        self,
        requests: Sequence[ImageRequest | DeadLetter],
        everything: bool,
        top: int,
        similar: int,
    ) -> list[Added]:
        classifier = self._classifier
        manifest = classifier.store.manifest()
        Snapshot(classifier.store, manifest).require_ledger()  # an export cannot be taught
        checked = [_checked(each) for each in requests]
        good = [each for each in checked if isinstance(each, ImageRequest)]
        vectors, failures = classifier.embedder(good)
        answers: Sequence[Prediction | DeadLetter | None]
        try:
            answers = classifier.score(good, vectors, failures, top, similar)
        except Untaught:
            answers = [rejection(each, failures.get(at)) for at, each in enumerate(good)]
        found, kept = [], {}
        for at, (request, answer) in enumerate(zip(good, answers, strict=True)):
            if isinstance(answer, DeadLetter):
                found.append(_rejected(answer))
                continue
            found.append(Added(request.identity, request.source, "recognised", answer=answer))
            if everything or answer is None or needs_a_label(answer):
                kept[at] = item_of(request, vectors[at], answer, classifier.embedder, manifest)
        statuses = self._queue.put([item._replace(by_person=True) for item in kept.values()])
        for at, status in zip(kept, statuses, strict=True):
            found[at].status = status
        for each in found:
            each.reason = each.reason or _REASONS.get(each.status)
        added = iter(found)
        return [
            _rejected(each) if isinstance(each, DeadLetter) else next(added) for each in checked
        ]

    def _items(self, images: Images) -> list[Item]:
        items, ids = self._queue.items(), _ids(images)
        if gone := [id for id in ids if id not in items]:
            raise Unknown(f"the inbox has no image {gone[0]!r}; it may have been dealt with since")
        return [items[id] for id in ids]


def _ids(images: Images) -> list[str]:
    if isinstance(images, Group):
        return images.ids
    if isinstance(images, str) or not isinstance(images, Iterable):
        return [id_from(images)]
    return list(dict.fromkeys(map(id_from, images)))


def _last_rows(snapshot: Snapshot, ids: list[str]) -> dict[str, dict[str, Any]]:
    """By id, the ledger row by which it was last learned, unless that has been erased."""
    found: dict[str, dict[str, Any]] = {}
    wanted = pc.field("id").isin(pa.array(ids, pa.string())) & (pc.field("sign") > 0)
    for segment in reversed(snapshot.manifest.segments):
        rows = snapshot.segment(segment).drop_columns("claims").filter(wanted).to_pylist()
        found = {row["id"]: row for row in rows} | found
        if len(found) == len(ids):
            break
    return found


def _checked(request: ImageRequest | DeadLetter) -> ImageRequest | DeadLetter:
    """What could not be taught later is refused now."""
    try:
        request.check()
    except BadRecord as error:
        return DeadLetter(reason=str(error), source=request.source)
    return request


def _rejected(letter: DeadLetter) -> Added:
    return Added(letter.id, letter.source, "rejected", letter.reason)


def _vectors(items: list[Item]) -> Array:
    return np.array([np.frombuffer(item.vector, HALF) for item in items], np.float32)


def _waiting(item: Item) -> Waiting:
    metadata = json.loads(item.metadata)
    return Waiting(item.id, item.source, metadata, item.time, item.picture is not None)


def _group(images: list[Waiting], needs: Array) -> Group:
    votes = Counter(None if image.unknown else image.guess for image in images)
    guess, count = votes.most_common(1)[0]
    id = content_id(json.dumps(sorted(image.id for image in images)).encode())[:8]
    return Group(id, images, guess if 2 * count > len(images) else None, float(needs.sum()))
