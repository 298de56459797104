"""Read a label file of any kind, and join what it says to the images that it names."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from srda_producers.sources.entry import Entry, Refused
from srda_producers.sources.finder import Finder
from srda_producers.sources.json_labels import json_mentions
from srda_producers.sources.mentions import Mention, NotLabels
from srda_producers.sources.options import Options, log
from srda_producers.sources.splits import Splits, is_only_split
from srda_producers.sources.spreadsheets import csv_mentions, workbook_mentions
from srda_producers.sources.voc import voc_mentions
from srda_schemas import Box, SrdaError

_READERS: dict[str, Callable[[str, bytes, Options], list[Mention]]] = {
    **dict.fromkeys(["csv", "tsv"], csv_mentions),
    **dict.fromkeys(["xlsx", "xlsm"], workbook_mentions),
    **dict.fromkeys(["json", "jsonl", "ndjson"], json_mentions),
    "xml": voc_mentions,
}
_LABEL_FOLDER = re.compile(
    r"(?i)([a-z\d]+[_ -])?(annotations?|anns?|labels?|meta(data)?|xmls?|splits?|lists?)([_ -]\w+)?"
)


def read_mentions(
    name: str, kind: str, read: Callable[[], bytes], options: Options
) -> list[Mention]:
    if kind == "parquet":
        from srda_producers.sources.parquet import parquet_mentions  # slow to import

        return parquet_mentions([Path(name)], options)
    if not (data := read()):
        raise NotLabels(f"{name} is empty")
    return _READERS[kind](name, data, options)


def finder_for(folder: str, options: Options) -> Finder:
    """For label files in this folder on disk. If it is only theirs, the images lie beside it."""
    if options.images is not None:
        if not Path(options.images).is_dir():
            raise SrdaError(f"--images names a folder, and {options.images} is none")
        return Finder(os.fspath(options.images), chosen=True)
    if _LABEL_FOLDER.fullmatch(Path(folder).absolute().name):
        folder = posixpath.normpath(posixpath.join(folder, ".."))
    return Finder(folder or ".")


def entries_of(
    label_file: str, mentions: list[Mention], finder: Finder, splits: Splits, options: Options
) -> list[Entry]:
    """Where labels are needed, an image in which nothing was annotated is left out."""
    named = {each.split for each in mentions if each.split and is_only_split(each.split)}
    if named:
        kept = splits.keep(label_file, named)
        if splits.one:
            mentions = [each for each in mentions if each.split in kept]
    if options.needs_labels:
        mentions = [each for each in mentions if not each.background]
    files = finder.find(
        (each.names for each in mentions if each.names), label_file, options.split or ""
    )
    entries = []
    for each in mentions:
        entry = files.get(each.names) or Entry(each.place, each.read or Refused(each.problem))
        problem = each.problem or (each.label_problem if options.needs_labels else None)
        read = Refused(problem) if problem else entry.read
        box = None if options.whole_images else each.box
        entries.append(Entry(entry.source, read, each.label, each.id, each.metadata, box))
    _separate_ids(zip(mentions, entries, strict=True), options)
    return entries


def require_usable(label_file: str, entries: list[Entry]) -> list[Entry]:
    """If every row is bad, the cause is in how the file is read, and is told once."""
    if entries and all(isinstance(entry.read, Refused) for entry in entries):
        raise SrdaError(f"nothing in {label_file} can be used, such as {entries[0].request()}")
    return entries


def report_unannotated(places: list[str]) -> None:
    if places:
        log.warning("left out what has no annotation: %s (%d in all)", places[0], len(places))


def _separate_ids(rows: Iterable[tuple[Mention, Entry]], options: Options) -> None:
    """Under one id only one image would be kept. An image's further boxes get ids of their own."""
    first: dict[str, tuple[str, str, Box | None]] = {}
    for mention, entry in rows:
        if entry.id is None or mention.problem:
            continue
        place, source, box = first.setdefault(entry.id, (mention.place, entry.source, entry.box))
        if source != entry.source and options.labelled:  # requests are each answered
            raise SrdaError(
                f"{mention.place} repeats the id {entry.id} of {place} for another image; if that "
                "column names a sequence or a shoot, add --group-column id, or else rename it"
            )
        if source == entry.source and box != entry.box:
            entry.id = f"{entry.id}#{entry.box}"
