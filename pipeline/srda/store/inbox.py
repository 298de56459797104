"""The inbox's files: unlabelled images that wait for a person, in `inbox/` beside the snapshots.

Any number of processes may change it, and none takes a lock. A writer stores its new packs of
images, then creates the next numbered index, and starts again if another writer came first.
"""

import logging
import random
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import pyarrow as pa
from pydantic import Field

from srda.store.document import Checksummed
from srda.store.file_names import file_name, numbered
from srda.store.store import Damaged, Missing, Store
from srda.store.tables import table_of

Result = TypeVar("Result")

FOLDER = "inbox"
CAP = 2000  # images
CAP_BYTES = 2**27
PACK_BYTES = 2**20  # a pack is closed at this size, and a smaller one joins the next change
_KEEP_INDEXES = 8
_PACK = re.compile(r"(\d{12})-inbox-[0-9a-f]{32}\.arrow")

log = logging.getLogger(__name__)


class Item(NamedTuple):
    id: str
    source: str
    metadata: str  # a JSON object
    box: str | None
    time: int
    vector: bytes  # little-endian float16
    picture: bytes | None
    answer: str | None  # the model's likeliest class when the image came
    by_person: bool = False  # and not from a stream, so that it is never pushed out

    @property
    def size(self) -> int:
        return sum(len(each) for each in self if isinstance(each, str | bytes))


_TYPES = {"time": pa.int64(), "by_person": pa.bool_()}
_TYPES |= dict.fromkeys(["vector", "picture"], pa.binary())
_SCHEMA = pa.schema((name, _TYPES.get(name, pa.string())) for name in Item._fields)


class Index(Checksummed):
    version: int = 0
    packs: list[str] = Field(default_factory=list)
    dismissed: list[str] = Field(default_factory=list)
    forgets: list[str] = Field(default_factory=list)


@dataclass
class Contents:
    items: dict[str, Item] = field(default_factory=dict)  # by id
    dismissed: list[str] = field(default_factory=list)  # digests of ids, the newest last
    forgets: list[str] = field(default_factory=list)  # ids of the edits that it has obeyed


class InboxFiles:
    """Keeps the packs that it has read. It is for one thread at a time."""

    def __init__(self, store: Store) -> None:
        self._store, self._files = store, store.file_system
        self._packs: dict[str, list[Item]] = {}

    def exists(self) -> bool:
        return bool(self._files.list(FOLDER))

    def read(self) -> Contents:
        return self._contents(self._newest())

    def change(self, edit: Callable[[Contents], Result]) -> Result:
        """`edit` alters the contents in place. It is called again if another writer came first."""
        while True:
            old = self._newest()
            result = edit(contents := self._contents(old))
            changed = contents != self._contents(old)
            if new := (self._commit(old, contents) if changed else old):
                self._collect(new)
                return result
            time.sleep(random.uniform(0, self._files.poll_seconds))

    def _contents(self, index: Index) -> Contents:
        items = {item.id: item for name in index.packs for item in self._packs[name]}
        return Contents(items, list(index.dismissed), list(index.forgets))

    def _newest(self) -> Index:
        """With its packs read. Damage costs only the images that it touches."""
        while True:
            if not (version := self._version()):
                return Index()
            try:
                index = self._store.document(Index, numbered(FOLDER, version))
            except (Missing, Damaged):
                packs = sorted(filter(_PACK.fullmatch, self._files.list(FOLDER)))
                index = Index(version=version, packs=packs)
            found = {name: self._packs.get(name) or self._pack(name) for name in index.packs}
            lost = [name for name, items in found.items() if not items and name not in self._packs]
            if not lost or self._version() == version:  # or a newer index has replaced them
                for name in lost:
                    log.warning("the inbox has lost the images in %s, which is damaged", name)
                self._packs = found
                return index

    def _version(self) -> int:
        return max(self._store.versions(FOLDER), default=0)

    def _pack(self, name: str) -> list[Item]:
        """Empty if it is missing or damaged."""
        with suppress(FileNotFoundError):
            data = self._files.read(f"{FOLDER}/{name}") if _PACK.fullmatch(name) else None
            if data and name == _name(int(name[:12]), data):
                return [Item(**row) for row in pa.ipc.open_file(data).read_all().to_pylist()]
        return []

    def _commit(self, old: Index, contents: Contents) -> Index | None:
        """None if another writer came first."""
        version, loose, packs = old.version + 1, dict(contents.items), {}
        for name in old.packs:
            items = self._packs[name]
            whole = all(loose.get(item.id) is item for item in items)
            if whole and sum(item.size for item in items) >= PACK_BYTES:
                packs[name] = [loose.pop(item.id) for item in items]
        files = {}
        for items in _packed(loose.values()):
            name = _name(version, data := _pack_bytes(items))
            packs[name], files[f"{FOLDER}/{name}"] = items, data
        self._files.write(files)
        new = Index(
            version=version,
            packs=list(packs),
            dismissed=contents.dismissed[-CAP:],
            forgets=contents.forgets,
        )
        try:
            self._files.put(numbered(FOLDER, version), new.to_bytes())
        except FileExistsError:
            return None
        if self._version() >= version + _KEEP_INDEXES:  # its number was free only as an old one
            return None
        self._packs = packs
        return new

    def _collect(self, index: Index) -> None:
        """Later writers use only this index's packs and their own, which have higher numbers."""
        for name in self._files.list(FOLDER):
            if pack := _PACK.fullmatch(name):
                unused = int(pack[1]) <= index.version and name not in index.packs
            else:
                unused = name[:12].isdecimal() and int(name[:12]) <= index.version - _KEEP_INDEXES
            if unused:
                self._files.delete(f"{FOLDER}/{name}")


def _name(version: int, data: bytes) -> str:
    return file_name(version, "inbox", "arrow", data)


def _packed(items: Iterable[Item]) -> Iterator[list[Item]]:
    """Oldest first, so that pushing out the oldest rewrites only one pack."""
    pack, size = [], 0
    for item in sorted(items, key=lambda item: item.time):
        pack.append(item)
        if (size := size + item.size) >= PACK_BYTES:
            yield pack
            pack, size = [], 0
    if pack:
        yield pack


def _pack_bytes(items: list[Item]) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, _SCHEMA) as writer:
        writer.write_table(table_of(items, _SCHEMA))
    return sink.getvalue().to_pybytes()
