"""One object that classifies, learns and corrects, with no Kafka and no runner."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from srda.classifier import Classifier
from srda.learning.claims import claims_of
from srda.learning.embedding import embed_chunk
from srda.learning.messages import Chunk, EmbeddedChunk, Item, Stamp
from srda.learning.names import Names, Unknown, class_of
from srda.learning.writer import Writer
from srda.store.create import open_or_create
from srda.store.jobs import LEARN, Busy, Jobs
from srda.store.store import Location, Store
from srda_producers.pictures import ImageLike, file_bytes, picture
from srda_producers.sources import source_of
from srda_schemas import BadRecord, LabelledImage, clean_label

WAIT_SECONDS = 10  # for another short edit to finish


class Model(Classifier):
    """Opens a model, or makes one. `half_life` is in seconds; the rest is as in Classifier.

    Changes are durable on return. They go to `topic` if one is given, or to the topic of a running
    learner, so that it stays the only writer; they then show with its next snapshot.
    """

    def __init__(
        self,
        model: Location,
        *,
        backbone: str | None = None,
        half_life: float | None = None,
        topic: str | None = None,
        kafka_config: Location | None = None,
        **options: Any,
    ) -> None:
        store = Store(model)
        if not store.versions() or half_life is not None:
            with suppress(Busy), Jobs(store).alone(LEARN):
                open_or_create(store, backbone, half_life)
        super().__init__(model, backbone=backbone, **options)
        self._topic, self._config = topic, kafka_config
        self._writer = Writer(self.store)
        self.sent_to: str | None = None  # the topic that took the last change, if any

    @property
    def classes(self) -> dict[str, int]:
        """Images by label."""
        return self.store.manifest().counts

    def learn(
        self,
        image: ImageLike,
        label: str | int,
        *,
        id: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> str:
        """Learn a path, an image file's bytes or a PIL image. Returns its id."""
        record = _record(image, label, id=id, metadata=dict(metadata or {}))
        self.submit([record])
        return record.identity

    def learn_many(self, images: Iterable[ImageLike], label: str | int) -> list[str]:
        """Learn several images of a class in one snapshot: all of them, or if one is bad, none."""
        records = [_record(image, label) for image in images]
        self.submit(records)
        return [record.identity for record in records]

    def relabel(self, id: str, label: str | int) -> None:
        self.submit([LabelledImage(id=id, label=clean_label(label), correction=True)])

    def retract(self, id: str) -> None:
        """Take an image out of the model. Only a correction brings it back."""
        self.submit([LabelledImage(id=id, correction=True)])

    def forget(self, label: str | int) -> None:
        """Remove a class and erase its images. It can be taught anew."""
        self.submit([LabelledImage(label=class_of(self.store.manifest(), label), forget=True)])

    def rename(self, label: str | int, to: str | int) -> None:
        """Rename a class, or fold it into another. The old name goes on working."""
        manifest = self.store.manifest()
        old, new = class_of(manifest, label), clean_label(to)
        if (meant := Names(manifest.events).name(new)) not in (old, new):
            raise BadRecord(
                f"{new!r} is a former name of {meant!r}; to fold into it, use that name"
            )
        self.submit([LabelledImage(label=old, rename_to=new)])

    def submit(self, records: Sequence[LabelledImage]) -> None:
        """Apply records, all or none."""
        for record in records:
            record.check()
        topic, deadline = self._topic, time.monotonic() + WAIT_SECONDS
        while topic is None:
            try:
                self._write(records)
                self.sent_to = None
                return
            except Busy as busy:
                topic = busy.job.topic if busy.job else None
                if topic is None and time.monotonic() > deadline:
                    raise
                time.sleep(0 if topic else 0.1)
        from srda_producers.sender import Sender

        for record in records:  # the learner would reject it later, where nobody is looking
            if record.image is not None:
                picture(record.image, (8, 8))
        with Sender(topic, config=self._config) as sender:
            for record in records:
                sender.send_record(record)
        self.sent_to = topic

    def _write(self, records: Sequence[LabelledImage]) -> None:
        def embedded(stamp: Stamp) -> EmbeddedChunk:
            items = [Item(record) for record in records]
            chunk = embed_chunk(Chunk(stamp, items), self.embedder, self.store.manifest().half_life)
            for letter in chunk.rejects:
                raise BadRecord(
                    f"{letter.source}: {letter.reason}" if letter.source else letter.reason
                )
            # In a stream its image might yet come; here it can only be a mistake.
            claims = chunk.claims
            by_id = {c.key: c.id for c in claims_of(claims.filter(claims["digest"].is_null()))}
            known = {key for key, each in ledger.index.get(list(by_id)).items() if each.digest}
            known.update(claims["key"].filter(claims["digest"].is_valid()).to_pylist())
            for key in by_id.keys() - known:
                raise Unknown(f"the model has no image with the id {by_id[key]!r}")
            return chunk

        with self._writer.turn() as ledger:
            self._writer.write(embedded, len(records))


def _record(image: ImageLike, label: str | int, **fields: Any) -> LabelledImage:
    data, source = file_bytes(image), source_of(image)
    return LabelledImage(image=data, label=clean_label(label), source=source, **fields)
