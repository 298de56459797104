"""Python values as sources: lists, pairs, tables, and data sets such as torchvision's."""

import importlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import numpy as np

from srda_producers.pictures import file_bytes
from srda_producers.sources.cells import plain
from srda_producers.sources.entry import Entry, Refused, Slices, file_entry
from srda_producers.sources.label_files import entries_of, finder_for
from srda_producers.sources.mentions import Mention
from srda_producers.sources.options import Options
from srda_producers.sources.rows import required_columns, row_mentions
from srda_producers.sources.splits import Splits
from srda_schemas import BadRecord, SrdaError

SCHEME = "torchvision://"


def value_entries(values: Any, splits: Splits, options: Options) -> list[Entry]:
    """A table's paths are relative to the working folder, unless `images` names another."""
    kind = type(values).__name__
    if "batch_sampler" in getattr(values, "__dict__", ()):
        raise SrdaError(f"a {kind} gives batches; give its .dataset")
    if (table := _table(values)) is None:
        if isinstance(values, Mapping | bytes) or not np.iterable(values):
            raise SrdaError(
                f"a source is a path, a table, or a list of images or pairs, not {kind}"
            )
        return list(_listed(values, options))
    header, rows = table
    columns, spool = required_columns(f"the {kind}", header, options), Slices()
    features = values.features if hasattr(type(values), "features") else {}
    names = getattr(features.get(columns.label), "names", None)
    mentions: list[Mention] = []
    for number, row in enumerate(rows):
        mentions += row_mentions(f"{kind}[{number}]", row, columns, partial(_spooled, spool))
    for mention in mentions:
        mention.name_label(names)
    return entries_of(kind, mentions, finder_for(".", options), splits, options)


def _table(values: Any) -> tuple[list[str], Iterable[Mapping[str, Any]]] | None:
    """Its header and its rows, if it is a table."""
    if hasattr(type(values), "column_names"):  # Arrow's tables, and Hugging Face's data sets
        return values.column_names, values.to_pylist() if hasattr(values, "to_pylist") else values
    if isinstance(values, list) and values and all(isinstance(row, Mapping) for row in values):
        return list(dict.fromkeys(name for row in values for name in row)), values
    if hasattr(type(values), "columns"):  # pandas and Polars
        values = {name: values[name] for name in values.columns}
    if not isinstance(values, Mapping) or any(isinstance(c, str) for c in values.values()):
        return None
    if not all(map(np.iterable, values.values())) or len({*map(len, values.values())}) != 1:
        raise SrdaError("a dict of images holds columns of one length, such as image and label")
    header = [str(name) for name in values]
    cells = zip(*values.values(), strict=True)
    return header, (dict(zip(header, row, strict=True)) for row in cells)


def _samples(values: Any) -> Any:
    """Where a data set has files, their own bytes give the ids that the same folder would."""
    if _is_subset(values) and (samples := _samples(values.dataset)):
        return [samples[at] for at in values.indices]
    return getattr(values, "samples", None)


def _is_subset(values: Any) -> bool:
    """As torch's `random_split` makes."""
    return {"dataset", "indices"} <= getattr(values, "__dict__", {}).keys()


def _listed(values: Any, options: Options) -> Iterator[Entry]:
    """Images, or (image, label) pairs. Targets are named by a data set's `classes`."""
    whole = values
    while _is_subset(whole):
        whole = whole.dataset
    kind, names, spool = type(values).__name__, getattr(whole, "classes", None), Slices()
    for number, value in enumerate(_samples(values) or values):
        if isinstance(value, Entry):
            yield value
            continue
        image, target = (
            value if isinstance(value, tuple | list) and len(value) == 2 else (value, None)
        )
        if names and isinstance(target := plain(target), int) and 0 <= target < len(names):
            target = names[target][0] if isinstance(names[target], tuple) else names[target]
        mention = Mention(f"{kind}[{number}]")
        mention.set_label(target)
        if isinstance(image, str | os.PathLike):
            entry = replace(file_entry(image), label=mention.label)
        elif isinstance(values, list | tuple):  # it is in memory already
            entry = Entry(mention.place, partial(file_bytes, image), mention.label)
        elif getattr(whole, "__dict__", {}).get("transform") and hasattr(image, "ndim"):
            raise SrdaError(f"{kind} must give its images as they are; make it without a transform")
        else:
            entry = Entry(mention.place, _spooled(spool, image), mention.label)
        if mention.label_problem and options.needs_labels:
            entry.read = Refused(mention.label_problem)
        yield entry


def _spooled(spool: Slices, image: Any) -> Callable[[], bytes]:
    """A data set makes each image as it is asked for, and all of them may not fit in memory."""
    try:
        return spool.append(file_bytes(image))
    except BadRecord as error:
        return Refused(error)


def named_dataset(url: str) -> Any:
    """Make the data set of a URL such as torchvision://FashionMNIST?root=data&train=false."""
    parts = urlsplit(url)
    flags = {"true": True, "false": False}
    options = {key: flags.get(value.lower(), value) for key, value in parse_qsl(parts.query)}
    # By name and only now: no other source needs torchvision installed.
    make = getattr(importlib.import_module("torchvision.datasets"), parts.netloc, None)
    if not isinstance(make, type):
        raise SrdaError(f"torchvision has no data set called {parts.netloc}")
    try:
        return make(**options)
    except (TypeError, ValueError, RuntimeError, OSError) as error:
        raise SrdaError(f"cannot open {url}: {error}") from error
