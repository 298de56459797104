"""Decide, for the commit stage, which packs of pictures a snapshot names."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from srda.stages.messages import Entry
from srda.stats.rows import Array
from srda.store.manifest import Manifest, Pack
from srda.store.packs import PACK_BYTES, among, read_indexes, read_pack, short, write_packs
from srda.store.snapshot import Snapshot
from srda.store.store import REWRITE_BYTES, Store

# Packs under this size are joined once there are more than a few, so that the count of files grows
# with bytes. A worker that is kept busy writes larger ones, which are never read here.
SEALED_BYTES = PACK_BYTES // 4
MAX_UNSEALED = 8
MAX_REPEATS = 1 / 16  # the share of a pack that may be second copies, rather than be rewritten


class Packer:
    """Holds 8 bytes a picture, from the first time that it needs them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._digests: dict[Pack, Array] = {}

    def added(self, old: Manifest, entries: Sequence[Entry]) -> list[Pack]:
        """The old packs, and the pictures that are new in those that the entries' workers wrote.

        A worker's pack that is not named here is collected like any file that is out of date.
        """
        packs, version = list(old.packs), old.version + 1
        offered = [(pack, entry.digests) for entry in entries for pack in entry.packs]
        if not offered:
            return packs
        self._load([*packs, *(pack for pack, _ in offered)])
        for pack, in_ledger in offered:
            own, held = self._digests[pack], self._all(packs)
            wanted, repeats = among(own, in_ledger), among(own, held[among(held, own)])
            if wanted.all() and repeats.mean() <= MAX_REPEATS:
                packs.append(pack)
            else:
                packs += self._rewritten(pack, wanted & ~repeats, version)
        unsealed = [pack for pack in packs if pack.size < SEALED_BYTES]
        if len(unsealed) > MAX_UNSEALED:
            pictures = (each for pack in unsealed for each in read_pack(self._store, pack))
            packs = [pack for pack in packs if pack.size >= SEALED_BYTES]
            packs += write_packs(self._store, pictures, version=version)
        return packs

    def sweep(self, manifest: Manifest) -> Iterator[Manifest]:
        """Drop each picture whose image has left the ledger. Gives the snapshots to commit in turn.

        Each rewrites only a few packs, since a full disk has no room for a second copy of all.
        """
        self._load(packs := list(manifest.packs))
        tables = (table for _, table in Snapshot(self._store, manifest).ledger())
        in_ledger = _joined(short(table["digest"].drop_null()) for table in tables)
        lost = np.setdiff1d(self._all(packs), in_ledger)
        due = [pack for pack in packs if np.isin(self._digests[pack], lost).any()]
        while manifest.sweeping:
            self._store.file_system.reserve(0)
            version, room = manifest.version + 1, REWRITE_BYTES
            while due and room > 0:
                pack = due.pop()
                at, room = packs.index(pack), room - pack.size
                kept = ~np.isin(self._digests[pack], lost)
                packs[at : at + 1] = self._rewritten(pack, kept, version)
            update = {"version": version, "undo": version, "packs": list(packs)}
            yield (manifest := manifest.model_copy(update=update | {"sweeping": bool(due)}))

    def _rewritten(self, pack: Pack, kept: Array, version: int) -> list[Pack]:
        """With only the pictures of this mask."""
        if not kept.any():
            return []
        found = zip(read_pack(self._store, pack), kept, strict=True)
        return write_packs(self._store, (each for each, keep in found if keep), version=version)

    def _all(self, packs: Sequence[Pack]) -> Array:
        self._read([pack for pack in packs if pack not in self._digests])
        return _joined(self._digests[pack] for pack in packs)

    def _load(self, packs: Sequence[Pack]) -> None:
        """Hold the digests of these packs, and of no others."""
        self._digests = {pack: self._digests[pack] for pack in packs if pack in self._digests}
        self._read([pack for pack in packs if pack not in self._digests])

    def _read(self, packs: Sequence[Pack]) -> None:
        for pack, index in zip(packs, read_indexes(self._store, packs), strict=True):
            self._digests[pack] = short(index["digest"])


def _joined(parts: Iterable[Array]) -> Array:
    return np.concatenate([np.empty(0, np.uint64), *parts])
