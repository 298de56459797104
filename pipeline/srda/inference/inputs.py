"""Python's values as requests and entries, and progress for whoever waits on many."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from srda_producers.pictures import ImageLike, file_bytes
from srda_producers.sources import Entry, open_source, source_of
from srda_schemas import BadRecord, Box, DeadLetter, ImageRequest, clean_label

BoxLike = Iterable[float]  # left, top, right and bottom, in pixels of the upright picture
Report = Callable[[int, int], None]  # so many done, of so many
Progress = bool | Report | None  # None: a bar, in a notebook or on a terminal


def entry_of(
    image: ImageLike,
    box: BoxLike | None = None,
    id: object = None,
    metadata: Mapping[str, Any] | None = None,
    group: object = None,
) -> Entry:
    data = file_bytes(image)
    return _described(Entry(source_of(image), lambda: data), box, id, metadata, group)


def request_of(image: ImageLike, *described: Any) -> ImageRequest:
    """Takes what `entry_of` does."""
    if isinstance(request := entry_of(image, *described).request(), DeadLetter):
        raise BadRecord(request.reason)
    return request


def entries_of(
    images: Any,
    *,
    boxes: Iterable[BoxLike | None] | None = None,
    ids: Iterable[object] | None = None,
    metadata: Iterable[Mapping[str, Any] | None] | Mapping[str, Any] | None = None,
    groups: object = None,
    labelled: bool = False,
    **options: Any,
) -> list[Entry]:
    """In the order given. One image with several `boxes` is an entry for each."""
    if isinstance(images, Iterator):
        first = list(islice(images, 1))
        images = chain(first, images) if first else []
    if isinstance(images, Sized) and not isinstance(images, str) and not len(images):
        return []
    if not isinstance(images, str | os.PathLike):
        images = list(map(entry_of, images))
    entries = open_source(images, labelled=labelled, **options)
    if boxes is not None:
        boxes = list(np.asarray(boxes) if hasattr(boxes, "__array__") else boxes)
        entries = entries * len(boxes) if len(entries) == 1 else entries
    if isinstance(ids, str | int):
        ids = [ids]  # unlike the others, one will not do for all
    if hasattr(metadata, "columns"):  # a DataFrame
        metadata = metadata.to_dict("records")  # type: ignore[union-attr]
    given = {"boxes": boxes, "ids": ids, "sets of metadata": metadata, "groups": groups}
    columns = (each_of(values, len(entries), name) for name, values in given.items())
    return list(map(_described, entries, *columns))


def text_of(value: object) -> str | None:
    """A label, id or group: text as it is, and 1.0 or a tensor as a table's cell would be read."""
    return value if isinstance(value, str) or value is None else clean_label(value)


def each_of(values: Any, count: int, name: str) -> list[Any]:
    """One value for each of so many images, from that or from one value for all."""
    single = isinstance(values, str | bytes | Mapping | set) or getattr(values, "ndim", 1) == 0
    found = [values] * count if single or not isinstance(values, Iterable) else list(values)
    if len(found) != count:
        raise BadRecord(f"there are {count} images and {len(found)} {name}")
    return found


def bad(position: int, source: str, reason: str) -> BadRecord:
    return BadRecord(f"{source or f'image {position}'}: {reason}")


@contextmanager
def reporting(progress: Progress, what: str) -> Iterator[Report]:
    if callable(progress):
        yield progress
    elif progress or (progress is None and (sys.stderr.isatty() or "ipykernel" in sys.modules)):
        from tqdm import tqdm  # plain text, which a notebook shows without widgets

        with tqdm(desc=what, unit=" images", delay=0 if progress else 1) as bar:

            def report(done: int, total: int) -> None:
                bar.total = total
                bar.update(done - bar.n)

            yield report
    else:
        yield lambda done, total: None


def _described(
    entry: Entry, box: Any, id: object, metadata: Mapping[str, Any] | None, group: object
) -> Entry:
    notes = {str(key): str(value) for key, value in (metadata or {}).items() if value is not None}
    if (name := text_of(group)) is not None:
        notes["group"] = name
    return replace(
        entry,
        box=entry.box if box is None else Box.of(box),
        id=text_of(id) or entry.id,
        metadata=(entry.metadata or {}) | notes,
    )
