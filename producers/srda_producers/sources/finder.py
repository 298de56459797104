"""Find the files that a label file names, though it is from elsewhere or names them loosely."""

import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from srda_producers.sources.entry import Entry, Refused, Tree, file_entry, shown_url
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
        self._loosely: dict[tuple[str, Names], set[str]] = defaultdict(set)  # by folder and name
        self._listed: set[str] = set()  # the folders that are in it
        if archive:
            self._add_loosely(entry.source for _, entry in tree or ())

    def find(self, wanted: Iterable[Names], label_file: str, split: str = "") -> dict[Names, Entry]:
        """An entry for each image. One that is missing or in doubt is refused, with the reason."""
        folder = self._root if self._chosen else posixpath.dirname(label_file)
        # A VOC file is named for its image, while a table's name may be that of its split.
        own = self._below_root(folder if suffix_of(label_file) == "xml" else stem_of(label_file))
        clues = _clues([*own, split])
        paths = {names: self._paths(names) for names in wanted}
        matches = {names: m for names in paths if (m := self._in_place(paths[names], folder))}
        # One deleted file is no reason to go through a whole disk.
        search = self._chosen or 2 * len(matches) <= len(paths)
        found: dict[Names, Entry] = {}
        for names in (each for each in paths if each not in matches):
            tried = (path for path in paths[names] if search or _is_foreign(path))
            result = next(filter(None, (self._search(path, folder, clues) for path in tried)), None)
            if isinstance(result, _Match):
                matches[names] = result
            else:
                found[names] = result or self._missing(names[0], folder)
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
                entry = Entry(_joined(folder, names[0]), Refused(reason))
            found[names] = entry
        return found

    def _paths(self, names: Names) -> list[str]:
        """A URL's path counts only if the user has said where its file is."""
        paths = (path.replace("\\", "/") for name in names for path in file_names(name))
        return [
            unquote(urlsplit(path).path) if _is_url(path) else path
            for path in paths
            if not _is_url(path) or self._chosen or path.lower().startswith("file:")
        ]

    def _in_place(self, paths: list[str], folder: str) -> _Match | None:
        """Where the likeliest name points, but for its accents, and its file's case or suffix."""
        for name in paths[:1]:
            # A Mac keeps accents apart from their letters, and most other systems join them.
            forms = (unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
            spellings = [_joined(folder, each) for each in dict.fromkeys([name, *forms])]
            exact, loose = map(self._at, spellings), map(self._spelled_like, spellings)
            if entry := next(filter(None, chain(exact, loose)), None):
                parts = _folded(name.split("/"))
                return _Match(entry, _IN_PLACE, len(parts), parts)
        return None

    def _spelled_like(self, path: str) -> Entry | None:
        folder, name = posixpath.split(path)
        if not self._archive and folder not in self._listed:
            self._listed.add(folder)
            with suppress(OSError, ValueError):
                self._add_loosely(map(str, Path(folder).iterdir()))
        alike = self._loosely.get((posixpath.normpath(folder), _folded([name])), ())
        files = [file for file in alike if _suffix(name) in (None, _suffix(file))]
        return self._at(files[0]) if len(files) == 1 else None

    def _add_loosely(self, files: Iterable[str]) -> None:
        for file in filter(_suffix, files):
            folder, name = posixpath.split(file)
            self._loosely[posixpath.normpath(folder), _folded([name])].add(file)

    def _search(self, name: str, folder: str, clues: set[str]) -> _Match | Entry | None:
        """By the longest ending of the name that is the ending of a file's path."""
        parts, loose = _folded(name.split("/")), self._chosen or _is_foreign(name)
        for start in range(len(parts)):
            end = parts[start:]
            # Splits often number their files alike, so one never stands in for another.
            splits = _splits(parts[:start]) or {clue[1:] for clue in clues if clue[:1] == "/"}
            files = [
                (path, entry)
                for path, entry in self._by_ending.get(end, ())
                if _suffix(name) in (None, _suffix(entry.source))
                and (not start or loose or len(end) > 1 or len(path) == 1)
                and not (splits and (own := _splits(path[: -len(end)])) and splits.isdisjoint(own))
            ]
            if files:
                return self._nearest(files, end, parts, folder, clues)
        return None

    def _nearest(
        self, files: Tree, end: tuple[str, ...], name: tuple[str, ...], folder: str, clues: set[str]
    ) -> _Match | Entry:
        nearness = [len(clues & _clues(path[: -len(end)])) for path, _ in files]
        best = max(nearness)
        first, *others = (e for (_, e), near in zip(files, nearness, strict=True) if near == best)
        if others:
            reason = f"its name fits both {first.source} and {others[0].source}; {_REMEDY}"
            return Entry(_joined(folder, "/".join(name)), Refused(reason))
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
            return Entry(shown_url(name), Refused(reason))
        return Entry(_joined(folder, name), Refused(f"there is no such file; {_REMEDY}"))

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
            tree = [(parts, entry) for parts, entry in files if _suffix(parts[-1])]
        index: dict[tuple[str, ...], Tree] = defaultdict(list)
        for parts, entry in tree:
            path = _folded(parts)
            for start in range(len(path)):
                index[path[start:]].append((path, entry))
        return index


def _folded(parts: Iterable[str], *, folders: bool = False) -> tuple[str, ...]:
    """A path with no case, one spelling of each accent and space, and no image suffix."""
    path = [unicodedata.normalize("NFKC", part).casefold() for part in parts]
    path = [part for part in path if part not in ("", ".", "..")]
    if path and not folders and _suffix(path[-1]):
        path[-1] = stem_of(path[-1])
    return tuple(path)


def _suffix(name: str) -> str | None:
    """A name's suffix, if it is an image's."""
    return suffix if (suffix := suffix_of(name)) in PICTURES else None


def _splits(names: Iterable[str]) -> set[str]:
    return {split for name in names if (split := split_of(name))}


def _clues(names: Iterable[str]) -> set[str]:
    """What a label file's path may share with its images': train.csv goes with train_images."""
    names = _folded(names, folders=True)
    return {*names, *(f"/{split}" for split in _splits(names))}


def _joined(folder: str, name: str) -> str:
    path = posixpath.join(folder, name.replace("\\", "/"))
    # pathlib is slow, and most paths have nothing for it to tidy.
    return path if posixpath.normpath(path) == path else str(Path(path))


def _is_url(name: str) -> bool:
    return bool(re.match(r"[A-Za-z][\w+]+://[^\[\]/]*(/|$)", name))


def _is_foreign(name: str) -> bool:
    """Whether its first folders are those of the machine on which it was written."""
    return bool(re.match(r"[/\\~]|\.\.|\w+:[/\\]", name))
