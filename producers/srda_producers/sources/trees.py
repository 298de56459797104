"""List the files of a folder, a zip archive or a tar archive. Nothing is extracted by name."""

import codecs
import os
import tarfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import attrgetter, itemgetter
from pathlib import Path

from srda_producers.sources.entry import Entry, Tree, file_entry
from srda_producers.sources.options import Options
from srda_producers.sources.tars import tar_members
from srda_producers.sources.zips import DAMAGE, zip_members
from srda_schemas import SrdaError

_CLUTTER = {
    *("__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "@eadir", "@recycle"),
    *("$recycle.bin", "#recycle", "#snapshot", "system volume information", "lost+found"),
    *("__pycache__", "_temporary", "_delta_log", "_spark_metadata", "pax_global_header"),
}
# Thumbnails of videos, and files that are still being copied.
_CLUTTER_ENDINGS = (".thm", ".tmp", ".part", ".partial", ".filepart", ".crdownload", "~")
_CODE_PAGES = {
    "cp932": "Japanese",
    "gbk": "Chinese",
    "cp949": "Korean",
    "cp866": "Russian",
    "cp850": "Western",
}


def is_clutter(name: str, *, is_file: bool = False) -> bool:
    name = name.lower()
    unwanted = is_file and name.endswith(_CLUTTER_ENDINGS)
    return unwanted or name.startswith((".", "~$")) or name in _CLUTTER


def walk(
    folder: str,
    *,
    skip_locked: bool = False,
    parts: tuple[str, ...] = (),
    above: frozenset[str] = frozenset(),
) -> Iterator[tuple[tuple[str, ...], Entry]]:
    """The files below a folder, in the order of their paths."""
    real = os.path.realpath(folder)
    if real in above:  # a link back up the tree
        return
    # A folder may be deleted while it is read.
    with suppress(OSError if skip_locked else FileNotFoundError), os.scandir(folder) as children:
        for child in sorted(children, key=attrgetter("name")):
            name, is_folder = child.name, child.is_dir()
            if is_clutter(name, is_file=not is_folder):
                continue
            if is_folder:
                yield from walk(
                    child.path, skip_locked=skip_locked, parts=(*parts, name), above=above | {real}
                )
            else:
                yield (*parts, name), file_entry(child.path)


def archive_tree(path: Path, kind: str, options: Options) -> Tree:
    members: list[tuple[str | bytes, Callable[[], bytes]]]
    try:
        members = list(zip_members(path) if kind == "zip" else tar_members(path, kind))
    except (*DAMAGE, tarfile.TarError, RecursionError) as error:  # tar's headers can nest
        raise SrdaError(
            f"cannot read the archive {path}, which is cut short or damaged ({error}); "
            "download or pack it again"
        ) from error
    encoding = _encoding(path, [name for name, _ in members if isinstance(name, bytes)], options)
    tree: Tree = []
    for name, read in members:
        name = name if isinstance(name, str) else name.decode(encoding, "surrogateescape")
        pieces = name.replace("\\", "/").split("/")
        parts = tuple(piece for piece in pieces if piece not in ("", ".", ".."))
        wanted = parts and pieces[-1] and not is_clutter(parts[-1], is_file=True)
        if wanted and not any(map(is_clutter, parts[:-1])):
            tree.append((parts, Entry(f"{path}/{'/'.join(parts)}", read)))
    return sorted(tree, key=itemgetter(0))


def _encoding(path: Path, names: list[bytes], options: Options) -> str:
    """Of the names that do not state theirs. Windows uses a code page, and others UTF-8."""
    if chosen := options.names_encoding:
        try:
            codecs.lookup(chosen)
            b"/".join(names).decode(chosen)
        except (LookupError, UnicodeError) as error:
            raise SrdaError(f"the names in {path} are not in the encoding {chosen}") from error
        return chosen
    odd = [name for name in names if name.decode(errors="ignore").encode() != name]
    # A file's own name makes no class. In some code pages a letter's second byte is a backslash.
    folders = (name[: max(name.rfind(b"/"), name.rfind(b"\\"), 0)] for name in odd)
    sample = next((name for name, f in zip(odd, folders, strict=True) if not f.isascii()), None)
    if sample and options.needs_labels:
        readings = (
            f"{page} ({language}) gives {text}"
            for page, language in _CODE_PAGES.items()
            if "\ufffd" not in (text := sample.decode(page, "replace"))
        )
        raise SrdaError(
            f"the names in {path} are not UTF-8 but in a code page that it does not state; "
            f"give it with --names-encoding: {', '.join(readings)}"
        )
    return "cp437" if odd else "utf-8"
