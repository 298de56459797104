"""Sort the files of a folder or an archive into images, label files and the rest."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from contextlib import suppress
from operator import itemgetter
from pathlib import Path

from srda_producers.sources.entry import Entry, Tree
from srda_producers.sources.kinds import (
    HEAD_BYTES,
    PICTURES,
    RAW,
    WHAT_IS_READ,
    described,
    head_of,
    kind_of,
    stem_of,
    suffix_of,
)
from srda_producers.sources.options import log
from srda_producers.sources.splits import is_only_split
from srda_schemas import BadRecord, SrdaError

_DEVELOPED = PICTURES - RAW
# Skipped without a word. Other files may be what the user meant to teach, so those are counted.
_NOTES = {
    *("", "txt", "md", "rst", "csv", "tsv", "json", "jsonl", "xml", "yaml", "yml", "html", "pdf"),
    *("xlsx", "docx", "xmp", "aae", "cls", "ini", "log", "db", "py", "ipynb", "sh", "url", "lnk"),
    *("md5", "sha256", "crc", "cache", "identifier", "parquet"),
}


class Contents:
    """`tree` is in the order of its paths, and so is each kind of file."""

    def __init__(self, root: str, tree: Tree, *, archive: bool) -> None:
        self.root, self.archive = root, archive
        self.images: Tree = []
        self.others: dict[str, Tree] = defaultdict(list)  # by kind
        rest: Tree = []
        for item in tree:
            (self.images if suffix_of(item[0][-1]) in _DEVELOPED else rest).append(item)
        self._sort_by_content(rest)

    def _sort_by_content(self, files: Tree) -> None:
        images: Tree = []
        for parts, entry in files:
            raw = suffix_of(parts[-1]) in RAW
            kind = "image" if raw else kind_of(parts[-1], self._head(entry))
            # Cameras keep a raw file, and phones a short video, beside a photograph.
            if not ((raw or kind == "video") and self.is_sidecar(parts)):
                (images if kind == "image" else self.others[kind]).append((parts, entry))
        if images:
            self.images = sorted(self.images + images, key=itemgetter(0))

    def is_sidecar(self, parts: tuple[str, ...]) -> bool:
        """Whether a file is named for an image beside it, as a.xmp or a.jpg.xmp is for a.jpg."""
        folder, stem = parts[:-1], stem_of(parts[-1])
        for start in (stem, f"{stem}."):
            at = bisect_left(self.images, (*folder, start), key=itemgetter(0))
            for image, _ in self.images[at : at + 1]:
                if image[:-1] == folder and stem in (image[-1], stem_of(image[-1])):
                    return True
        return False

    def read(self, entry: Entry) -> bytes:
        """A label file's bytes. On disk it may be larger than any image."""
        try:
            return entry.read() if self.archive else Path(entry.source).read_bytes()
        except (BadRecord, OSError) as error:
            raise SrdaError(f"cannot read {entry.source}: {error}") from error

    def split_lists(self) -> dict[str, set[str]]:
        """What each file such as train.txt lists: paths, without their suffixes."""
        lists: dict[str, set[str]] = defaultdict(set)
        for parts, entry in self.others.get("txt", ()):
            if is_only_split(name := stem_of(parts[-1])):
                text = self.read(entry).decode(errors="replace").replace("\\", "/")
                for path in re.findall(r"(?m)^(?:\./)?([^\s,]+)", text):
                    lists[name].add(stem_of(path) if suffix_of(path) in PICTURES else path)
        return lists

    def report_skipped(self) -> None:
        files = [item for kind, tree in self.others.items() if kind not in _NOTES for item in tree]
        if files:
            hint = "; --fps takes frames from a folder's videos" if self.others.get("video") else ""
            first = min(entry.source for _, entry in files)
            log.info("skipped what is no image: %s, of %d in all%s", first, len(files), hint)

    def nothing(self) -> SrdaError:
        """The error for a tree with no images."""
        kinds = Counter({kind: len(tree) for kind, tree in self.others.items() if tree})
        if not kinds:
            return SrdaError(f"found no images in {self.root}")
        kind = max(kinds, key=lambda kind: (kind not in _NOTES, kinds[kind]))
        start = f"found no images in {self.root}; {self.others[kind][0][1].source} is"
        if kind == "video":
            return SrdaError(f"{start} a video: add --fps 1 to take frames from those in a folder")
        if kind in ("zip", "tar", "gz", "bz2", "xz"):
            return SrdaError(f"{start} an archive: give that, or unpack it")
        return SrdaError(f"{start} {described(kind)}; {WHAT_IS_READ}")

    def _head(self, entry: Entry) -> bytes:
        if not self.archive:
            return head_of(entry.source)
        with suppress(BadRecord):
            return entry.read()[:HEAD_BYTES]
        return b""
