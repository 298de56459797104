"""Python's values as requests and entries, and progress for whoever waits on many."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from numbers import Real
from typing import Any

from PIL import Image

from srda_producers.pictures import ImageLike, file_bytes
from srda_producers.sources import Entry, cells, label_of, open_source, source_of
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
    if _is_one_image(images):
        images = [images]
    elif isinstance(images, Iterator):
        first = list(islice(images, 1))
        images = chain(first, images) if first else []
    if isinstance(images, Sized) and not isinstance(images, str) and not len(images):
        return []
    entries = open_source(images, labelled=labelled, ordered=True, **options)
    if boxes is not None:
        boxes = _boxes(boxes, len(entries))
        entries = entries * len(boxes) if len(entries) == 1 else entries
    if isinstance(ids, str | int):
        ids = [ids]  # unlike the others, one will not do for all
    if hasattr(type(metadata), "columns"):  # a DataFrame
        metadata = metadata.to_dict("records")  # type: ignore[union-attr]
    given = {"boxes": boxes, "ids": ids, "sets of metadata": metadata, "groups": groups}
    columns = (each_of(values, len(entries), name) for name, values in given.items())
    return list(map(_described, entries, *columns))


def text_of(value: object) -> str | None:
    """A label, id or group. Text is kept as it is, and 1.0, bytes or NaN are read as in a table.

    >>> text_of("1.0"), text_of(1.0), text_of(b"cat"), text_of(float("nan"))
    ('1.0', '1', 'cat', None)
    """
    value = cells.plain(value)
    fraction = isinstance(value, float) and value % 1 > 0
    if fraction or (isinstance(value, Iterable) and not isinstance(value, str | bytes)):
        raise BadRecord(f"a label, id or group is text or a whole number, not {value!r:.60}")
    return value if isinstance(value, str) else label_of(value)


def label_from(value: object) -> str:
    return clean_label(text_of(value))


def id_from(value: object) -> str:
    if not (id := text_of(value)):
        raise BadRecord("the image's id is missing")
    return id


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


def _is_one_image(value: Any) -> bool:
    """An array with three axes is a batch of grey images, unless one end can be its channels."""
    if isinstance(value, bytes | bytearray | memoryview | Image.Image) or hasattr(value, "read"):
        return True
    is_array = hasattr(value, "__array__") and not hasattr(type(value), "columns")
    shape = tuple(getattr(value, "shape", ())) if is_array else ()
    return len(shape) == 2 or (len(shape) == 3 and bool({shape[0], shape[2]} & {1, 3, 4}))


def _boxes(given: Any, count: int) -> list[Any]:
    """Four numbers alone are one box, for each of so many images."""
    boxes = list(cells.plain(given.to_numpy() if hasattr(given, "to_numpy") else given))
    return [boxes] * count if boxes and isinstance(boxes[0], Real) and len(boxes) == 4 else boxes


def _notes(metadata: Mapping[str, Any] | None) -> dict[str, str]:
    """Text is kept as it is. Other values are read as a table's cells, and may be missing."""
    return {
        str(key): text
        for key, value in (() if metadata is None else metadata.items())
        if (text := value if isinstance(value, str) else cells.text_of(value) or None) is not None
    }


def _described(
    entry: Entry, box: Any, id: object, metadata: Mapping[str, Any] | None, group: object
) -> Entry:
    notes = _notes(metadata)
    if (name := text_of(group)) is not None:
        notes["group"] = name
    return replace(
        entry,
        box=entry.box if box is None else Box.of(cells.plain(box)),
        id=text_of(id) or entry.id,
        metadata=(entry.metadata or {}) | notes,
    )
