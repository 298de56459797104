"""List the images of a folder, an archive, a label file, a video or a Python value."""

import os
import random
import re
import unicodedata
from pathlib import Path
from typing import Any

from srda_producers.sources.cells import label_of
from srda_producers.sources.contents import Contents
from srda_producers.sources.entry import Entry, Refused, file_entry, shown_url, source_of
from srda_producers.sources.kinds import (
    COMPRESSED,
    LABEL_FILES,
    WHAT_IS_READ,
    described,
    head_of,
    kind_of,
)
from srda_producers.sources.label_files import (
    entries_of,
    finder_for,
    read_mentions,
    report_unannotated,
    require_usable,
)
from srda_producers.sources.labelling import tree_entries
from srda_producers.sources.options import Options, log
from srda_producers.sources.splits import Splits
from srda_producers.sources.trees import archive_tree, walk
from srda_producers.sources.values import SCHEME, named_dataset, value_entries
from srda_producers.sources.video import video_entries
from srda_schemas import SrdaError

__all__ = ["Entry", "label_of", "open_source", "source_of"]

_FORMATTED_NUMBER = re.compile(r"[1-9]\d{0,2}([\s,.'’]\d{3})+|[０-９]+")


def open_source(
    source: Any, *, shuffle: bool = False, ordered: bool = False, **keywords: Any
) -> list[Entry]:
    """The entries of a path, a torchvision:// URL, a table, or a list of images or pairs.

    They come class by class, or shuffled the same way every time, or `ordered` as in the source.
    With `labelled=False` they need no labels, and keep that order. `Options` has the rest.
    """
    options = Options(**keywords)
    splits, is_path = Splits(options), isinstance(source, str | os.PathLike)
    name = shown_url(os.fspath(source)) if is_path else f"the {type(source).__name__}"
    entries = _entries(source, splits, options)
    if not entries:
        raise SrdaError(f"found no images in {name}")
    splits.finish(name)
    if options.whole_images:
        entries = _each_once(entries)
    options.apply(entries)
    if options.labelled:
        if not (labels := {entry.label for entry in entries if entry.label}):
            each = "each image one" if is_path else "pairs, such as zip(images, labels)"
            raise SrdaError(
                f"no image in {name} has a label; give {each}, "
                "or name one class for all with --label"
            )
        _warn_of_twins(labels)
        _warn_of_formatted_numbers(labels)
    if options.labelled and not ordered:
        entries.sort(key=lambda entry: entry.label or "")
    if shuffle:
        random.Random(0).shuffle(entries)
    return entries


def _entries(source: Any, splits: Splits, options: Options) -> list[Entry]:
    if not isinstance(source, str | os.PathLike):
        return value_entries(source, splits, options)
    if str(source).startswith(SCHEME):
        return value_entries(named_dataset(str(source)), splits, options)
    path = Path(source)
    if "://" in str(source):
        raise SrdaError(
            f"{shown_url(str(source))} is a URL, and srda does not download files; give a path. "
            "`learn`, `produce` and `predict` follow a video stream if you add --fps"
        )
    if not path.exists():
        raise SrdaError(f"{source} does not exist")
    name = str(path)
    if path.is_dir():
        return tree_entries(Contents(name, list(walk(name)), archive=False), splits, options)
    kind = kind_of(path.name, head_of(path))
    if kind in ("zip", "tar", "tgz", *COMPRESSED):
        contents = Contents(name, archive_tree(path, kind, options), archive=True)
        return tree_entries(contents, splits, options)
    if kind in LABEL_FILES:
        mentions = read_mentions(name, kind, path.read_bytes, options)
        if options.needs_labels:
            report_unannotated([each.place for each in mentions if each.background])
        if kind in ("csv", "tsv") and any(each.box for each in mentions):
            log.info("%s gives boxes; if the files are cut out already, add --whole-images", name)
        splits.of_files(name, [path.name])
        entries = entries_of(name, mentions, finder_for(str(path.parent), options), splits, options)
        return require_usable(name, entries)
    if kind == "video":
        return video_entries(name, options)
    if kind == "image":
        return [file_entry(path)]
    reason = f"{described(kind)}; {WHAT_IS_READ}"
    if options.labelled:
        raise SrdaError(f"{path} is {reason}")
    return [Entry(name, Refused(f"it is {reason}"))]  # the other files given are still classified


def _each_once(entries: list[Entry]) -> list[Entry]:
    """Without their boxes, the rows of one image repeat each other."""
    return list({(entry.source, entry.label, entry.id): entry for entry in entries}.values())


def _warn_of_formatted_numbers(labels: set[str]) -> None:
    """2,000 may be the class 2000 as a spreadsheet shows it, or a name of its own."""
    if found := sorted(label for label in labels if _FORMATTED_NUMBER.fullmatch(label)):
        log.warning(
            "the label %r is kept as written; if it is a number, remove its format", found[0]
        )


def _warn_of_twins(labels: set[str]) -> None:
    """Cat and cat are usually a slip, but they may be meant, as in an alphabet."""
    first: dict[str, str] = {}
    for label in sorted({unicodedata.normalize("NFC", each).strip() for each in labels}):
        key = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        if (
            not (len(label) == 1 and label.isalpha())
            and (twin := first.setdefault(key, label)) != label
        ):
            log.warning(
                "%r and %r are two classes, spelled nearly alike; `srda rename` joins them",
                *(twin, label),
            )
