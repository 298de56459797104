"""Decide where the labels of a folder or an archive are: in its folders' names, or in files."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from srda_producers.sources.annotations import Annotations, is_metadata, path_of
from srda_producers.sources.contents import Contents
from srda_producers.sources.entry import Entry, Tree
from srda_producers.sources.kinds import LABEL_FILES, WHAT_IS_READ, stem_of, suffix_of
from srda_producers.sources.label_files import (
    entries_of,
    finder_for,
    report_unannotated,
    require_usable,
)
from srda_producers.sources.layout import NoClasses, class_depth, folder_label
from srda_producers.sources.mentions import NotLabels, Unreadable
from srda_producers.sources.options import Options, log
from srda_producers.sources.splits import Splits
from srda_producers.sources.video import video_entries
from srda_schemas import SrdaError

_STRAY_IMAGES = 2  # as many may illustrate the README of a Parquet data set


def tree_entries(contents: Contents, splits: Splits, options: Options) -> list[Entry]:
    if contents.others.get("parquet") and len(contents.images) <= _STRAY_IMAGES:
        try:
            return _parquet_entries(contents, splits, options)
        except NotLabels:
            if not contents.images:
                raise
    if options.fps and not contents.archive:
        for parts, video in contents.others.pop("video", ()):
            contents.images += ((parts, each) for each in video_entries(video.source, options))
        contents.images.sort(key=lambda item: item[0])
    tree = splits.of_tree(contents.root, contents.images, contents.split_lists())
    if options.needs_labels:
        entries = _labelled(contents, tree, splits, options)
    elif not options.labelled:
        entries = _with_boxes(contents, tree, splits, options)
    else:
        entries = [entry for _, entry in tree]
    if not entries:
        raise contents.nothing()
    contents.report_skipped()
    return entries


def _labelled(contents: Contents, tree: Tree, splits: Splits, options: Options) -> list[Entry]:
    images, doubt = [entry for _, entry in tree], _label_by_folder(contents, tree, options)
    annotations = Annotations(contents, images, splits, options)
    for file, error in annotations.errors.items():
        if isinstance(error, NotLabels) and not isinstance(error, Unreadable):
            continue
        if is_metadata(file) or not (annotations.by_file or any(each.label for each in images)):
            raise error
        log.warning("skipped a file that may hold labels: %s", error)
    if _files_win(contents.root, images, annotations, options):
        entries = annotations.joined()
        named = set(map(path_of, entries))
        report_unannotated([each.source for each in images if path_of(each) not in named])
        return require_usable(contents.root, entries)
    if options.labels_from == "files" or not any(entry.label for entry in images):
        raise _no_labels(contents, doubt, list(annotations.errors.values()))
    if any(entry.box for entry in annotations.entries):
        log.info("the folders name the classes; for the annotated boxes, add --labels-from files")
    groups = {path_of(each): (each.metadata or {}).get("group") for each in annotations.entries}
    for image in images if groups else ():
        if group := groups.get(path_of(image)):
            image.metadata = {"group": group}
    return images


def _with_boxes(contents: Contents, tree: Tree, splits: Splits, options: Options) -> list[Entry]:
    """Images to classify: the boxes that would be learned, and the other images whole."""
    images, boxes = [entry for _, entry in tree], defaultdict(list)
    _label_by_folder(contents, tree, options)
    with suppress(SrdaError):  # these images need no labels, so a bad label file stops nothing
        annotations = Annotations(contents, images, splits, options)
        if not images:
            return annotations.joined()
        if _files_win(contents.root, images, annotations, options):
            for entry in (each for each in annotations.joined() if each.box):
                boxes[path_of(entry)].append(entry)
    if not boxes:
        return images
    return [entry for image in images for entry in boxes.get(path_of(image), [image])]


def _label_by_folder(contents: Contents, tree: Tree, options: Options) -> NoClasses | None:
    """Gives the reason, if the folders are no classes."""
    try:
        trusted = options.labels_from == "folders"
        depth = class_depth(contents.root, tree, archive=contents.archive, trusted=trusted)
    except NoClasses as doubt:
        return doubt
    for parts, entry in tree:
        entry.label = folder_label(parts, depth)
    return None


def _files_win(root: str, images: list[Entry], annotations: Annotations, options: Options) -> bool:
    """They do not if they only repeat what class folders say. If they differ, the user chooses."""
    if not annotations.by_file:
        return False
    folders = {path_of(image): image.label.casefold() for image in images if image.label}
    classes = set(folders.values())
    said = {entry.label.casefold() for entry in annotations.entries if entry.label}
    # A lone folder is a class only if the files call it one.
    has_classes = len(classes) > 1 or (classes and said == classes)
    if not has_classes or options.labels_from or options.label_column:
        return True
    # Each image's folder and label, by table. VOC's files count as one.
    pairs: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for file, entries in annotations.by_file.items():
        pairs["XML files" if suffix_of(file) == "xml" else file] += (
            (folders[path_of(entry)], entry.label.casefold())
            for entry in entries
            if entry.label and path_of(entry) in folders
        )
    if all(map(is_metadata, pairs)):
        differ = any(folder != label for found in pairs.values() for folder, label in found)
        return differ or any(entry.box for entry in annotations.entries)
    if options.split not in (None, "all") and len(annotations.entries) < len(images):
        return True  # a table lists that split
    if other := next((file for file in pairs if not _agree(pairs[file])), None):
        raise SrdaError(
            f"in {root}, the folders and {other} give different labels; "
            "choose with --labels-from folders or --labels-from files"
        )
    return False


def _agree(pairs: list[tuple[str, str]]) -> bool:
    """Whether labels mostly repeat their folders' names, or number them, or tell nothing apart."""
    labels = {label for _, label in pairs}
    # A folder's name may add a code, as in n02085620-Chihuahua.
    same = sum(label == folder or (label in folder and len(label) > 2) for folder, label in pairs)
    one_to_one = len(set(pairs)) == len(dict(pairs)) == len(labels)
    return len(labels) < 2 or 2 * same > len(pairs) or (one_to_one and "".join(labels).isdigit())


def _no_labels(
    contents: Contents, doubt: NoClasses | None, passed_over: list[SrdaError]
) -> SrdaError:
    if not contents.images:
        only_tables = passed_over and contents.others.keys() <= LABEL_FILES
        return passed_over[0] if only_tables else contents.nothing()
    message = doubt or (
        f"no image in {contents.root} has a label; put each class in a folder of its own, "
        "or name one class for all with --label"
    )
    stems = {stem_of(parts[-1]) for parts, _ in contents.images}
    for kind, tools in (("txt", "YOLO or a captioning tool"), ("json", "LabelMe or WebDataset")):
        for parts, entry in contents.others.get(kind, ()):
            if stem_of(parts[-1]) in stems:
                return SrdaError(
                    f"{message}. Labels in files like {entry.source}, as {tools} writes them, "
                    f"are not read; {WHAT_IS_READ}"
                )
    return SrdaError(f"{message}. {passed_over[0]}" if passed_over else str(message))


def _parquet_entries(contents: Contents, splits: Splits, options: Options) -> list[Entry]:
    from srda_producers.sources.parquet import parquet_mentions  # slow to import

    if contents.archive:
        raise NotLabels(f"{contents.root} holds Parquet files; unpack it and give the folder")
    shards = splits.of_tree(contents.root, contents.others["parquet"], {})
    kept = splits.of_files(contents.root, {parts[-1] for parts, _ in shards})
    paths = [Path(entry.source) for parts, entry in shards if parts[-1] in kept]
    finder = finder_for(contents.root, options)
    entries = entries_of(str(paths[0]), parquet_mentions(paths, options), finder, splits, options)
    return require_usable(contents.root, entries)
