"""Kept pictures. They lie in packs of many, and each is found by its image's digest.

A pack is an index followed by the pictures in that order. The pack's name holds the checksum of the
index, and the index that of each picture, so one picture can be read and verified alone.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from srda.stats.rows import Array
from srda.store.file_names import checksum, pack_checksum, pack_name, path_of
from srda.store.manifest import Manifest, Pack
from srda.store.store import REWRITE_BYTES, Store
from srda.store.tables import fixed

Digests: TypeAlias = Iterable[bytes] | Array | pa.ChunkedArray

PACK_BYTES = REWRITE_BYTES  # a pack is cut here, since erasing one picture rewrites all of it
DIGEST = np.dtype("V16")
INDEX = np.dtype([("digest", DIGEST), ("size", "<u4"), ("crc", "<u4")])
_GAP_BYTES = 2**17  # reading past this much costs less than another request
_READERS = 8


def pack_bytes(pictures: Mapping[bytes, bytes]) -> bytes:
    """Of pictures by their images' digests."""
    index = [(digest, len(data), zlib.crc32(data)) for digest, data in pictures.items()]
    return b"".join([np.array(index, INDEX).tobytes(), *pictures.values()])


def write_packs(
    store: Store, pictures: Iterable[tuple[bytes, bytes]], *, version: int = 0, chunk: int = 0
) -> list[Pack]:
    """Stage these digests' pictures, for the snapshot of this version or that holds this chunk."""
    packs = []
    for group in _grouped(pictures):
        data = pack_bytes(group)
        name = pack_name(version, chunk, data[: INDEX.itemsize * len(group)])
        store.stage({name: data})
        packs.append(Pack(name, len(group), len(data)))
    return packs


def copy_packs(source: Store, manifest: Manifest, target: Store) -> list[Pack]:
    """Stage a snapshot's pictures for the first snapshot of another model."""
    present, copies = set(target.file_system.list("pictures")), []
    for pack in manifest.packs:
        name = pack_name(0, 0, read_index(source, pack).tobytes())
        if name not in present:
            target.stage({name: pack_bytes(dict(read_pack(source, pack)))})
        copies.append(pack._replace(file=name))
    return copies


def read_index(store: Store, pack: Pack) -> Array:
    wanted = pack_checksum(pack.file)
    data = store.part(pack.file, 0, INDEX.itemsize * pack.pictures)
    if checksum(data) != wanted:
        raise store.damaged(path_of(pack.file))
    return np.frombuffer(data, INDEX)


def read_indexes(store: Store, packs: Iterable[Pack]) -> Iterator[Array]:
    with ThreadPoolExecutor(_READERS) as pool:
        yield from pool.map(partial(read_index, store), packs)


def read_pack(store: Store, pack: Pack, *, salvage: bool = False) -> Iterator[tuple[bytes, bytes]]:
    """Each digest with its picture. With `salvage`, a damaged picture is left out."""
    return _read(store, pack, read_index(store, pack), np.arange(pack.pictures), salvage)


def short(digests: Digests) -> Array:
    """The first 64 bits of each, which are enough to tell a model's pictures apart."""
    return np.ascontiguousarray(_array(digests)).view("<u8")[::2].copy()


def among(values: Array, others: Array) -> Array:
    """As `np.isin`, without sorting `values`. It is quick when `others` are few."""
    return pc.is_in(values, pa.array(others)).to_numpy(zero_copy_only=False)


def pictured(store: Store, manifest: Manifest, digests: Digests) -> Array:
    """A mask of the digests whose pictures a snapshot has."""
    (pictures := Pictures(store)).follow(manifest)
    return pictures.has(digests)


class Pictures:
    """Reads the pictures of one snapshot after another. It holds 24 bytes for each."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # The packs, their indexes end to end, and where each begins. Replaced whole, for threads.
        self._state: tuple[Sequence[Pack], Array, Array] = [], np.empty(0, INDEX), np.zeros(1, int)

    def follow(self, manifest: Manifest) -> None:
        """Read only the indexes of the packs that are new."""
        packs, index, starts = self._state
        if manifest.packs != packs:
            known = {pack: index[starts[at] : starts[at + 1]] for at, pack in enumerate(packs)}
            new = [pack for pack in manifest.packs if pack not in known]
            known |= zip(new, read_indexes(self._store, new), strict=True)
            index = np.concatenate([index[:0], *(known[pack] for pack in manifest.packs)])
            starts = np.cumsum([0, *(pack.pictures for pack in manifest.packs)])
            self._state = manifest.packs, index, starts

    def places(self, digests: Digests) -> Array:
        """Each picture's place in storage order, or -1 where there is none."""
        return _places(self._state[1], _array(digests))

    def has(self, digests: Digests) -> Array:
        return self.places(digests) >= 0

    def read(self, digests: Digests) -> Iterator[tuple[bytes, bytes]]:
        """Each digest that has a picture, once, with that picture. They come in storage order."""
        packs, index, starts = self._state
        places = np.unique(_places(index, _array(digests)))
        places = places[places >= 0]
        owners = np.searchsorted(starts, places, side="right") - 1
        for at in np.unique(owners).tolist():
            own = index[starts[at] : starts[at + 1]]
            yield from _read(self._store, packs[at], own, places[owners == at] - starts[at])


def _places(index: Array, digests: Array) -> Array:
    stored, wanted = short(index["digest"]), short(digests)
    hits = np.flatnonzero(among(stored, wanted))
    found = pc.index_in(wanted, pa.array(stored[hits])).fill_null(-1).to_numpy()
    return np.r_[hits, -1][found]


def _read(
    store: Store, pack: Pack, index: Array, places: Array, salvage: bool = False
) -> Iterator[tuple[bytes, bytes]]:
    """The pictures at these ascending places of one pack. Neighbours share one read."""
    ends = index.nbytes + index["size"].cumsum(dtype=np.int64)
    starts = ends - index["size"]
    gaps = starts[places[1:]] - ends[places[:-1]]
    for run in np.split(places, np.flatnonzero(gaps > _GAP_BYTES) + 1):
        first = int(starts[run[0]])
        data = store.part(pack.file, first, int(ends[run[-1]]))
        for (digest, size, crc), at in zip(index[run].tolist(), starts[run] - first, strict=True):
            if zlib.crc32(picture := data[at : at + size]) == crc and len(picture) == size:
                yield digest, picture
            elif not salvage:
                raise store.damaged(path_of(pack.file))


def _grouped(pictures: Iterable[tuple[bytes, bytes]]) -> Iterator[dict[bytes, bytes]]:
    group: dict[bytes, bytes] = {}
    size = 0
    for digest, data in pictures:
        group[digest], size = data, size + len(data)
        if size >= PACK_BYTES:
            yield group
            group, size = {}, 0
    if group:
        yield group


def _array(digests: Digests) -> Array:
    if isinstance(digests, pa.ChunkedArray):
        return fixed(digests, DIGEST)
    return digests if isinstance(digests, np.ndarray) else np.frombuffer(b"".join(digests), DIGEST)
