"""How the folders of a tree, on disk or in an archive, name its classes."""

import re
from urllib.parse import unquote

from srda_producers.sources.cells import label_of
from srda_producers.sources.columns import LABEL_COLUMNS, find_column
from srda_producers.sources.entry import Tree
from srda_producers.sources.splits import is_only_split
from srda_schemas import SrdaError

# Never a class, even beside other folders.
_IMAGES = re.compile(r"(?i)(jpeg|all|raw|train|test|val)?[ _-]?(images|imgs)[ _-]?(part)?[ _-]?\d*")
# No class when it is the only folder. Beside others, photos may be told from drawings.
_CONTAINER = re.compile(
    r"(?i)(image|img|photos?|pictures?|pics|frames|data|data[ _-]?set|raw|all|files|jpe?g|png"
    r"|export|upload|obj_train_data|default)[ _-]?\d*"
)
_PREVIEW = re.compile(
    r"(?i)preview|cover|sample|example|logo|banner|thumb|teaser|overview|readme|screenshot|figure"
)
_MASKS = re.compile(r"(?i)masks|labels|annotations|anns?|gt|ground[ _-]?truth|segmentations?")


class NoClasses(SrdaError):
    """The folders are not the classes, or there is no telling."""


def class_depth(root: str, tree: Tree, *, archive: bool, trusted: bool = False) -> int:
    """How many folders wrap the folders that are classes. `tree` holds only images.

    Folders are `trusted` if the user has said that they hold the labels, whatever their names.
    """
    depth, where = 0, root
    while True:
        folders = sorted({parts[depth] for parts, _ in tree if len(parts) > depth + 1})
        if folders:  # by a file's own path, since that in the tree lacks the split's folder
            parts, entry = next(item for item in tree if len(item[0]) > depth + 1)
            where = entry.source.rsplit("/", len(parts) - depth)[0]
        if len(folders) != 1:
            if not trusted:
                _refuse_parts(where, folders)
            return depth
        (name,) = folders
        direct = [parts[-1] for parts, _ in tree if len(parts) == depth + 2]
        deeper = {parts[:-1] for parts, _ in tree if len(parts) > depth + 2}
        generic = _IMAGES.fullmatch(name) or _CONTAINER.fullmatch(name) or is_only_split(name)
        if generic and not deeper and not trusted:
            raise NoClasses(
                f"the images are all in {where}/{name}, which names no class; put each class in a "
                "folder of its own, give a label file, or name one class for all with --label"
            )
        if not deeper or (direct and len(deeper) == 1 and not generic):
            return depth
        # An archive is usually of a whole folder, in which a preview may lie beside the classes.
        packed = archive and all(map(_PREVIEW.search, direct))
        wraps = (generic or where.endswith(f"/{name}")) and 2 * len(direct) < len(tree)
        if not (packed or wraps):
            raise NoClasses(
                f"{where} holds only the folder {name}, which has images in subfolders; "
                f"if those are the classes {'unpack it and ' * archive}give {where}/{name}, "
                "and if it is one class add --label"
            )
        depth += 1


def _refuse_parts(where: str, folders: list[str]) -> None:
    is_part = _CONTAINER if any(map(_MASKS.fullmatch, folders)) else _IMAGES
    if name := next((f for f in folders if _IMAGES.fullmatch(f) or is_part.fullmatch(f)), None):
        other = next(each for each in folders if each != name)
        raise NoClasses(
            f"{where}/{name} and {where}/{other} look like parts of a data set, not classes; give "
            "the folder whose subfolders are the classes, or if these are, --labels-from folders"
        )


def folder_label(parts: tuple[str, ...], depth: int) -> str | None:
    """None for a file outside any class folder.

    >>> folder_label(("cat", "1.jpg"), 0), folder_label(("label=1.0", "1.jpg"), 0)
    ('cat', '1')
    """
    if len(parts) <= depth + 1:
        return None
    if "=" in (folder := parts[depth]):  # as Spark partitions files
        column, _, value = folder.partition("=")
        if find_column([column], LABEL_COLUMNS):
            return label_of(unquote(value))
    return folder
