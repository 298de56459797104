"""The ids that one chunk touches: their new states, and the signed rows that lead there."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from srda.ledger.image_state import NOTHING, ImageState, Verdict, decide, settled
from srda.ledger.names import Names
from srda.ledger.outcomes import Outcome, outcome_of
from srda.ledger.upserts import Upsert
from srda.store.claims import Claim, Kind, Via
from srda.store.edits import Cut
from srda.store.tables import Row

MAX_CLAIMS = 64  # about one id; past this, those that have lost are dropped even under a backlog

RowsByNumber = Callable[[Collection[int]], pa.Table]


@dataclass
class _Touched:
    old: ImageState
    new: ImageState
    images: dict[bytes, Upsert] = field(default_factory=dict)  # that this chunk brought, by digest


class Batch:
    """`names` are from before the chunk. No unread edit precedes a claim of `settled_chunk`."""

    def __init__(self, names: Names, settled_chunk: int) -> None:
        self._names, self._settled_chunk = names, settled_chunk
        self._touched: dict[bytes, _Touched] = {}
        self._steps: dict[int, tuple[Claim, ImageState, ImageState]] = {}
        self.buried = False  # some image is now forgotten, and waits to be erased

    def touch(self, states: Iterable[tuple[bytes, ImageState]]) -> None:
        for key, state in states:
            self._touched.setdefault(key, _Touched(state, state))

    def states(self) -> dict[bytes, ImageState]:
        return {key: each.new for key, each in self._touched.items()}

    @property
    def conflicts(self) -> int:
        return sum(each.new.contested - each.old.contested for each in self._touched.values())

    def add(self, number: int, upsert: Upsert, cut: Cut | None) -> None:
        """Enter the chunk's upsert of this number. With a cut, it outranks all that came before."""
        touched = self._touched.setdefault(upsert.key, _Touched(NOTHING, NOTHING))
        before, claim = touched.new, upsert.claim
        if cut:
            times = (old.time for old in before.claims if _precedes(old, claim, cut))
            claim = claim._replace(time=max(claim.time, max(times, default=-1) + 1))
        rows = {old.digest: old.row for old in (*touched.old.claims, *before.claims)}
        if claim.digest and (upsert.vector or claim.digest in rows):
            touched.images.setdefault(claim.digest, upsert)
            claim = claim._replace(row=rows.get(claim.digest, -1))
        else:  # any digest is of a file that was passed over as known, and dropped since
            claim = claim._replace(digest=None)
        state = before
        if len(state.claims) >= MAX_CLAIMS or (
            len(state.claims) > 1 and max(old.chunk for old in state.claims) <= self._settled_chunk
        ):
            state = settled(state, self._names, claim)
        after = state.plus(claim)
        after = after._replace(contested=after.contested or upsert.contested)
        touched.new = before if self._repeats(claim, before, after) else after
        self._steps[number] = claim, before, touched.new

    def outcomes(self, names: Names) -> Iterator[tuple[int, Outcome]]:
        """By the upserts' numbers, with classes called as they are after the chunk."""
        for number, (claim, before, after) in self._steps.items():
            then, now = (decide(state.claims, names) for state in (before, after))
            yield number, outcome_of(claim, then, now, names)

    def rows(self, names: Names, start: int, read: RowsByNumber, *, aging: bool) -> list[Row]:
        """The ledger rows, numbered from `start`. Only if `aging` does an image's time matter."""
        plans = []
        for key, touched in self._touched.items():
            was, now = decide(touched.old.claims, self._names), decide(touched.new.claims, names)
            moved = _held(was, aging) != _held(now, aging)
            self.buried |= now.buried_image or was.buried_image
            if moved or touched.new != touched.old:
                plans.append((key, touched, was, now, moved))
        images = (each.first_image for _, _, *both, moved in plans if moved for each in both)
        wanted = sorted({image.row for image in images if image and image.row >= 0})
        found = read(wanted).drop_columns(["claims", "contested"]).to_pylist()
        stored = dict(zip(wanted, (Row(**fields) for fields in found), strict=True))

        rows: list[Row] = []
        for key, touched, was, now, moved in plans:
            if moved and was.label and was.first_image:
                # The stored vector, never a new one: only it cancels exactly what was learned.
                held = stored[was.first_image.row]
                rows.append(Row(key, held.id, -1, held.label, held.vector, held.time))
            # An image that has lost for good is not stored.
            unstored = {claim.digest for claim in touched.new.claims if claim.row < 0}
            new = {d: _image_row(each) for d, each in touched.images.items() if d in unstored}
            if (image := now.first_image) and image.digest and (moved or image.digest in new):
                row = new.pop(image.digest, None) or stored[image.row]
                if sent := touched.images.get(image.digest):  # a file that has moved has a new path
                    row = row._replace(
                        source=sent.source or row.source, metadata=sent.metadata or row.metadata
                    )
                sign = int(now.label is not None)
                new[image.digest] = row._replace(sign=sign, label=now.label, time=image.time)
            numbers: dict[bytes | None, int] = {
                digest: at for at, digest in enumerate(new, start + len(rows))
            }
            claims = [c._replace(row=numbers.get(c.digest, c.row)) for c in touched.new.claims]
            rows += new.values() or [Row(key)]
            rows[-1] = rows[-1]._replace(claims=claims, contested=touched.new.contested)
        return rows

    def _repeats(self, claim: Claim, before: ImageState, after: ImageState) -> bool:
        """Whether the claim can be dropped, so that learning something again writes nothing."""
        if claim.topic:  # it may yet turn out to follow an edit, unless it is the very same record
            return any(_sending(old) == _sending(claim) for old in before.claims)
        if before.contested != after.contested:
            return False
        if claim.via != Via.LOCAL and _said(claim) not in map(_said, before.claims):
            return False
        then, now = (decide(state.claims, self._names) for state in (before, after))
        return _gist(then) == _gist(now)


def _precedes(old: Claim, new: Claim, cut: Cut) -> bool:
    same_partition = new.topic and (old.topic, old.partition) == (new.topic, new.partition)
    return bool(same_partition) or cut.covers(old)


def _said(claim: Claim) -> tuple[object, ...]:
    return claim.kind, claim.label, claim.time, claim.digest


def _sending(claim: Claim) -> tuple[object, ...]:
    if claim.upstream_topic:
        return claim.upstream_topic, claim.upstream_partition, claim.upstream_offset, claim.time
    return claim.topic, claim.partition, claim.offset, claim.time


def _gist(verdict: Verdict) -> list[object]:
    """All of a verdict that can matter to later records, but for the times."""
    said = [claim and (claim.kind == Kind.DELETED, claim.label) for claim in verdict.labelling]
    return [verdict.label, verdict.digest, *said]


def _held(verdict: Verdict, aging: bool) -> tuple[object, ...] | None:
    if not (verdict.label and verdict.first_image):
        return None
    return verdict.label, verdict.digest, aging and verdict.first_image.time


def _image_row(upsert: Upsert) -> Row:
    key, id, vector, source, metadata, *_, claim, box = upsert
    return Row(key, id, 0, None, vector, claim.time, claim.digest, source, metadata, box)
