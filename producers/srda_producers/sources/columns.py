"""Find a table's columns by their usual names."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from srda_producers.sources.options import Options

LABEL_COLUMNS = (
    *("label", "labels", "fine_label", "class", "class_name", "category", "label_name"),
    *("category_name", "class_id", "category_id", "choice", "species", "breed", "target"),
)
IMAGE_COLUMNS = (
    *("path", "file_path", "image_path", "file", "file_name", "image", "img", "img_path"),
    *("image_name", "image_file", "file_paths", "image_id", "photo", "picture", "image_url"),
    *("url", "id"),
)
_CORNERS = ("xmin ymin xmax ymax", "x1 y1 x2 y2", "left top right bottom")
_SIZES = (
    *("x y w h", "x y width height", "left top width height", "xmin ymin width height"),
    *("bbox_x bbox_y bbox_width bbox_height", "bbox_x bbox_y bbox_w bbox_h"),
)


class Columns(NamedTuple):
    image: str
    label: str | None
    id: str | None
    group: str | None
    split: str | None
    objects: str | None  # a list of labelled boxes in one cell
    box: list[str]
    box_has_size: bool  # its last two columns are a width and a height
    box_in_one_cell: str | None  # which is ambiguous

    @property
    def used(self) -> tuple[str | None, ...]:
        return self.image, self.label, self.id, self.group, self.objects, *self.box


def columns_of(
    header: Sequence[str], options: Options, images: Sequence[str] = IMAGE_COLUMNS
) -> Columns | None:
    """None if this header lacks a column that is needed."""

    def column(chosen: str | None, *usual: str) -> str | None:
        return find_column(header, [chosen] if chosen else usual)

    image, group = column(options.image_column, *images), column(options.group_column, "group")
    label = column(options.label_column, *LABEL_COLUMNS)
    objects = None if label else column(options.label_column, "objects")
    if not image or (options.group_column and not group):
        return None
    if options.needs_labels and not (label or objects):
        return None
    id = column(None, "id")
    split = column(None, "split", "subset", "set", "data_set", "partition", "usage")
    boxed = () if options.whole_images else header
    corners, sizes = _all_of(boxed, _CORNERS), _all_of(boxed, _SIZES)
    one_cell = find_column(boxed, ["bbox", "box"])
    id = None if id in (image, label, group) else id
    split = None if split == label else split
    return Columns(image, label, id, group, split, objects, corners or sizes, not corners, one_cell)


def wanted(options: Options) -> str:
    """What a header must have, for a message."""
    needs = [f"the image ({options.image_column or 'such as path, file_name or image'})"]
    if options.needs_labels:
        needs.append(f"the label ({options.label_column or 'such as label, class or category'})")
    if options.group_column:
        needs.append(f"the group ({options.group_column})")
    return "a column for " + " and one for ".join(needs)


def find_column(header: Sequence[str], names: Iterable[str]) -> str | None:
    """The column with the first of `names` that is there, however it is cased and spaced.

    >>> find_column(["File Name", "Class"], ["path", "filename"])
    'File Name'
    """
    columns = {_squeezed(column): column for column in reversed(header)}
    return next((columns[key] for key in map(_squeezed, names) if key in columns), None)


def _all_of(header: Sequence[str], choices: Iterable[str]) -> list[str]:
    for names in choices:
        found = [column for name in names.split() if (column := find_column(header, [name]))]
        if len(found) == 4:
            return found
    return []


def _squeezed(name: str) -> str:
    return re.sub(r"[\s_.-]", "", unicodedata.normalize("NFKC", name)).casefold()
