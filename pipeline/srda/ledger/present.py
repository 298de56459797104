"""Tell the ledger rows that describe a model as it is now from those that are only its history."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from srda.ledger.image_state import ImageState, settled
from srda.ledger.names import Names
from srda.stats.rows import Array
from srda.store.claims import Claim
from srda.store.packs import Pictures
from srda.store.snapshot import Snapshot
from srda.store.tables import LEDGER, blanked, fixed, signs_of

_SIGNED, _STATE, _NOTES = ["sign", "label"], ["claims", "contested"], ["dead_letter", "receipt"]
_IMAGE = [
    name for name in LEDGER.names if name not in ("key", "vector", *_SIGNED, *_STATE, *_NOTES)
]


class Present:
    """Masks over all of a snapshot's ledger rows, and the rows with their history left out.

    A class holds the vectors of the `held` rows. The `needed` rows are those, and the images that
    a later record could still bring into a class, such as retracted ones.
    """

    def __init__(self, snapshot: Snapshot, pictures: Pictures) -> None:
        count = snapshot.manifest.ledger_rows
        keys, signs = np.zeros(count, "S16"), np.zeros(count, np.int8)
        stated, pictured = np.zeros(count, bool), np.zeros(count, bool)
        for start, table in snapshot.ledger():
            span = slice(start, start + table.num_rows)
            keys[span] = fixed(table["key"].fill_null(bytes(16)), keys.dtype)
            signs[span], stated[span] = signs_of(table), table["claims"].is_valid().to_numpy()
            pictured[span] = pictures.has(table["digest"].fill_null(bytes(16)))
        self.held = _last_of_each(keys, signs != 0) & (signs > 0)
        self._states = _last_of_each(keys, stated)

        self.needed = np.zeros(count, bool)
        self.without_picture = Counter[str]()  # the held images that have none, by class
        self._losing_images = np.zeros(count, bool)  # states that name an image with no picture
        for start, table in snapshot.ledger():
            span = slice(start, start + table.num_rows)
            states = np.flatnonzero(self._states[span])
            claims = table["claims"].take(states).combine_chunks()
            named, owners = claims.flatten().field("row").to_numpy(), claims.value_parent_indices()
            self.needed[named[named >= 0]] = True
            owners = owners.to_numpy()[(named >= 0) & ~pictured[named]]
            self._losing_images[start + states[owners]] = True
            lacking = table["label"].filter(self.held[span] & ~pictured[span])
            self.without_picture.update(lacking.to_pylist())
        self.needed &= pictured
        self._names = Names(snapshot.manifest.edits)

    def rows(self, table: pa.Table, start: int) -> pa.Table:
        """The ledger's rows from `start` on, with no vectors, and with +1 as their only sign."""
        span = slice(start, start + table.num_rows)
        columns = dict(zip(table.column_names, table.columns, strict=True))
        for names, kept in ((_IMAGE, self.needed), (_SIGNED, self.held), (_STATE, self._states)):
            part = blanked(table.select(names), ~kept[span])
            columns |= dict(zip(names, part.columns, strict=True))
        columns["vector"] = pa.nulls(table.num_rows, pa.binary())
        if len(places := np.flatnonzero(self._losing_images[span])):
            lists = columns["claims"].to_pylist()
            for at in places:
                lists[at] = self._without_lost_images([Claim(**each) for each in lists[at]])
            columns["claims"] = pa.array(lists, LEDGER.field("claims").type)
        notes = pc.or_(*(table[name].is_valid() for name in _NOTES)).to_numpy()
        return blanked(
            pa.table(columns, schema=LEDGER), ~(self.needed[span] | self._states[span] | notes)
        )

    def _without_lost_images(self, claims: list[Claim]) -> list[dict[str, object]]:
        """An image that no class holds and that has no picture goes. What was said of it stays."""
        state = settled(ImageState.of(claims, False), self._names)
        return [
            (
                each
                if each.row < 0 or self.needed[each.row]
                else each._replace(digest=None, row=-1)
            )._asdict()
            for each in state.claims
        ]


def _last_of_each(keys: Array, among: Array) -> Array:
    """A mask of each key's last row, of those in the mask `among`."""
    places = np.flatnonzero(among)[::-1]
    last = np.zeros(len(keys), bool)
    last[places[np.unique(keys[places], return_index=True)[1]]] = True
    return last
