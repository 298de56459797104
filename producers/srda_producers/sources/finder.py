"""Find the files that a label file names, though it is from elsewhere or names them loosely."""

import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from srda_producers.sources.entry import Entry, Tree, file_entry, refused, shown_url
from srda_producers.sources.kinds import PICTURES, stem_of, suffix_of
from srda_producers.sources.label_studio import file_names
from srda_producers.sources.splits import split_of
from srda_producers.sources.trees import walk

MAX_SEARCHED_FILES = 2_000_000
_REMEDY = "--images DIR names the folder that holds the images"
_IN_PLACE = 1000  # the nearness of a file that is just where its name says

Names = tuple[str, ...]  # of one image, the likeliest first


class _Match(NamedTuple):
    entry: Entry
    nearness: int  # to the label file
    length: int  # how many parts of the name agree with the file's path
    name: tuple[str, ...]


class Finder:
    """Looks where a name points and then, if nothing is there, in all folders below `root`.

    `tree` is the images there, if they are listed already. Those of an archive are all that is
    looked at. A root that the user has `chosen` is trusted to hold the right files.
    """

    def __init__(
        self, root: str, tree: Tree | None = None, *, archive: bool = False, chosen: bool = False
    ) -> None:
        self._root, self._tree, self._archive, self._chosen = root, tree, archive, chosen

    def find(self, wanted: Iterable[Names], label_file: str, split: str = "") -> dict[Names, Entry]:
        """An entry for each image. One that is missing or in doubt is refused, with the reason."""
        folder = self._root if self._chosen else posixpath.dirname(label_file)
        beside = self._below_root(stem_of(label_file))
        clues = _clues([*beside, split] if split else beside)
        found: dict[Names, Entry] = {}
        matches: dict[Names, _Match] = {}
        for names in dict.fromkeys(wanted):
            tried = (each for name in names for each in file_names(name))
            results = (self._match(name, folder, clues) for name in tried)
            result = next(filter(None, results), None) or self._missing(names[0], folder)
            if isinstance(result, _Match):
                matches[names] = result
            else:
                found[names] = result
        # If most files are in one place, a namesake of a missing one elsewhere is another image.
        usual, count = (Counter(m.nearness for m in matches.values()).most_common(1) or [(0, 0)])[0]
        usual = usual if 2 * count > len(matches) and not self._chosen else 0
        rivals: dict[str, dict[tuple[str, ...], int]] = defaultdict(dict)
        for match in matches.values():
            rivals[match.entry.source][match.name] = match.length
        for names, (entry, nearness, length, name) in matches.items():
            others = (n for other, n in rivals[entry.source].items() if other != name)
            stray = nearness < usual and not _is_foreign(names[0])
            if nearness < _IN_PLACE and (stray or any(n >= length for n in others)):
                reason = f"there is no such file, and {entry.source} may be another; {_REMEDY}"
                entry = Entry(_joined(folder, names[0]), refused(reason))
            found[names] = entry
        return found

    def _match(self, name: str, folder: str, clues: set[str]) -> _Match | Entry | None:
        name = name.replace("\\", "/")
        if _is_url(name):
            if not (self._chosen or name.lower().startswith("file:")):
                return None
            name = unquote(urlsplit(name).path)
        parts = _folded(name.split("/"))
        # A Mac keeps accents apart from their letters, and most other systems join them.
        for spelling in (name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))):
            if entry := self._at(_joined(folder, spelling)):
                return _Match(entry, _IN_PLACE, len(parts), parts)
        suffix = suffix_of(name) if suffix_of(name) in PICTURES else None
        loose = self._chosen or _is_foreign(name)
        for start in range(len(parts)):
            end, splits = parts[start:], _splits(parts[:start])
            files = [
                (path, entry)
                for path, entry in self._by_ending.get(end, ())
                if suffix in (None, suffix_of(entry.source))
                and (not start or loose or len(end) > 1 or len(path) == 1)
                and not (splits and (own := _splits(path[:-1])) and splits.isdisjoint(own))
            ]
            if files:
                return self._nearest(files, end, parts, folder, clues)
        return None

    def _nearest(
        self, files: Tree, end: tuple[str, ...], name: tuple[str, ...], folder: str, clues: set[str]
    ) -> _Match | Entry:
        here = _folded(self._below_root(folder), folders=True)

        def nearness(path: tuple[str, ...]) -> int:
            if path == (*here, *name):
                return _IN_PLACE
            return len(clues & _clues(path[: len(path) - len(end)]))

        best = max(nearness(path) for path, _ in files)
        first, *others = (entry for path, entry in files if nearness(path) == best)
        if others:
            reason = f"its name fits both {first.source} and {others[0].source}; {_REMEDY}"
            return Entry(_joined(folder, "/".join(name)), refused(reason))
        return _Match(first, best, len(end), name)

    def _below_root(self, path: str) -> tuple[str, ...]:
        return Path(os.path.relpath(path or ".", self._root)).parts

    def _at(self, path: str) -> Entry | None:
        if self._archive:
            return self._by_source.get(posixpath.normpath(path))
        return file_entry(path) if os.path.isfile(path) else None  # noqa: PTH113

    def _missing(self, name: str, folder: str) -> Entry:
        if _is_url(name) and not name.lower().startswith("file:"):
            reason = f"it is a URL, and srda does not download files; {_REMEDY}"
            return Entry(shown_url(name), refused(reason))
        return Entry(_joined(folder, name), refused(f"there is no such file; {_REMEDY}"))

    @cached_property
    def _by_source(self) -> dict[str, Entry]:
        return {posixpath.normpath(entry.source): entry for _, entry in self._tree or ()}

    @cached_property
    def _by_ending(self) -> dict[tuple[str, ...], Tree]:
        """Each image under every ending of its path."""
        tree = self._tree
        if tree is None:
            files = list(islice(walk(self._root, skip_locked=True), MAX_SEARCHED_FILES + 1))
            # In a part of the files, a name could seem to fit only one.
            files = files if len(files) <= MAX_SEARCHED_FILES else []
            tree = [(parts, file_entry(f)) for parts, f in files if suffix_of(f) in PICTURES]
        index: dict[tuple[str, ...], Tree] = defaultdict(list)
        for parts, entry in sorted(tree, key=lambda item: item[0]):
            path = _folded(parts)
            for start in range(len(path)):
                index[path[start:]].append((path, entry))
        return index


def _folded(parts: Iterable[str], *, folders: bool = False) -> tuple[str, ...]:
    """A path with no case, one spelling of each accent, and no image suffix."""
    path = [unicodedata.normalize("NFC", part).casefold() for part in parts]
    path = [part for part in path if part not in ("", ".", "..")]
    if path and not folders and suffix_of(path[-1]) in PICTURES:
        path[-1] = stem_of(path[-1])
    return tuple(path)


def _splits(names: Iterable[str]) -> set[str]:
    return {split for name in names if (split := split_of(name))}


def _clues(names: Iterable[str]) -> set[str]:
    """What a label file's path may share with its images': train.csv goes with train_images."""
    names = _folded(names, folders=True)
    return {*names, *(f"/{split}" for split in _splits(names))}


def _joined(folder: str, name: str) -> str:
    return str(Path(folder, name.replace("\\", "/")))


def _is_url(name: str) -> bool:
    return bool(re.match(r"[A-Za-z][\w+]+://[^\[\]/]*(/|$)", name))


def _is_foreign(name: str) -> bool:
    """Whether its first folders are those of the machine on which it was written."""
    return bool(re.match(r"[/\\~]|\.\.|\w+:[/\\]", name))
