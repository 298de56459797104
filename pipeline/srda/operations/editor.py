"""Make a change by whichever way is open: straight into the model, or through a learner's topic."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from srda.backbone.embedder import Embedder
from srda.hosts.inline import Writer
from srda.ledger.edit_checks import Refused, refusal
from srda.ledger.image_state import decide, digest_of
from srda.ledger.names import Names, Unknown, no_class
from srda.ledger.outcomes import Outcome
from srda.ledger.receipts import Receipt, Receipts
from srda.stages.embed import embed_chunk
from srda.stages.ledger import Ledger
from srda.stages.messages import EmbeddedChunk
from srda.store.edits import Action, Cut, Edit, reached
from srda.store.jobs import LEARN, Busy, Jobs
from srda.store.manifest import Manifest
from srda.store.store import Location, Store
from srda.stream.chunks import Chunk, Item, Position, Stamp
from srda_schemas import BadRecord, Change, LabelledImage
from srda_schemas.records import new_change_id

WAIT_SECONDS = 10  # for a learner of files to finish, or for a learner of a topic to apply an edit
_LAST = 2**62  # a time after every edit's
_PROGRESS_RECORDS = 256

Progress = Callable[[int, int], None]  # is told how many records are embedded, and of how many


class Editor:
    def __init__(
        self, store: Store, embedder: Embedder, topic: str | None, config: Location | None
    ) -> None:
        self._store, self._embedder, self._topic, self._config = store, embedder, topic, config
        self._writer = Writer(store)
        self._queued: list[tuple[Edit, Receipts]] = []  # its own edits, which the next builds on
        self._history = ""

    def decide(self, records: Sequence[LabelledImage], progress: Progress | None = None) -> Receipt:
        """Submit records about images as a person's decision, which beats what came before."""
        change = _change(self._store.manifest(), parts=len(records))
        parts = [replace(each, change=replace(change, part=at)) for at, each in enumerate(records)]
        return self.submit(parts, progress=progress)

    def edit(
        self, action: Action, label: str, to: str | None = None, *, revision: str | None = None
    ) -> Receipt:
        """Edit a class as it is now, or as it was at `revision`. Raises if that is refused."""
        manifest, names = self._store.read(lambda found: (found, self._names(found)))
        touched = {name for edit, _ in self._queued for name in (edit.label, edit.to)}
        seen = manifest.counts.keys() | touched
        # A class that only an unread edit has made can still be renamed, as the last of a swap is.
        if revision is None and (label in seen or action == "forget"):
            revision = names.revision(label)
        change = replace(
            _change(manifest),
            revision=revision,
            into=names.revision(to) if to and to in seen else "",
            alias=action == "alias",
            drop_alias=action == "drop_alias",
        )
        edit = Edit(id=change.id, action=action, label=label, to=to, time=_LAST, cut=Cut(time=0))
        if problem := refusal(edit.model_copy(update={"revision": revision}), names, None):
            raise problem
        record = LabelledImage(label=label, rename_to=to, forget=action == "forget", change=change)
        receipt = self.submit([record], absent=label not in seen and action != "drop_alias")
        receipt = self.await_learner(receipt)
        if receipt.status == "refused":
            raise Refused(receipt.outcomes[0].reason)
        if receipt.status == "queued":
            self._queued.append((edit, Receipts(self._store, change.id)))
        return receipt

    def await_learner(self, receipt: Receipt) -> Receipt:
        """Follow a queued change for a short while, if a learner is there to apply it."""
        running = receipt.change and any(job.topic for job in Jobs(self._store).list(LEARN))
        return self.follow(receipt, WAIT_SECONDS) if running else receipt

    def follow(self, receipt: Receipt, seconds: float) -> Receipt:
        if not receipt.change:
            return receipt
        found = Receipts(self._store, receipt.change).wait(seconds).outcomes
        outcomes = [
            replace(new, id=old.id) for new, old in zip(found, receipt.outcomes, strict=False)
        ]
        return replace(receipt, outcomes=outcomes) if found else receipt

    def submit(
        self,
        records: Sequence[LabelledImage],
        *,
        absent: bool = False,
        progress: Progress | None = None,
    ) -> Receipt:
        """All or none. `absent` says that the newest snapshot lacks the class that they edit."""
        for record in records:
            record.check()
        topic, deadline = self._topic, time.monotonic() + WAIT_SECONDS
        while topic is None:
            try:
                return self._write(records, progress)
            except Busy as busy:
                topic = busy.job.topic if busy.job else None
                if topic is None and time.monotonic() > deadline:
                    raise
                time.sleep(0 if topic else 0.1)
        receipt = self._send(records, topic, absent)
        if progress:
            progress(len(records), len(records))
        return receipt

    def _names(self, manifest: Manifest) -> Names:
        if manifest.history != self._history:  # a rollback takes receipts with it
            self._history, self._queued = manifest.history, []
        self._queued = [each for each in self._queued if not each[1].outcomes(manifest)]
        own = (e.model_copy(update={"time": _LAST + at}) for at, (e, _) in enumerate(self._queued))
        return Names([*manifest.edits, *own])

    def _send(self, records: Sequence[LabelledImage], topic: str, absent: bool) -> Receipt:
        from srda_producers.sender import Sender

        # The learner would reject a bad one later, and learn the rest.
        decoded = self._embedder.spec.network is not None
        for record in records:
            if decoded and record.image is not None:
                try:
                    self._embedder.pixels(record)
                except BadRecord as error:
                    raise _bad(record.source, str(error)) from error
        unseen = [replace(each, image=None) if decoded else each for each in records]
        self._embedded(Stamp("", 0, 0, 0, Position({}, {})), unseen)
        with Sender(topic, config=self._config) as sender:
            if absent and _has_read(self._store.manifest(), records[0], *sender.end_offsets()):
                raise no_class(records[0].label or "")
            sender.send_together(records)
        change = records[0].change if records else None
        outcomes = [Outcome("queued", id=_id(record)) for record in records]
        return Receipt(outcomes, change.id if change else None, topic)

    def _write(self, records: Sequence[LabelledImage], progress: Progress | None) -> Receipt:
        with self._writer.turn() as ledger:
            chunk = self._embedded(self._writer.next_stamp(len(records)), records, progress)
            _check(chunk, ledger)
            decided = self._writer.write(chunk)
        about_images = [each for each in records if not each.about_class]
        outcomes = (
            replace(decided.get(at) or Outcome("learned", each.label), id=id)
            for at, (each, id) in enumerate(
                zip(about_images, chunk.upserts["id"].to_pylist(), strict=True)
            )
        )
        return Receipt(
            [Outcome("applied") if each.about_class else next(outcomes) for each in records]
        )

    def _embedded(
        self, stamp: Stamp, records: Sequence[LabelledImage], progress: Progress | None = None
    ) -> EmbeddedChunk:
        manifest, parts = self._store.manifest(), [EmbeddedChunk(stamp)]
        step = _PROGRESS_RECORDS if progress else max(1, len(records))
        for start in range(0, len(records), step):
            chunk = Chunk(stamp, list(map(Item, records[start : start + step])))
            part = embed_chunk(
                chunk, self._embedder, manifest.half_life, pictures=manifest.pictures
            )
            for letter in part.rejects:
                raise _bad(letter.source, letter.reason)
            parts.append(part)
            if progress:
                progress(start + len(chunk.items), len(records))
        return EmbeddedChunk.join(parts)


def _check(chunk: EmbeddedChunk, ledger: Ledger) -> None:
    """Raise, before anything is written, if the ledger would refuse part of the chunk."""
    for item in chunk.edits:
        if (edit := ledger.edits.edit(item, chunk.stamp)).cut.positioned and (
            problem := refusal(edit, ledger.names, ledger.states)
        ):
            raise problem
    if not ledger.within_class_limit(chunk.upserts).all():
        raise BadRecord(Ledger.ONE_CLASS_TOO_MANY.reason)
    # In a stream an id's image might yet come; here a correction without one can only be a mistake.
    bare = chunk.upserts["digest"].is_null()
    if ids := set(chunk.upserts["id"].filter(bare).to_pylist()):
        ids -= set(chunk.upserts["id"].filter(~bare.to_numpy()).to_pylist())
        by_key = {digest_of(id.encode()): id for id in ids}
        states = ledger.index.get(list(by_key))
        for key, id in by_key.items():
            if key not in states or not decide(states[key].claims, ledger.names).digest:
                raise Unknown(f"the model has no image with the id {id!r}")


def _has_read(manifest: Manifest, edit: LabelledImage, topic_id: str, ends: list[int]) -> bool:
    """Whether the model is up to date with the topic, and still lacks the edit's class."""
    offsets = manifest.topics[topic_id].offsets if topic_id in manifest.topics else {}
    read = reached(ends, offsets)
    # One that was emptied may hold retracted images to erase, which only the learner can tell.
    emptied = edit.forget and edit.label in manifest.classes
    return read and not manifest.waiting and not emptied and edit.label not in manifest.counts


def _change(manifest: Manifest, parts: int = 1) -> Change:
    id = new_change_id(manifest.version)
    return Change(id=id, parts=parts, history=manifest.history, chunk=manifest.chunk)


def _id(record: LabelledImage) -> str | None:
    return None if record.about_class else record.identity


def _bad(source: str, reason: str) -> BadRecord:
    return BadRecord(f"{source}: {reason}" if source else reason)
