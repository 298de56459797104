"""What a user can say about how to read a source."""

import logging
import os
from dataclasses import dataclass
from typing import Literal

from srda_producers.sources.entry import Entry
from srda_schemas import clean_label

log = logging.getLogger("srda.sources")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `open_source`. Each but the first is an option of the commands too."""

    labelled: bool = True  # false for images that are to be classified
    label: str | None = None  # of every image
    group: str | None = None  # of every image
    label_column: str | None = None
    image_column: str | None = None
    group_column: str | None = None
    images: str | os.PathLike[str] | None = None  # the folder of the files that a table names
    split: str | None = None  # the one to read, or "all"
    labels_from: Literal["folders", "files"] | None = None  # for a tree that has both
    whole_images: bool = False  # ignore any boxes
    names_encoding: str | None = None  # of the file names in an archive
    fps: float | None = None  # frames to take from each second of a video

    @property
    def needs_labels(self) -> bool:
        """Whether the source itself must say what each image is."""
        return self.labelled and self.label is None

    def apply(self, entries: list[Entry]) -> None:
        """Give them the label and the group that were named for all."""
        label = None if self.label is None else clean_label(self.label)
        for entry in entries if label or self.group else ():
            entry.label = label or entry.label
            if self.group:
                entry.metadata = {**(entry.metadata or {}), "group": str(self.group)}
