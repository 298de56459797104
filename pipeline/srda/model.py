"""One object that classifies, learns and corrects, with no Kafka and no runner."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from srda.inference.classifier import Classifier
from srda.inference.inputs import (
    BoxLike,
    Progress,
    bad,
    each_of,
    entries_of,
    entry_of,
    id_from,
    label_from,
    reporting,
    text_of,
)
from srda.ledger.names import Names, class_of
from srda.ledger.outcomes import Outcome
from srda.ledger.receipts import Receipt, Receipts
from srda.operations.editor import Editor
from srda.operations.inbox import Inbox
from srda.store.create import open_or_create, require_half_life, require_pictures
from srda.store.jobs import LEARN, Busy, Jobs
from srda.store.manifest import Manifest
from srda.store.snapshot import Snapshot
from srda.store.store import Location, Store
from srda_producers.pictures import ImageLike
from srda_producers.sources import Entry
from srda_schemas import BadRecord, DeadLetter, LabelledImage, now

if TYPE_CHECKING:
    from srda.operations.review import Findings
    from srda.operations.tuning import Tuning

Label = str | int

log = logging.getLogger(__name__)


class ImageId(str):
    """An image's id, with what became of the image and the receipt for all that came with it."""

    outcome: Outcome
    receipt: Receipt

    @classmethod
    def of(cls, outcome: Outcome, receipt: Receipt) -> Self:
        id = cls(outcome.id)
        id.outcome, id.receipt = outcome, receipt
        return id


class Model(Classifier):
    """Opens a model, or makes one. `half_life` is in seconds; the rest is as in Classifier.

    A new model keeps a small picture of each image, unless `pictures` is False.

    Changes are durable on return, and say what became of each image. They go to `topic` if one is
    given, or to the topic of a running learner, so that it stays the only writer. They are then
    queued, and can be followed.
    """

    def __init__(
        self,
        model: Location,
        *,
        backbone: str | None = None,
        half_life: float | None = None,
        pictures: bool | None = None,
        topic: str | None = None,
        kafka_config: Location | None = None,
        **options: Any,
    ) -> None:
        store = Store(model)
        if not store.versions():
            with suppress(Busy), Jobs(store).alone(LEARN, brief=True):
                open_or_create(store, backbone, half_life, pictures)
        require_half_life(store.manifest(), half_life)
        require_pictures(store, pictures)
        super().__init__(model, backbone=backbone, **options)
        self.editor = Editor(self.store, self.embedder, topic, kafka_config)
        self.inbox = Inbox(self, self.editor)

    @property
    def classes(self) -> dict[str, int]:
        """Images by label."""
        return self.store.manifest().counts

    @property
    def revisions(self) -> dict[str, str]:
        """By label, a token that changes when the class is renamed, folded or forgotten."""
        names = Names((manifest := self.store.manifest()).edits)
        return {label: names.revision(label) for label in manifest.counts}

    @property
    def aliases(self) -> dict[str, str]:
        """By alias, the name of its class."""
        return Names(self.store.manifest().edits).aliases()

    def learn(
        self,
        image: ImageLike,
        label: Label,
        *,
        box: BoxLike | None = None,
        id: str | int | None = None,
        metadata: Mapping[str, Any] | None = None,
        group: str | int | None = None,
    ) -> ImageId:
        """Learn anything that `predict` takes, even an image that was retracted."""
        entry = replace(entry_of(image, box, id, metadata, group), label=label_from(label))
        return self._teach([entry], progress=False)[0]

    def learn_many(
        self,
        images: Any,
        label: Label | Iterable[Label] | None = None,
        *,
        progress: Progress = None,
        **described: Any,
    ) -> list[ImageId]:
        """Learn what `predict_many` takes: all of the images, or if one is bad, none.

        They get one `label`, or one each, or their table's or folder's. It also takes `groups`.
        """
        return self._teach(_labelled(images, label, described), progress)

    def relabel(self, id: str | int, label: Label) -> Receipt:
        record = LabelledImage(id=id_from(id), label=label_from(label), correction=True)
        return self.editor.decide([record])

    def retract(self, id: str | int) -> Receipt:
        """Take an image out of the model. Learning its folder again does not bring it back."""
        return self.editor.decide([LabelledImage(id=id_from(id), correction=True)])

    def forget(self, label: Label, *, revision: str | None = None) -> Receipt:
        """Remove a class and erase its images. With a `revision`, only if it still has that one."""
        alike = self.inbox.answered_with(name := label_from(label))  # while the class is there
        receipt = self.editor.edit("forget", name, revision=revision)
        self.inbox_queue.flush()
        self.inbox_queue.remove(alike)
        return receipt

    def rename(
        self, label: Label, to: Label, *, alias: bool = False, revision: str | None = None
    ) -> Receipt:
        """Rename a class, or fold it into another. The old name is freed, or kept as an `alias`."""
        names = label_from(label), label_from(to)
        return self.editor.edit("alias" if alias else "rename", *names, revision=revision)

    def unalias(self, alias: Label) -> Receipt:
        """From now on, that name makes a class of its own."""
        return self.editor.edit("drop_alias", label_from(alias))

    def follow(self, change: Receipt | str, timeout: float = 60) -> Receipt:
        """Wait until a queued change is applied or refused, or for `timeout` seconds."""
        if isinstance(change, str):
            return Receipts(self.store, change).wait(timeout)
        return self.editor.follow(change, timeout)

    def submit(self, records: Sequence[LabelledImage]) -> Receipt:
        """Apply records as if a producer had sent them: all, or if one is bad, none."""
        return self.editor.submit(records)

    def evaluate(
        self,
        images: Any,
        label: Label | Iterable[Label] | None = None,
        *,
        normal: Label | None = None,
        progress: Progress = None,
        **described: Any,
    ) -> dict[str, Any]:
        """Accuracy on what `learn_many` takes, as `srda evaluate --json` gives it.

        A bad image is logged, and counted as `rejected`.
        """
        from srda.operations.evaluation import evaluate

        entries = _labelled(images, label, described)
        scorer = copy(self)
        scorer._collects = False  # these have labels, so none needs the inbox
        with reporting(progress, "Scoring") as report:
            warn = partial(log.warning, "rejected %s")
            return evaluate(
                scorer, entries, normal=text_of(normal), progress=report, on_rejected=warn
            )

    def tune(
        self,
        source: Any = None,
        label: Label | Iterable[Label] | None = None,
        *,
        precision: float | None = None,
        normal: Label | None = None,
        false_alarms: float | None = None,
        dry_run: bool = False,
        **described: Any,
    ) -> "Tuning":
        """Choose and store the scoring settings and operating points, as `srda tune` does.

        `source` is validation images, as `learn_many` takes them. By default it is the ledger.
        """
        from srda.operations.tuning import tune_model

        entries = None if source is None else _labelled(source, label, described)
        if entries == []:
            raise BadRecord("there is no image to tune on; give no source to use the model's own")
        return tune_model(
            self.store,
            entries,
            self.embedder,
            precision=precision,
            normal=text_of(normal),
            false_alarms=false_alarms,
            dry_run=dry_run,
        )

    def review(self, label: Label | None = None, limit: int = 50) -> "Findings":
        """The likeliest mislabels, the confused classes, and those that need more images."""
        from srda.operations.review import findings

        def find(manifest: Manifest) -> "Findings":
            name = None if label is None else class_of(manifest, label_from(label))
            return findings(Snapshot(self.store, manifest), limit, name)

        return self.store.read(find, self._snapshot)

    def _teach(self, entries: list[Entry], progress: Progress) -> list[ImageId]:
        records = []
        for at, entry in enumerate(entries):
            if isinstance(record := entry.record(now()), DeadLetter):
                raise bad(at, record.source, record.reason)
            records.append(record)
        with reporting(progress, "Learning") as report:
            receipt = self.editor.decide(records, report)
        return [ImageId.of(outcome, receipt) for outcome in receipt.outcomes]


def _labelled(images: Any, label: object, described: dict[str, Any]) -> list[Entry]:
    entries = entries_of(images, labelled=label is None, **described)
    if label is None:
        return entries
    labels = each_of(label, len(entries), "labels")
    return [replace(entry, label=text_of(own)) for entry, own in zip(entries, labels, strict=True)]
