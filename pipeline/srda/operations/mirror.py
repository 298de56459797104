"""Find the images that a model learned from a folder, and that the folder no longer holds."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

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
from srda_producers.sources import Entry, open_source, source_of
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
    return root if all(_path(entry).startswith(root) for entry in files.entries) else None


def gone_from(
    source: str, root: str, files: FileSource, store: Store, options: Mapping[str, Any]
) -> list[review.Image]:
    """Those whose file was edited or deleted. One that was only moved is still there.

    `options` are those with which the files were listed.
    """
    ids, unreadable = set(files.labels), set(map(_absolute, files.unreadable))

    def unread(manifest: Manifest) -> list[_Learned]:
        others = ~pc.field("id").isin(pa.array(ids, pa.string())) & (pc.field("source") != "")
        found: list[_Learned] = []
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
    entries = {_path(entry): entry for entry in files.entries}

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

    gone = list(filter(is_gone, own))
    if gone and options.get("split") not in (None, "all"):
        whole = open_source(source, labelled=False, split="all", **_of_names(options))
        gone = _absent_from([each for each in whole if _path(each) not in entries], gone)
    return [each.image for each in gone]


def _of_names(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options on which the images' sources depend."""
    return {name: options[name] for name in ("names_encoding", "fps") if name in options}


def _absent_from(other_splits: list[Entry], gone: list[_Learned]) -> list[_Learned]:
    """Their files are read only if an image may have been moved there."""
    paths = set(map(_path, other_splits))
    gone = [each for each in gone if _absolute(each.image.source) not in paths]
    requests = (entry.request() for entry in other_splits if gone)
    ids = {each.identity for each in requests if not isinstance(each, DeadLetter)}
    return [each for each in gone if each.image.id not in ids]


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


def _path(entry: Entry) -> str:
    return _absolute(source_of(entry.source))


def _absolute(source: str) -> str:
    return os.path.abspath(source)  # noqa: PTH100
