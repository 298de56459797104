"""A table's rows, whatever held them: a spreadsheet, JSON, Parquet or a DataFrame."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from io import IOBase
from typing import Any

from PIL import Image

from srda_producers.pictures import file_bytes
from srda_producers.sources.cells import key_of, plain, text_of
from srda_producers.sources.columns import LABEL_COLUMNS, Columns, columns_of, find_column, wanted
from srda_producers.sources.label_studio import regions
from srda_producers.sources.mentions import Mention, NotLabels
from srda_producers.sources.options import Options
from srda_schemas import SrdaError

_MAX_NAME = 4096  # no system allows a longer path
_NUMBER = re.compile(r"\d+(?:\.\d+)?")

Hold = Callable[[Any], Callable[[], bytes]]  # gives the reader of an image that is in a cell


def required_columns(table: str, header: Sequence[str], options: Options, *images: Any) -> Columns:
    if columns := columns_of(header, options, *images):
        return columns
    raise NotLabels(
        f"{table} needs {wanted(options)}, and has {', '.join(header[:20]) or 'none'}; "
        "--image-column and --label-column name others"
    )


def row_mentions(
    place: str,
    row: Mapping[str, Any],
    columns: Columns,
    hold: Hold = lambda image: partial(file_bytes, image),
) -> Iterator[Mention]:
    """One for the row, or one for each box that it lists. Unused columns become metadata."""
    used = columns.used
    others = ((name, text_of(cell)) for name, cell in row.items() if name and name not in used)
    mention = Mention(place, metadata={name: text for name, text in others if text})
    _set_image(mention, row.get(columns.image), hold)
    if columns.group:
        mention.set_group(row.get(columns.group))
    if columns.split:
        mention.split = text_of(row.get(columns.split)) or None
    if columns.id:
        with mention.checking():  # it stays as written, since a model may know the image by it
            mention.id = key_of(cell := row.get(columns.id)) and text_of(cell)
    label = _unpacked(row.get(columns.label or columns.objects or ""))
    if _is_objects(label):
        yield from _objects(mention, label)
        return
    mention.set_label(label)
    box = [row.get(name) for name in columns.box]
    if any(map(text_of, box)):
        mention.set_box(box, has_size=columns.box_has_size)
    elif len(_NUMBER.findall(mention.metadata.get(columns.box_in_one_cell or "", ""))) >= 4:
        raise SrdaError(
            f"{place}: a box in one cell may end in a corner or in a size; give it as four "
            "columns (xmin, ymin, xmax, ymax, or x, y, width, height), or add --whole-images"
        )
    yield mention


def _set_image(mention: Mention, cell: Any, hold: Hold) -> None:
    if isinstance(cell, Mapping):  # as Hugging Face stores an image
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, bytes | bytearray | IOBase | Image.Image) or getattr(cell, "ndim", 0) > 1:
        mention.read = hold(cell)
    elif not (name := text_of(cell)):
        mention.problem = "it names no file"
    elif len(name) > _MAX_NAME or name.startswith(("{'", '{"', "b'", 'b"', "data:")):
        mention.problem = (
            f"its image cell holds text ({name[:20]}…), not an image's bytes or a file's name; "
            "write the column as binary"
        )
    else:
        mention.names = (name,)


def _unpacked(cell: Any) -> Any:
    """A CSV holds a list of boxes as JSON."""
    if isinstance(cell, str) and cell.startswith(('[{"', '{"')):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return plain(cell)


def _is_objects(cell: Any) -> bool:
    if isinstance(cell, list):
        return bool(cell) and all(isinstance(each, dict) for each in cell)
    return isinstance(cell, dict) and "bbox" in cell


def _objects(image: Mention, cell: Any) -> Iterator[Mention]:
    """Hugging Face's lists of boxes, which are as in COCO, or Label Studio's short form."""
    if isinstance(cell, dict):
        lists = {key: plain(each) for key, each in cell.items() if isinstance(plain(each), list)}
        count = len(lists.get("bbox", ()))
        cell = [
            {key: each[at] for key, each in lists.items() if at < len(each)} for at in range(count)
        ]
    if not cell:
        yield image
    for found in cell:
        if "original_width" in found:
            yield from regions(image, [found])
            continue
        mention = replace(image)
        mention.set_label(found.get(find_column(list(found), [*LABEL_COLUMNS, "categories"])))
        mention.set_box(plain(found.get("bbox")), has_size=True)
        yield mention
