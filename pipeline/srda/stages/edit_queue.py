"""Edits of classes wait until all that was sent before them has been read, and then apply in order.

Only then is it known whether their class exists, and only then may forgotten images be erased.
"""

from collections.abc import Callable
from typing import Any

from srda.ledger.edit_checks import States, refusal
from srda.ledger.names import Names
from srda.ledger.outcomes import Outcome, receipt_key
from srda.stages.messages import EmbeddedChunk
from srda.store.edits import Action, Cut, Edit, reached, timed_edit
from srda.store.manifest import Manifest
from srda.stream.chunks import Item, Position, Stamp
from srda_schemas import Change, DeadLetter, LabelledImage, now

# `srda embed` passes nothing on for some offsets, such as the ends of transactions. After this
# long without a record, what has not arrived from it is taken to be of that kind.
QUIET_SECONDS = 600


class EditQueue:
    def __init__(self, manifest: Manifest) -> None:
        self._history, self._heard = manifest.history, manifest.time
        self._timed: list[Edit] = []  # this chunk's with no position, which wait for nothing
        self.restore({name: getattr(manifest, name) for name in _FIELDS})
        caught_up = not (manifest.backlog or self.waiting or self.erasing)
        self.settled_chunk = manifest.chunk if caught_up else -1

    def fields(self) -> dict[str, Any]:
        """The manifest's fields that hold this state."""
        state = self.names.edits, list(self.waiting), self._upstream, self.erasing
        return dict(zip(_FIELDS, state, strict=True))

    def restore(self, fields: dict[str, Any]) -> None:
        self.names, self.waiting = Names(fields["edits"]), list[Edit](fields["waiting"])
        self._upstream: dict[str, dict[int, int]] = fields["upstream"]
        self.erasing: bool = fields["erasing"]

    def cut(self, change: Change, time: int, stamp: Stamp, partition: int, offset: int) -> Cut:
        """Of a change in this chunk, which was read at this place if the source is a topic."""
        position = stamp.position
        if not position.topic_id:
            return Cut(time=time, chunk=stamp.chunk, positioned=True)
        saw_model = change.history == self._history
        return Cut(
            time=time,
            chunk=change.chunk if saw_model else stamp.chunk,
            topic=change.topic_id or None,
            offsets=tuple(change.offsets),
            read_from=position.topic_id,
            positioned=True,
            waited=not saw_model and offset < position.first_ends.get(partition, 0),
        )

    def edit(self, item: Item, stamp: Stamp) -> Edit:
        record, at = item.record, item.origin
        assert isinstance(record, LabelledImage) and record.label
        time, change = record.timestamp, record.change
        if not change:
            edit = timed_edit(time, record.label, record.rename_to)
            return edit.model_copy(update={"cut": Cut(time=time, chunk=stamp.chunk)})
        action: Action = "alias" if change.alias else "rename"
        return Edit(
            id=change.id,
            action="forget" if record.forget else "drop_alias" if change.drop_alias else action,
            label=record.label,
            to=record.rename_to,
            time=time,
            cut=self.cut(change, time, stamp, *((at.partition, at.offset) if at else (0, 0))),
            revision=change.revision,
            into=change.into,
            origin=at,
        )

    def receive(self, chunk: EmbeddedChunk, has_receipt: Callable[[bytes], bool]) -> None:
        """Take in a chunk's edits, each once, and note how far `srda embed` has come."""
        for item in chunk.edits:
            edit = self.edit(item, chunk.stamp)
            known = (*self.names.edits, *self.waiting, *self._timed)
            if all(edit.id != each.id for each in known) and not has_receipt(
                receipt_key(edit.id, 0)
            ):
                (self.waiting if edit.cut.positioned else self._timed).append(edit)
        places = [(at.topic_id, at.partition, at.offset) for i in chunk.edits if (at := i.upstream)]
        if chunk.upserts["upstream_topic"].null_count < chunk.upserts.num_rows:
            groups = chunk.upserts.group_by(["upstream_topic", "upstream_partition"])
            last = groups.aggregate([("upstream_offset", "max")]).drop_null().to_pylist()
            places += (tuple(row.values()) for row in last)
        for topic, partition, offset in places:
            reached = self._upstream.get(topic, {})
            reached = reached | {partition: max(reached.get(partition, 0), offset + 1)}
            self._upstream = self._upstream | {topic: reached}

    def any_due(self, stamp: Stamp) -> bool:
        return bool(self._timed or self._due(stamp.position))

    def apply(
        self, stamp: Stamp, states: States
    ) -> tuple[list[tuple[Change, Outcome]], list[DeadLetter]]:
        """Apply or refuse each edit whose turn has come. Gives their outcomes, and the refusals."""
        if self._timed:
            self.names, self._timed = Names([*self.names.edits, *self._timed]), []
        outcomes, letters = [], []
        for edit in self._due(stamp.position):
            self.waiting.remove(edit)
            cut = edit.cut
            # Where the offsets are another topic's, what came before the edit may yet arrive.
            problem = refusal(edit, self.names, states if cut.topic == cut.read_from else None)
            if problem:
                what = f"{edit.action.replace('_', ' ')} {edit.label!r}"
                letters.append(DeadLetter(reason=str(problem), source=what, origin=edit.origin))
                outcomes.append((Change(id=edit.id), Outcome("refused", reason=str(problem))))
                continue
            earlier = (e.time for e in self.names.edits if e.cut.positioned or not cut.read_from)
            update = {"time": max(min(edit.time, now()), max(earlier, default=-1) + 1)}
            applied = edit.model_copy(update=update | dict.fromkeys(["revision", "into", "origin"]))
            self.names = Names([*self.names.edits, applied])
            self.erasing |= edit.action == "forget"
            outcomes.append((Change(id=edit.id), Outcome("applied")))
        return outcomes, letters

    def finish(self, stamp: Stamp) -> bool:
        """End a chunk. True if it is the one to erase what has been forgotten."""
        if stamp.records:
            self._heard = now()
        if stamp.position.backlog:
            return False
        erase = self.erasing and _all_arrived(self.names.edits, self._upstream, self._heard)
        self.erasing &= not erase
        if not (self.waiting or self.erasing):
            self.settled_chunk = stamp.chunk
        return erase

    def _due(self, position: Position) -> list[Edit]:
        """Those of the source that is being read, up to the first that must still wait."""
        due = []
        for edit in self.waiting:
            if edit.cut.read_from == position.topic_id:
                if edit.cut.topic == position.topic_id and not reached(
                    edit.cut.offsets, position.offsets
                ):
                    break
                due.append(edit)
        return due


_FIELDS = ("edits", "waiting", "upstream", "erasing")


def erasure_waits(manifest: Manifest) -> bool:
    """Whether a chunk is needed, even an empty one, to erase forgotten images."""
    if manifest.blanking or manifest.sweeping:
        return True
    ready = manifest.erasing and not manifest.backlog
    return ready and _all_arrived(manifest.edits, manifest.upstream, manifest.time)


def _all_arrived(edits: list[Edit], upstream: dict[str, dict[int, int]], heard: int) -> bool:
    """Whether `srda embed` has passed on all that was sent before the last forget."""
    cut = next((edit.cut for edit in reversed(edits) if edit.action == "forget"), None)
    if not cut or cut.topic not in upstream or now() > heard + QUIET_SECONDS * 10**6:
        return True
    return reached(cut.offsets, upstream[cut.topic])
