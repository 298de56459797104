"""Parquet tables, as Hugging Face, pandas and Spark write them."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from srda_producers.sources.columns import IMAGE_COLUMNS
from srda_producers.sources.mentions import Mention
from srda_producers.sources.options import Options
from srda_producers.sources.rows import required_columns, row_mentions
from srda_producers.sources.spool import ENTRY_BYTES, Spool
from srda_schemas import SrdaError

_IMAGE_COLUMNS = ("image", "img", "content", "jpg", "png", "image_bytes", "bytes", *IMAGE_COLUMNS)
_BATCH_BYTES = 2**25


def parquet_mentions(paths: list[Path], options: Options) -> list[Mention]:
    spool = Spool(paths)
    mentions: list[Mention] = []
    for path in paths:
        try:
            mentions += _mentions(path, spool, options)
        except (pa.ArrowException, OSError) as error:
            raise SrdaError(
                f"cannot read {path} as Parquet; if it is cut short, download it again: {error}"
            ) from error
    return mentions


def _mentions(path: Path, spool: Spool, options: Options) -> Iterator[Mention]:
    """Only the image, its label, its boxes, its group and its split are read."""
    file = pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
    schema = file.schema_arrow
    # A partitioned table keeps some columns only in its folders' names, as in label=cat.
    folders = (part.partition("=") for part in path.absolute().parent.parts if "=" in part)
    partition = {unquote(key): unquote(value) for key, _, value in folders}
    header = [*schema.names, *partition]
    columns = required_columns(str(path), header, options, _IMAGE_COLUMNS)._replace(id=None)
    stored = [name for name in schema.names if name in columns.used or name == columns.split]
    partition = {name: value for name, value in partition.items() if name not in schema.names}
    about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = about.get("info", {}).get("features", {})
    names = _class_names(features.get(columns.label or columns.objects))

    def hold(data: bytes) -> Callable[[], bytes]:
        return spool.add(len(data), partial(bytes, data))

    for number, row in enumerate(_rows(file, stored, spool)):
        for each in row_mentions(f"{path} row {number}", partition | row, columns, hold):
            each.name_label(names)
            texts = (*each.names, each.label or "", *each.metadata.values())
            spool.kept.spend(sum(map(len, texts)) + (ENTRY_BYTES if each.box else 0))
            yield each


def _class_names(feature: Any) -> list[str] | None:
    """Those by which Hugging Face numbers a column's labels, however deep it has put them."""
    if isinstance(feature, dict) and isinstance(feature.get("names"), list):
        return feature["names"]
    inner = feature.values() if isinstance(feature, dict) else feature
    nested = isinstance(feature, dict | list)
    return next(filter(None, map(_class_names, inner)), None) if nested else None


def _rows(file: pq.ParquetFile, columns: list[str], spool: Spool) -> Iterator[dict[str, Any]]:
    """The footer tells what a group of rows unpacks to, so too much is refused unread."""
    for at in range(file.num_row_groups):
        group = file.metadata.row_group(at)
        size = sum(
            chunk.total_uncompressed_size
            for chunk in map(group.column, range(group.num_columns))
            if any(f"{chunk.path_in_schema}.".startswith(f"{name}.") for name in columns)
        )
        spool.unpacked.require(size)
        spool.kept.spend(group.num_rows * ENTRY_BYTES)
        # A repeated value is stored once, so each row may be as large as the whole group.
        rows = min(max(_BATCH_BYTES // max(size, 1), 1), 64)
        for batch in file.iter_batches(rows, [at], columns, use_threads=False):
            yield from batch.to_pylist()
