"""Follow a folder that is still being written to, giving each file once it is whole."""

import os
import time
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from srda_producers.pictures import file_bytes, picture
from srda_producers.sources.entry import Entry, Refused, Tree, file_entry
from srda_producers.sources.kinds import PICTURES, RAW, head_of, kind_of, stem_of, suffix_of
from srda_producers.sources.layout import class_depth, folder_label
from srda_producers.sources.options import Options
from srda_producers.sources.splits import Splits
from srda_producers.sources.trees import is_clutter, walk
from srda_schemas import BadRecord, SrdaError

# The folder is listed again and again, because network shares send no word of changes.
POLL_SECONDS = 0.25
SETTLE_SECONDS = 1.0  # that a file must stay unchanged
PATIENCE_SECONDS = 60.0  # the same, for one that looks unfinished
OLD_SECONDS = 3600  # after which a file is taken as it is, even by a share's wrong clock
BATCH_FILES, BATCH_BYTES = 64, 2**25

Stamp = tuple[int, int, int]  # a file's size, and when its content and its inode last changed


@dataclass(slots=True)
class _File:
    stamp: Stamp
    since: float  # when it was first seen with that stamp
    wait: float
    done: bool = False


def watched_entries(folder: str, options: Options) -> Generator[list[Entry]]:
    """All its images, and then each that is added or changed. It yields often, if only []."""
    if not Path(folder).is_dir():
        raise SrdaError(f"--watch follows a folder, and {folder} is none")
    if options.split or options.images or options.fps or options.labels_from == "files":
        raise SrdaError("--watch reads class folders of images, and no splits, tables or videos")
    if options.needs_labels and len(_subfolders(folder)) == 1:  # it may only wrap the classes
        tree = [item for item in walk(folder) if suffix_of(item[0][-1]) in PICTURES]
        class_depth(folder, tree, archive=False, trusted=options.labels_from == "folders")
    watch = _Watch(folder, options)
    return watch.batches(watch.settled())  # a wrong layout is refused before anything starts


class _Watch:
    def __init__(self, folder: str, options: Options) -> None:
        self._folder, self._options = folder, options
        self._files: dict[str, _File] = {}
        self._folders: set[tuple[str, ...]] = set()  # whose layout has been checked

    def batches(self, settled: Tree) -> Generator[list[Entry]]:
        while True:
            yield from self._read(settled)
            start = time.monotonic()
            time.sleep(POLL_SECONDS)
            settled = self.settled()
            # Listing a large folder takes at most a fifth of a core.
            rest = 0 if settled else 4 * (time.monotonic() - start - POLL_SECONDS)
            for _ in range(int(rest / POLL_SECONDS)):
                yield []
                time.sleep(POLL_SECONDS)

    def settled(self) -> Tree:
        """The files that have not been given, and have stopped changing."""
        before, self._files = self._files, {}
        fresh: Tree = []
        for parts, entry in walk(self._folder):
            if stamp := _stamp(path := entry.source):
                file = before.get(path)
                if not file or file.stamp != stamp:
                    file = _File(stamp, time.monotonic(), SETTLE_SECONDS)
                self._files[path] = file
                if not file.done:
                    fresh.append((parts, entry))
        if self._options.needs_labels:
            self._check_layout([item for item in fresh if suffix_of(item[0][-1]) in PICTURES])
        now = time.monotonic()
        ready = [each for each in fresh if now - (f := self._files[each[1].source]).since >= f.wait]
        return sorted(ready, key=lambda item: (self._files[item[1].source].stamp[1], item[0]))

    def _check_layout(self, fresh: Tree) -> None:
        """The top folders are the classes. Others may be still to come, so one alone is a class."""
        if folders := {parts[:-1] for parts, _ in fresh} - self._folders:
            self._folders |= folders
            Splits(self._options).of_tree(self._folder, self._outline(self._folders), {})
            tops = self._outline(folder[:1] for folder in self._folders)
            trusted = self._options.labels_from == "folders"
            class_depth(self._folder, tops, archive=False, trusted=trusted)

    def _outline(self, folders: Iterable[tuple[str, ...]]) -> Tree:
        """A tree with one made-up file in each of these folders."""
        return [((*each, "*"), file_entry(Path(self._folder, *each, "*"))) for each in folders]

    def _read(self, settled: Tree) -> Iterator[list[Entry]]:
        """An entry holds the very bytes that were found whole, whatever happens to the file."""
        batch: list[Entry] = []
        size, start = 0, time.monotonic()
        for parts, entry in settled:
            if self._take(entry):
                entry.label = folder_label(parts, 0)
                batch.append(entry)
                size += self._files[entry.source].stamp[0]
            if len(batch) >= BATCH_FILES or size >= BATCH_BYTES or time.monotonic() > start + 0.5:
                yield batch
                batch, size, start = [], 0, time.monotonic()
        yield batch

    def _take(self, entry: Entry) -> bool:
        path, file = entry.source, self._files[entry.source]
        kind = "image" if suffix_of(path) in PICTURES else kind_of(path, head_of(path))
        twins = (f"{stem_of(path)}.{suffix}" for suffix in ("jpg", "JPG", "jpeg", "heic", "HEIC"))
        if kind != "image" or (suffix_of(path) in RAW and not self._files.keys().isdisjoint(twins)):
            file.done = True
            return False
        last_chance = file.wait >= PATIENCE_SECONDS
        old = time.time() - max(file.stamp[1:]) / 1e9 > OLD_SECONDS
        try:
            data = file_bytes(path)
        except BadRecord as error:  # a share's writer may hold it locked
            entry.read, whole = Refused(error), False
        else:
            entry.read, whole = partial(bytes, data), old or _is_whole(data)
        if _stamp(path) != file.stamp:
            return False
        file.done, file.wait = whole or last_chance, PATIENCE_SECONDS
        return file.done


def _subfolders(folder: str) -> list[Path]:
    return [each for each in Path(folder).iterdir() if each.is_dir() and not is_clutter(each.name)]


def _stamp(path: str) -> Stamp | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:  # it has been moved or deleted
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_whole(data: bytes) -> bool:
    """A writer may pause at any byte, and may have made room for the whole file with zeros."""
    if data.startswith(b"\xff\xd8"):
        # Some cameras pad a JPEG, and phones append notes or a video to it.
        ended = data.find(b"\xff\xd9", _first_scan(data)) >= 0
    elif data.startswith(b"\x89PNG"):
        ended = b"IEND\xaeB`\x82" in data
    elif data.startswith(b"GIF"):
        ended = data.endswith(b"\0;")
    elif data.startswith(b"BM") and len(data) < int.from_bytes(data[2:6], "little"):
        ended = False
    else:  # uncompressed pixels may end in a little black
        ended = not data.endswith(
            bytes(1024 if data.startswith((b"BM", b"II", b"MM", b"P")) else 32)
        )
    try:
        return ended and bool(picture(data, (8, 8)))
    except BadRecord:
        return False


def _first_scan(jpeg: bytes) -> int:
    """Where its pixels begin. The thumbnail in its header has an end marker of its own."""
    at = 2
    while jpeg[at : at + 1] == b"\xff" and jpeg[at + 1 : at + 2] != b"\xda":
        at += 2 + int.from_bytes(jpeg[at + 2 : at + 4])
    return at
