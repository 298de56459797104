"""Which images enter the inbox, and which leave it."""

import json
import logging
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from srda.backbone.embedder import Embedder
from srda.ledger.image_state import digest_of
from srda.ledger.names import Names
from srda.stats.rows import Array
from srda.store.gallery import Gallery
from srda.store.inbox import CAP, CAP_BYTES, Contents, InboxFiles, Item
from srda.store.manifest import Manifest
from srda.store.snapshot import Snapshot
from srda.store.store import Store
from srda.store.tables import HALF
from srda_producers.imaging.rendering import passed_along
from srda_schemas import ImageRequest, Prediction, SrdaError, now

Result = TypeVar("Result")
Admission = Literal["added", "waiting", "learned", "dismissed", "full"]

SURE = 0.7  # an answer is doubtful below this probability, unless `srda tune` has set a threshold
WRITE_SECONDS = 1.0  # between writes of a stream's images

log = logging.getLogger(__name__)


def needs_a_label(answer: Prediction) -> bool:
    sure = answer.probability >= SURE if answer.accepted is None else answer.accepted
    return answer.unknown or not sure


def item_of(
    request: ImageRequest,
    vector: Array,
    answer: Prediction | None,
    embedder: Embedder,
    manifest: Manifest,
) -> Item:
    """A model that keeps no pictures of its images keeps none of these."""
    picture = None
    if manifest.pictures and request.image:
        picture = embedder.picture(request)
    elif manifest.pictures and request.picture:
        picture = passed_along(request.picture)
    return Item(
        id=request.identity,
        source=request.source,
        metadata=json.dumps(request.metadata),
        box=request.box and str(request.box),
        time=now(),
        vector=vector.astype(HALF).tobytes(),
        picture=picture,
        answer=answer.label if answer else None,
    )


class InboxQueue:
    """An image that the model has learned or forgotten is hidden at once, and erased by the next
    change. Any thread may call it.
    """

    def __init__(self, store: Store, gallery: Gallery | None = None) -> None:
        self._store, self._files = store, InboxFiles(store)
        self._gallery = gallery or Gallery(store)
        self._lock = threading.RLock()
        self._forgotten: tuple[object, set[str]] = None, set()
        self._offered: deque[Item] = deque(maxlen=CAP)
        self._writer, self._closed = ThreadPoolExecutor(1, "srda-inbox"), threading.Event()
        self._scheduled = threading.Lock()

    def items(self) -> dict[str, Item]:
        """By id."""
        with self._lock:
            self.flush()
            self._sift(contents := self._files.read())
            return contents.items

    def put(self, items: Sequence[Item]) -> list[Admission]:
        def admit(contents: Contents) -> list[Admission]:
            held = self._gallery.find([item.id for item in items])
            manifest, room = self._store.manifest(), _Room(contents)
            # An answer may be from just before its class was forgotten.
            gone = Names(manifest.edits).forgotten - manifest.counts.keys()
            found: list[Admission] = []
            for item in items:
                if item.id in held:
                    found.append("learned")
                elif item.answer in gone and not item.by_person:
                    found.append("dismissed")
                else:
                    found.append(room.admit(_as_kept(item, manifest)))
            return found

        return self._change(admit) if items else []

    def remove(self, ids: Collection[str], *, dismiss: bool = False) -> int:
        """Erase them, and give how many there were. A stream cannot bring back dismissed ones."""

        def take(contents: Contents) -> int:
            gone = [id for id in ids if contents.items.pop(id, None)]
            contents.dismissed += map(_short_digest, gone if dismiss else [])
            return len(gone)

        return self._change(take) if self._files.exists() else 0

    def tidy(self) -> None:
        """Erase what is hidden."""
        self.flush()
        self.remove([])

    def offer(self, items: Iterable[Item]) -> None:
        """Have a stream's images put in soon, so that no answer waits for the store."""
        self._offered.extend(list(items))
        if self._offered and self._scheduled.acquire(blocking=False):
            self._writer.submit(self._write_offered)

    def flush(self) -> None:
        """Put in what has been offered. A failure is only logged, since answers matter more."""
        try:
            with self._lock:
                self.put([self._offered.popleft() for _ in range(len(self._offered))])
        except (SrdaError, OSError) as error:
            log.warning("some images did not reach the inbox: %s", error)

    def close(self) -> None:
        self._closed.set()
        self.flush()

    def _write_offered(self) -> None:
        self._scheduled.release()
        self.flush()
        self._closed.wait(WRITE_SECONDS)

    def _change(self, edit: Callable[[Contents], Result]) -> Result:
        def sifted(contents: Contents) -> Result:
            self._sift(contents)
            return edit(contents)

        with self._lock:
            return self._files.change(sifted)

    def _sift(self, contents: Contents) -> None:
        manifest, gone = self._store.read(
            lambda found: (found, self._obey_forgets(found, contents))
        )
        held = self._gallery.find(contents.items) if contents.items else {}
        for id in gone | held.keys():
            del contents.items[id]
        contents.items = {id: _as_kept(item, manifest) for id, item in contents.items.items()}

    def _obey_forgets(self, manifest: Manifest, contents: Contents) -> set[str]:
        """The images that forgets since the inbox's last change take with them."""
        edits = manifest.edits
        forgets = {edit.id: at for at, edit in enumerate(edits) if edit.action == "forget"}
        new = sorted(forgets[id] for id in forgets.keys() - set(contents.forgets))
        state = manifest.history, new, list(contents.items)
        if self._forgotten[0] != state:
            labels: set[str] = set()
            for at in new if contents.items else []:
                names = Names(edits[:at])
                labels |= names.labels_of(names.name(edits[at].label))
            gone = {id for id, item in contents.items.items() if item.answer in labels}
            if labels:
                gone |= _in_ledger(Snapshot(self._store, manifest), contents.items)
            self._forgotten = state, gone
        contents.forgets = list(forgets)
        return self._forgotten[1]


class _Room:
    """When the inbox is full, a new image takes the place of the oldest that a stream brought."""

    def __init__(self, contents: Contents) -> None:
        self._items, self._dismissed = contents.items, set(contents.dismissed)
        self._size = sum(item.size for item in self._items.values())
        streamed = (item for item in self._items.values() if not item.by_person)
        self._streamed = deque(sorted(streamed, key=lambda item: item.time))

    def admit(self, item: Item) -> Admission:
        if old := self._items.get(item.id):
            if item.by_person and not old.by_person:
                self._streamed.remove(old)
                self._items[item.id] = old._replace(by_person=True)
            return "waiting"
        if not item.by_person and _short_digest(item.id) in self._dismissed:
            return "dismissed"
        while len(self._items) >= CAP or self._size + item.size > CAP_BYTES:
            if not self._streamed:
                return "full"
            self._size -= self._items.pop(self._streamed.popleft().id).size
        self._items[item.id] = item
        self._size += item.size
        if not item.by_person:
            self._streamed.append(item)
        return "added"


def _as_kept(item: Item, manifest: Manifest) -> Item:
    """The model may have dropped its pictures since this one was made."""
    return item._replace(picture=None) if item.picture and not manifest.pictures else item


def _in_ledger(snapshot: Snapshot, ids: Iterable[str]) -> set[str]:
    """Those that the model has ever had. The ledger keeps the key even of an erased image."""
    by_key = {digest_of(id.encode()): id for id in ids}
    wanted, found = pa.array(list(by_key), pa.binary()), set()
    for _, table in snapshot.ledger():
        found.update(table["key"].filter(pc.is_in(table["key"], wanted)).to_pylist())
    return {by_key[key] for key in found}


def _short_digest(id: str) -> str:
    return digest_of(id.encode())[:8].hex()
