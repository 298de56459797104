"""Find the images that a model learned from a folder, and that the folder no longer holds."""

import os
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from srda.hosts.inline import Writer
from srda.ledger.image_state import digest_of
from srda.ledger.upserts import Upsert, change_text, upserts_table
from srda.operations import review
from srda.stages.messages import EmbeddedChunk
from srda.store.claims import Claim, Kind, Via
from srda.store.manifest import Manifest
from srda.store.snapshot import Snapshot
from srda.store.store import Store
from srda.stream.file_source import FileSource
from srda_producers.sources import source_of
from srda_schemas import Box, Change, DeadLetter, content_id, now


class _Learned(NamedTuple):
    image: review.Image
    digest: bytes
    box: str | None


def root_of(source: object, files: FileSource) -> str | None:
    """What the source of each of its images begins with, if it is a folder or an archive."""
    if not isinstance(source, str):
        return None
    root = _absolute(source_of(source)).rstrip(os.sep) + os.sep
    paths = (_absolute(source_of(entry.source)) for entry in files.entries)
    return root if all(path.startswith(root) for path in paths) else None


def gone_from(root: str, files: FileSource, store: Store) -> list[review.Image]:
    """Those whose file was edited or deleted. One that was only moved is still there."""
    ids, unreadable = set(files.labels), set(map(_absolute, files.unreadable))

    def unread(manifest: Manifest) -> list[_Learned]:
        others = ~pc.field("id").isin(pa.array(ids, pa.string())) & (pc.field("source") != "")
        found = []
        for table in review.held_rows(Snapshot(store, manifest)):
            rows = table.filter(others)
            digests, boxes = rows["digest"].to_pylist(), rows["box"].to_pylist()
            found += map(_Learned, review.images_of(rows), digests, boxes)
        return [each for each in found if _absolute(each.image.source).startswith(root)]

    own = store.read(unread)
    if own and not ids:  # another process has read the files
        for request in (entry.request() for entry in files.entries):
            if isinstance(request, DeadLetter):
                unreadable.add(_absolute(request.source))
            else:
                ids.add(request.identity)
    entries = {_absolute(source_of(entry.source)): entry for entry in files.entries}

    def is_gone(learned: _Learned) -> bool:
        id, path = learned.image.id, _absolute(learned.image.source)
        if id in ids or path in unreadable:
            return False
        if path not in entries:
            return True
        # An id that a person chose is no digest of the file, so only the file's absence tells.
        if id != learned.digest.hex():
            return False
        # A source that has the file whole says nothing about a box in it, unless the file changed.
        if learned.box and not entries[path].box:
            request = entries[path].request()
            return not isinstance(request, DeadLetter) and id != content_id(
                request.content or b"", Box.of(learned.box)
            )
        return True

    return [each.image for each in own if is_gone(each)]


def remove(images: Iterable[review.Image], store: Store) -> None:
    """Unlike a retraction, this lets a file that comes back be learned again."""
    claim = Claim(Kind.DELETED, None, now(), via=Via.LOCAL)
    upserts = [
        Upsert(
            digest_of(image.id.encode()),
            image.id,
            None,
            None,
            None,
            change_text(Change()),
            False,
            claim,
        )
        for image in images
    ]
    writer = Writer(store)
    with writer.turn():
        writer.write(EmbeddedChunk(writer.next_stamp(), upserts_table(upserts)))


def _absolute(source: str) -> str:
    return os.path.abspath(source)  # noqa: PTH100
