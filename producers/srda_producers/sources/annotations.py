"""What the label files among a folder's or an archive's images say about them."""

import posixpath
from collections import defaultdict
from dataclasses import replace
from functools import cached_property, partial

from srda_producers.sources.cells import label_of
from srda_producers.sources.contents import Contents
from srda_producers.sources.entry import Entry
from srda_producers.sources.finder import Finder
from srda_producers.sources.kinds import LABEL_FILES, stem_of
from srda_producers.sources.label_files import entries_of, finder_for, read_mentions
from srda_producers.sources.mentions import NotLabels
from srda_producers.sources.options import Options
from srda_producers.sources.splits import MixedSplits, Splits
from srda_schemas import SrdaError


def path_of(entry: Entry) -> str:
    """One spelling, however a label file has reached it."""
    return posixpath.normpath(entry.source)


def is_metadata(file: str) -> bool:
    """Hugging Face gives this name to the table that labels a folder."""
    return posixpath.basename(file) in ("metadata.csv", "metadata.jsonl", "metadata.parquet")


class Annotations:
    """`images` are those of the split that is being read."""

    def __init__(
        self, contents: Contents, images: list[Entry], splits: Splits, options: Options
    ) -> None:
        self.by_file: dict[str, list[Entry]] = {}
        self.errors: dict[str, SrdaError] = {}  # of the files that were passed over
        self._contents, self._splits, self._options = contents, splits, options
        self._images = images
        if options.images is None and (contents.images or contents.archive):
            self._finder = Finder(contents.root, contents.images, archive=contents.archive)
        else:
            self._finder = finder_for(contents.root, options)
        if options.labels_from != "folders":
            self._read_all()

    @property
    def entries(self) -> list[Entry]:
        return [entry for entries in self.by_file.values() for entry in entries]

    def joined(self) -> list[Entry]:
        """Each image's entries once. Two files may label the same image only if they agree."""
        first: dict[str, tuple[str, set[object]]] = {}
        joined: list[Entry] = []
        for file, entries in self.by_file.items():
            said: dict[str, set[object]] = defaultdict(set)
            for entry in entries:
                said[path_of(entry)].add((entry.label, entry.box))
            for path, labels in said.items():
                other, before = first.setdefault(path, (file, labels))
                if before != labels:
                    raise SrdaError(f"{other} and {file} label {path} differently; give only one")
            joined += (entry for entry in entries if first[path_of(entry)][0] == file)
        return joined

    # Most folders have no label file, so these sets are made only when one needs them.
    @cached_property
    def _present(self) -> set[str]:
        return {path_of(entry) for _, entry in self._contents.images}

    @cached_property
    def _unwanted(self) -> set[str]:
        return self._present - set(map(path_of, self._images))

    def _read_all(self) -> None:
        contents, tables = self._contents, []
        for kind in sorted(LABEL_FILES - ({"parquet"} if contents.archive else set())):
            for parts, file in contents.others.get(kind, ()):
                sidecar = kind != "xml" and contents.is_sidecar(parts)
                # Kaggle's sample submission gives every test image a made-up label.
                if not sidecar and "submission" not in parts[-1].lower():
                    self._read(kind, file)
                    tables += [file.source] if kind != "xml" and file.source in self.by_file else []
        kept = self._splits.of_files(contents.root, set(map(posixpath.basename, tables)))
        for table in tables:
            if posixpath.basename(table) not in kept:
                del self.by_file[table]
        if self._options.labelled and not any(entry.label for entry in self.entries):
            self.by_file = self._class_files()

    def _read(self, kind: str, file: Entry) -> None:
        name, options = file.source, self._options
        try:
            mentions = read_mentions(name, kind, partial(self._contents.read, file), options)
            entries = entries_of(name, mentions, self._finder, self._splits, options)
        except MixedSplits:
            raise
        except SrdaError as error:
            self.errors[name] = error
            return
        if kind != "xml":  # a table of something else may have columns with the usual names
            if (
                self._present
                and not options.images
                and self._present.isdisjoint(map(path_of, entries))
            ):
                self.errors[name] = NotLabels(f"{name} names none of these images; see --images")
                return
            if options.labelled and not any(entry.label for entry in entries):
                self.errors[name] = NotLabels(f"no row of {name} has a label")
                return
        if entries := [entry for entry in entries if path_of(entry) not in self._unwanted]:
            self.by_file[name] = entries

    def _class_files(self) -> dict[str, list[Entry]]:
        """WebDataset keeps an image's label in a .cls file of the same name."""
        files = {stem_of(file.source): file for _, file in self._contents.others.get("cls", ())}
        return {
            file.source: [replace(image, label=label_of(self._contents.read(file)))]
            for image in (self._images if files else ())
            if (file := files.get(stem_of(image.source)))
        }
